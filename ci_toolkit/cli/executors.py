"""`test --shards N`: builds once, runs each shard somewhere, and reports on them together."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from ci_toolkit.cache.store import tag_as_generated
from ci_toolkit.cli.building import CommandFunction, Invocation
from ci_toolkit.cli.commandline import as_command, current_command, invoke
from ci_toolkit.cli.console import say, show_error
from ci_toolkit.errors import BuildError, ExitCode, InputError, SourceError
from ci_toolkit.executors.command import DEFAULT_IMAGE, CommandLine
from ci_toolkit.executors.local import LocalProcess
from ci_toolkit.executors.pool import PoolExecutor
from ci_toolkit.executors.shards import MAX_SHARDS, Executor, ShardResults, Shards, Tell, run_all
from ci_toolkit.executors.slurm import SlurmExecutor, require_slurm, sbatch_options
from ci_toolkit.report.baseline import Baseline
from ci_toolkit.runfolder import LOCK_FILE, is_run_folder

SHARDS_FOLDER = "shards"
DEFAULT_ATTEMPTS = 3

# The one build does what these ask for; a shard that did it again could get another result.
_OF_THE_BUILD = ("--refresh", "--install-deps", "--remote-cache", "--push")
_OF_THE_WHOLE = ("--shards", "--executor", "--sbatch", "--out", "--baseline", "--json")

_OPTIONS: tuple[Callable[[CommandFunction], CommandFunction], ...] = (
    click.option(
        "--shards",
        type=click.IntRange(1, MAX_SHARDS),
        metavar="N",
        help="Build once, run N shards and merge them.",
    ),
    click.option(
        "--executor",
        type=click.Choice(["local", "docker", "slurm"], case_sensitive=False),
        default="local",
        help="Where the shards run: in processes, in containers or as a job array.",
    ),
    click.option(
        "--sbatch",
        multiple=True,
        metavar="OPTION",
        help="An option for sbatch, such as --sbatch=--partition=debug.",
    ),
)


def shard_options(command: CommandFunction) -> CommandFunction:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run_shards(
    invocation: Invocation,
    *,
    target: str | None,
    suite: str,
    out: Path,
    baseline: Baseline | Path | None,
    shards: int | None,
    executor: str,
    sbatch: tuple[str, ...],
    max_attempts: int | None,
) -> int:
    from ci_toolkit.cli.report import present

    command = _checked_command(invocation, executor, sbatch)
    build = replace(as_command("build-tsan", command), arguments=(target or ".",))
    if invocation.build.dry_run:
        return invoke(build)

    root = out.absolute() / SHARDS_FOLDER
    lock = invocation.build.lock_file or root / LOCK_FILE
    each = command.without(*_OF_THE_BUILD, *_OF_THE_WHOLE).setting("--lock", lock)
    split = Shards(each, shards or 1, root)
    split.clear()
    tag_as_generated(root)  # or the shards' results could become part of the project's key

    def tell(shard: int, text: str) -> None:
        say(f"[{shard}/{split.count}] {text}")

    status = _build(build.without("--json").setting("--lock", lock))
    if status in (ExitCode.USAGE, ExitCode.INTERRUPTED):
        return status
    results = ShardResults(problems=["The build failed, so no shard was started."])
    if status == ExitCode.CLEAN:
        place = _place(invocation, target, split, executor, sbatch, tell)
        results = run_all(split, place, max_attempts or DEFAULT_ATTEMPTS, tell)
    if set(results.statuses.values()) == {ExitCode.USAGE}:
        return ExitCode.USAGE

    folders = [split.folder(shard) for shard in range(1, split.count + 1)]
    verdict = present(
        list(filter(is_run_folder, folders)),
        out=out,
        baseline=baseline,
        as_json=invocation.json,
        problems=results.problems,
    )
    return ExitCode.INTERRUPTED if results.interrupted else verdict


def _checked_command(invocation: Invocation, executor: str, sbatch: tuple[str, ...]) -> CommandLine:
    """Refuses what cannot work before the build has taken its minutes."""
    command = current_command()
    if command.has("--shard"):
        raise InputError(
            "--shard runs one slice here, so it cannot be combined with --shards or --executor."
        )
    if sbatch and executor != "slurm":
        raise InputError("--sbatch needs --executor slurm.")
    if executor == "docker":
        return command.setting("--container", invocation.container or DEFAULT_IMAGE)
    invocation.require_linux()
    if executor == "slurm":
        sbatch_options(sbatch)
        require_slurm()
    return command


def _build(command: CommandLine) -> int:
    try:
        return invoke(command)
    except (BuildError, SourceError) as error:
        show_error(error)
        return error.exit_code


def _place(
    invocation: Invocation,
    target: str | None,
    shards: Shards,
    executor: str,
    sbatch: tuple[str, ...],
    tell: Tell,
) -> Executor:
    if executor == "slurm":
        return SlurmExecutor(shards, sbatch_options(sbatch), tell)
    if executor == "local":
        return PoolExecutor(shards, LocalProcess, invocation.build.jobs, tell)

    from ci_toolkit.cli.container import open_host
    from ci_toolkit.executors.containers import ShardContainer

    host, inner = open_host(invocation, [target or "."], shards.command, quiet=True)
    start = functools.partial(ShardContainer, host)
    return PoolExecutor(replace(shards, command=inner), start, invocation.jobs or host.cores, tell)
