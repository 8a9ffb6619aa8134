"""`test --shards N`: builds once, runs each shard somewhere, and reports on them together."""

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from ci_toolkit.cache.store import tag_as_generated
from ci_toolkit.cli.building import CommandFunction, Invocation
from ci_toolkit.cli.commandline import as_command, current_command, invoke
from ci_toolkit.cli.console import say, show_error
from ci_toolkit.cli.duration import parse_duration
from ci_toolkit.errors import BuildError, ExitCode, InputError, SourceError
from ci_toolkit.executors.command import DEFAULT_IMAGE, CommandLine
from ci_toolkit.executors.local import LocalProcess
from ci_toolkit.executors.pool import PoolExecutor
from ci_toolkit.executors.shards import MAX_SHARDS, Executor, ShardResults, Shards, Tell, run_all
from ci_toolkit.executors.slurm import SlurmExecutor, require_slurm, sbatch_options
from ci_toolkit.report.baseline import Baseline, load_baseline
from ci_toolkit.report.document import DURATIONS_FILE
from ci_toolkit.run import outfolder
from ci_toolkit.run.durations import read_durations, render_durations
from ci_toolkit.runfolder import LOCK_FILE, is_run_folder
from ci_toolkit.textfile import write_atomically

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
    walltimes = command.values("--walltime")
    deadline = time.monotonic() + parse_duration(walltimes[-1]) if walltimes else None
    build = replace(as_command("build-tsan", command), arguments=(target or ".",))
    if invocation.build.dry_run:
        return invoke(build)

    # Read now: it may lie in the folder that this run is about to clear.
    known = load_baseline(baseline) if isinstance(baseline, Path) else baseline
    lock = invocation.build.lock_file or out.absolute() / SHARDS_FOLDER / LOCK_FILE
    each = command.without(*_OF_THE_BUILD, *_OF_THE_WHOLE).setting("--lock", lock)
    split = _cleared(each, shards or 1, out, invocation.build.lock_file)

    def tell(shard: int, text: str) -> None:
        say(f"[{shard}/{split.count}] {text}")

    status = _build(build.without("--json").setting("--lock", lock))
    if status in (ExitCode.USAGE, ExitCode.INTERRUPTED):
        return status
    results = ShardResults(problems=["The build failed, so no shard was started."])
    if status == ExitCode.CLEAN:
        place = _place(invocation, target, split, executor, sbatch, tell, deadline)
        results = run_all(split, place, max_attempts or DEFAULT_ATTEMPTS, tell)
    if set(results.statuses.values()) == {ExitCode.USAGE}:
        return ExitCode.USAGE

    folders = [split.folder(shard) for shard in range(1, split.count + 1)]
    verdict = present(
        list(filter(is_run_folder, folders)),
        out=out,
        baseline=known,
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
        # A job need not inherit the variables that chose it.
        return command.setting("--cache-dir", invocation.build.cache_dir)
    return command


def _cleared(command: CommandLine, count: int, out: Path, given_lock: Path | None) -> Shards:
    """Removes an earlier run from `out`, but for the pins and durations that this one was given."""
    durations = [read_durations(Path(name)) for name in command.values("--durations")]
    pins = given_lock.read_bytes() if given_lock and given_lock.is_file() else b""
    root = out.absolute() / SHARDS_FOLDER
    Shards(command, count, root).clear()
    outfolder.claim(out)
    tag_as_generated(root)  # or the shards' results could become part of the project's key
    if given_lock and pins and not given_lock.exists():
        given_lock.write_bytes(pins)
    if durations:
        write_atomically(root / DURATIONS_FILE, render_durations(durations[-1]))
        command = command.setting("--durations", root / DURATIONS_FILE)
    return Shards(command, count, root)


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
    deadline: float | None,
) -> Executor:
    if executor == "slurm":
        return SlurmExecutor(shards, sbatch_options(sbatch), tell)
    if executor == "local":
        return PoolExecutor(shards, LocalProcess, invocation.build.jobs, tell, deadline)

    from ci_toolkit.cli.container import open_host
    from ci_toolkit.executors.containers import ShardContainer

    host, inner = open_host(invocation, [target or "."], shards.command, quiet=True)
    start = functools.partial(ShardContainer, host)
    slots = invocation.jobs or host.cores
    return PoolExecutor(replace(shards, command=inner), start, slots, tell, deadline)
