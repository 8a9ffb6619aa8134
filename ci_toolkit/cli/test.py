"""`ci-toolkit test`: builds what is missing, runs a suite, and reports."""

import click

from ci_toolkit.cli.build import build_tsan
from ci_toolkit.cli.command import SpecCommand
from ci_toolkit.cli.progress import progress
from ci_toolkit.spec.model import Spec


@click.command("test", cls=SpecCommand)
def test(spec: Spec) -> int:
    """Run a test suite under a sanitizer, and report its races or other faults.

    TARGET is a shipped recipe, a recipe file or a project folder; by default the current folder.
    Tests named in ARGS replace the suite's default selection, and options such as -k narrow it.

    \b
    Examples:
      ci-toolkit test
      ci-toolkit test --threads 4 --repeat 10 -- tests/test_cache.py -k evict
      ci-toolkit test numpy --shard 1/4 --out shard-1
      ci-toolkit test cpython -- test_threading
    """
    from ci_toolkit.cli.report import show_report

    if spec.dry_run:
        from ci_toolkit.pipeline.checking import check

        check(spec)
        return build_tsan.perform(spec.as_build())
    if spec.is_split:
        from ci_toolkit.pipeline.sharding import run_shards

        return show_report(run_shards(spec, progress), as_json=spec.as_json)
    from ci_toolkit.cli.testprogress import ShownRun
    from ci_toolkit.pipeline.testing import run_tests

    return show_report(run_tests(spec, progress, ShownRun(spec.sched_debug)), as_json=spec.as_json)
