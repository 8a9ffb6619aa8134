"""`ci-toolkit workflow`: the steps of the reusable GitHub workflow. People never type these."""

import os

import click

from ci_toolkit.cli.console import warn
from ci_toolkit.cli.progress import progress
from ci_toolkit.cli.report import show_report
from ci_toolkit.cli.test import test as test_command
from ci_toolkit.errors import ExitCode
from ci_toolkit.pipeline.workflow import steps
from ci_toolkit.pipeline.workflow.caching import put_base_in
from ci_toolkit.pipeline.workflow.job import Job


@click.group(hidden=True)
def workflow() -> None:
    """The steps of the reusable GitHub workflow."""


@workflow.command()
def plan() -> None:
    """Pins what can move, and names the cache and the shards."""
    steps.plan(Job.current(), progress)


@workflow.command()
def build() -> None:
    """Builds what the restored cache lacks."""
    steps.build(Job.current(), progress)


@workflow.command()
@click.option("--shard", type=click.IntRange(min=1), envvar="CI_TOOLKIT_SHARD", required=True)
def test(shard: int) -> int:
    """Runs one shard. It fails where running it again could change the result."""
    job = Job.current()
    os.environ.pop("GITHUB_STEP_SUMMARY", None)  # the report job writes the one summary
    put_base_in(job.cache, job.base)
    status = test_command.perform(job.shard_spec(job.enter_project(), shard))
    if steps.is_incomplete_only_alone(job, status):
        warn("This shard is incomplete on its own. The report job judges all of them together.")
        return ExitCode.CLEAN
    return status


@workflow.command()
def report() -> int:
    """Merges whatever the shards left, and decides the result."""
    return show_report(steps.report(Job.current()))
