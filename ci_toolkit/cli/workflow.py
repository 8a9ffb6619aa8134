"""`ci-toolkit workflow`: the steps of the reusable GitHub workflow. People never type these."""

import contextlib
import io
import json
import os
import shutil
import time
from typing import Any

import click

from ci_toolkit.cli.commandline import invoke
from ci_toolkit.cli.console import warn
from ci_toolkit.cli.report import present
from ci_toolkit.errors import ExitCode, InputError
from ci_toolkit.executors.command import CommandLine
from ci_toolkit.pipeline.workflow import (
    Job,
    cache_outputs,
    job_problems,
    may_push,
    partial_key,
    ran_without_fault,
    trim_cache,
    write_outputs,
)
from ci_toolkit.report.document import DURATIONS_FILE, REPORT_FILE, read_document
from ci_toolkit.report.inputs import scan
from ci_toolkit.report.merge import build_report
from ci_toolkit.runfolder import INTERPRETER
from ci_toolkit.sources.lock import MAX_BYTES as MAX_LOCK_BYTES
from ci_toolkit.textfile import read_text, write_atomically


@click.group(hidden=True)
def workflow() -> None:
    """The steps of the reusable GitHub workflow."""


def _in_project() -> Job:
    job = Job.current()
    if not job.project.is_dir():
        raise InputError(
            f"The input working-directory: {job.inputs.working_directory} is no folder."
        )
    os.chdir(job.project)
    return job


def _invoke_for_json(command: CommandLine) -> tuple[int, Any]:
    printed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    with contextlib.redirect_stdout(printed):
        status = invoke(command.setting("--json"))
    printed.seek(0)
    return status, json.load(printed) if status == ExitCode.CLEAN else None


@workflow.command()
def plan() -> int:
    """Pins what can move, and names the cache and the shards."""
    job = _in_project()
    command = job.build_command().setting("--dry-run")
    if job.inputs.lock:
        write_atomically(job.lock, read_text(job.project / job.inputs.lock, limit=MAX_LOCK_BYTES))
    else:
        command = command.setting("--refresh")  # a runner that is used again remembers old pins
    status, planned = _invoke_for_json(command)
    if status == ExitCode.CLEAN:
        interpreter = next(step["key"] for step in planned["steps"] if step["name"] == INTERPRETER)
        shards = json.dumps(list(range(1, job.inputs.shards + 1)))
        keys = cache_outputs(job.inputs, interpreter, planned["key"])
        write_outputs({"id": job.inputs.id, "shards": shards, **keys})
    return status


@workflow.command()
def build() -> int:
    """Builds what the restored cache lacks, and says under which key to save it."""
    job = _in_project()
    key = os.environ["CI_TOOLKIT_CACHE_KEY"]
    run = "-".join(os.environ.get(name, "0") for name in ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT"))
    write_outputs({"save-as": partial_key(key, run)})
    if job.carried_durations.is_file():
        shutil.copy(job.carried_durations, job.durations)
    started = time.time()
    status = invoke(job.build_command(push=may_push(os.environ)))
    if status == ExitCode.CLEAN:
        write_outputs({"save-as": key})
        trim_cache(job.cache, started)
    return status


@workflow.command()
@click.option("--shard", type=click.IntRange(min=1), envvar="CI_TOOLKIT_SHARD", required=True)
def test(shard: int) -> int:
    """Runs one shard. It fails where running it again could change the result."""
    job = _in_project()
    os.environ.pop("GITHUB_STEP_SUMMARY", None)  # the report job writes the one summary
    status = invoke(job.test_command(shard))
    reported = status == ExitCode.INCOMPLETE and (job.shard / REPORT_FILE).is_file()
    if reported and ran_without_fault(read_document(job.shard)):
        warn("This shard is incomplete on its own. The report job judges all of them together.")
        return ExitCode.CLEAN
    return status


@workflow.command()
def report() -> int:
    """Merges whatever the shards left, and decides the result."""
    job = Job.current()
    folders = scan(job.shards)[0]
    baseline = job.project / job.inputs.baseline if job.inputs.baseline else None
    problems = job_problems(
        os.environ.get("CI_TOOLKIT_BUILD_RESULT", ""),
        os.environ.get("CI_TOOLKIT_TEST_RESULT", ""),
        found_fault=bool(folders) and build_report(folders, baseline=baseline).verdict != "clean",
    )
    if not folders and not problems:
        problems = ["No shard's results arrived."]
    status = present(folders, out=job.report, baseline=baseline, problems=problems)
    document = read_document(job.report)
    # With a shard missing, the earlier run's durations are the better ones.
    has_durations = bool(document.tests) and len(document.runs) == job.inputs.shards
    if has_durations:
        job.carried_durations.parent.mkdir(exist_ok=True)
        shutil.copy(job.report / DURATIONS_FILE, job.carried_durations)
    write_outputs({"verdict": document.verdict, "has-durations": json.dumps(has_durations)})
    return status
