"""`ci-toolkit test`: builds what is missing, runs a suite, and reports."""

import math
import re
from pathlib import Path
from typing import Any

import click

from ci_toolkit.cli.building import Invocation, build_options
from ci_toolkit.cli.dashes import CommandWithTests
from ci_toolkit.cli.duration import DURATION
from ci_toolkit.cli.executors import run_shards, shard_options
from ci_toolkit.errors import ExitCode
from ci_toolkit.run.settings import MAX_THREADS, TestOptions

MAX_SLICES = 100_000
_FILE = click.Path(path_type=Path)


def _shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", "1/1" if text is None else text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SLICES:
        raise click.BadParameter(
            f"{text!r} is not I/N, with I from 1 to N and N at most {MAX_SLICES:,}."
        )
    return int(found[1]), int(found[2])


def _variables(
    _: click.Context, __: click.Parameter, given: tuple[str, ...]
) -> dict[str, str | None]:
    parts = (item.partition("=") for item in given)
    return {name.strip(): value if equals else None for name, equals, value in parts}


def _positive(_: click.Context, __: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise click.BadParameter("it must be more than zero.")
    return seconds


@click.command(cls=CommandWithTests)
@click.argument("target", required=False)
@click.option("--out", type=_FILE, help="The run folder. By default a new one in .ci-toolkit/runs.")
@click.option("--suite", default="default", metavar="NAME", help="Which of the recipe's suites.")
@click.option("--shard", callback=_shard, metavar="I/N", help="Run the Ith of N slices.")
@click.option(
    "--durations", type=_FILE, help="An earlier report.json, to balance shards and order tests by."
)
@click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    default=1,
    metavar="N",
    help="Run each test in N threads at once.",
)
@click.option(
    "--repeat",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Run the selection N times, and say how often each finding showed.",
)
@click.option(
    "--timeout",
    type=DURATION,
    callback=_positive,
    metavar="SECONDS",
    help="The limit for one test. By default 600.",
)
@click.option(
    "--walltime",
    type=DURATION,
    callback=_positive,
    metavar="DURATION",
    help="Stop in time to have reported within this, such as 50m.",
)
@click.option(
    "--max-attempts",
    type=click.IntRange(min=1),
    metavar="N",
    help="Tries for a failed test (default 1) and for a fault of the infrastructure (default 3).",
)
@click.option("--suppressions", type=_FILE, multiple=True, help="Add a suppression file.")
@click.option(
    "--env",
    multiple=True,
    callback=_variables,
    metavar="NAME[=VALUE]",
    help="Set a variable for the tests, or pass on one that looks secret.",
)
@click.option("--baseline", type=_FILE, help="A report.json whose findings count as known.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Seeds Python's hashes and its `random` module.",
)
@click.option(
    "--isolation",
    type=click.Choice(["auto", "fresh", "each"], case_sensitive=False),
    default="auto",
    help="Fork workers where it is safe, never fork, or start a process for each test.",
)
@click.option("--sched-debug", is_flag=True, help="Print what is running, what waits, and why.")
@build_options
@shard_options
def test(
    invocation: Invocation,
    *,
    shard: tuple[int, int],
    baseline: Path | None,
    sched_debug: bool,
    shards: int | None,
    executor: str,
    sbatch: tuple[str, ...],
    **given: Any,
) -> int:
    """Run a test suite under ThreadSanitizer and report its races.

    TARGET is a shipped recipe, a recipe file or a project folder; by default the current folder.
    Tests named in ARGS replace the suite's default selection, and options such as -k narrow it.

    \b
    Examples:
      ci-toolkit test
      ci-toolkit test --threads 4 --repeat 10 -- tests/test_cache.py -k evict
      ci-toolkit test numpy --shard 1/4 --out shard-1
      ci-toolkit test cpython -- test_threading
    """
    from ci_toolkit.report.baseline import load_baseline
    from ci_toolkit.run import outfolder
    from ci_toolkit.run.inputs import read_inputs

    options = TestOptions(
        invocation.build, jobs=invocation.jobs, shard=shard[0], shards=shard[1], **given
    )
    # Read now: it may lie in the folder that this run is about to replace.
    known = load_baseline(baseline) if baseline else None
    is_split = bool(shards or executor != "local" or sbatch)
    if is_split or invocation.build.dry_run:
        # What a run would refuse is refused here too, and before any build.
        read_inputs(options)
        outfolder.check(options.out)
    if invocation.build.dry_run and executor != "docker":
        from ci_toolkit.cli.build import show_build

        return show_build(invocation, [options.target], options.suite)
    if is_split:
        return run_shards(
            invocation,
            target=options.target,
            suite=options.suite,
            out=options.out or outfolder.claim(None),
            baseline=baseline,
            shards=shards,
            executor=executor,
            sbatch=sbatch,
            max_attempts=options.max_attempts,
        )
    invocation.require_linux()
    from ci_toolkit.cli.report import present
    from ci_toolkit.cli.testprogress import live_run
    from ci_toolkit.pipeline.testing import run_tests

    with live_run(sched_debug) as (progress, observer):
        folder = run_tests(options, progress, observer)
    verdict = present([folder], out=folder, baseline=known, as_json=invocation.json, own_slice=True)
    return ExitCode.INTERRUPTED if observer.was_interrupted else verdict
