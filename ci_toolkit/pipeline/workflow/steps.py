"""The steps of the build job, the shards' jobs and the report job."""

import json
import os
import re
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from ci_toolkit.build.compiling.graph import StepResult
from ci_toolkit.conventions import INTERPRETER
from ci_toolkit.errors import ExitCode
from ci_toolkit.pipeline.building import BuildResult
from ci_toolkit.pipeline.checking import check
from ci_toolkit.pipeline.in_container import ensure_built
from ci_toolkit.pipeline.reporting import Reported, save
from ci_toolkit.pipeline.workflow.artifacts import claim_report_name, unique_name
from ci_toolkit.pipeline.workflow.caching import (
    base_outputs,
    cache_outputs,
    may_push,
    partial_key,
    put_base_in,
    take_base_out,
    trim_cache,
)
from ci_toolkit.pipeline.workflow.job import Job, write_outputs
from ci_toolkit.progress import Progress
from ci_toolkit.report.document import DURATIONS_FILE, REPORT_FILE, read_document
from ci_toolkit.report.inputs import scan
from ci_toolkit.report.merge import build_report
from ci_toolkit.sources.lock import MAX_BYTES as MAX_LOCK_BYTES
from ci_toolkit.textfile import read_text, write_atomically

_TRY = re.compile(r"-try-(\d+)-shard-(\d+)$")


def plan(job: Job, progress: Progress) -> None:
    """Refuses bad inputs, pins what can move, and names the cache and the shards."""
    asked = job.enter_project()
    check(asked)
    if asked.lock_file:
        write_atomically(job.lock, read_text(asked.lock_file, limit=MAX_LOCK_BYTES))
    # A runner that is used again remembers old pins.
    changes = {"dry_run": True, "refresh": not asked.lock_file, "result_file": job.planned}
    ensure_built(job.placed(asked).as_build().replace(**changes), progress)
    planned = BuildResult.model_validate_json(job.planned.read_bytes())
    interpreter = next(step.key for step in planned.steps if step.name == INTERPRETER)
    shards = json.dumps(list(range(1, (asked.shards or 1) + 1)))
    keys = cache_outputs(job.id, interpreter, planned.key)
    keys |= base_outputs(interpreter, (step.key for step in _base_steps(planned)))
    write_outputs(
        {"id": job.id, "artifacts": unique_name("ci-toolkit", job), "shards": shards, **keys}
    )


def _base_steps(planned: BuildResult) -> list[StepResult]:
    return [
        step for step in planned.steps if step.name == INTERPRETER or step.name != planned.target
    ]


def build(job: Job, progress: Progress) -> None:
    """Builds what the restored cache lacks, and says under which key to save it."""
    spec = job.placed(job.enter_project()).as_build()
    key = os.environ["CI_TOOLKIT_CACHE_KEY"]
    run = "-".join(os.environ.get(name, "0") for name in ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT"))
    write_outputs({"save-as": partial_key(key, run)})
    if job.carried_durations.is_file():
        shutil.copy(job.carried_durations, job.durations)
    started, had_base = time.time(), put_base_in(job.cache, job.base)
    ensure_built(spec.replace(push=bool(spec.remote_cache) and may_push(os.environ)), progress)
    write_outputs({"save-as": key})
    # Without a base, ccache has just taken in all of CPython's objects.
    trim_cache(job.cache, started, keeps_ccache=had_base)
    planned = BuildResult.model_validate_json(job.planned.read_bytes())
    take_base_out(job.cache, job.base, [step.name for step in _base_steps(planned)])


def is_incomplete_only_alone(job: Job, status: int) -> bool:
    """A slice may be incomplete alone, as when all of it is skipped, and fine in the whole."""
    if status != ExitCode.INCOMPLETE or not (job.shard / REPORT_FILE).is_file():
        return False
    shard = read_document(job.shard)
    outcomes = {test.outcome for test in shard.tests}
    return bool(outcomes) and not shard.interrupted and outcomes <= {"passed", "skipped", "xfailed"}


def latest_tries(folders: Sequence[Path]) -> list[Path]:
    """A shard that was run again has an artifact from each attempt."""
    latest: dict[object, tuple[int, Path]] = {}
    for folder in folders:
        found = _TRY.search(folder.name)
        shard, attempt = (found[2], int(found[1])) if found else (folder, 0)
        latest[shard] = max(latest.get(shard, (attempt, folder)), (attempt, folder))
    return sorted(folder for _, folder in latest.values())


def report(job: Job) -> Reported:
    """Merges whatever the shards left. Inputs that the build job refused do not stop it."""
    folders = latest_tries(scan(job.shards)[0])
    baseline = job.project / job.text("baseline") if folders and job.text("baseline") else None
    problems = job_problems(
        os.environ.get("CI_TOOLKIT_BUILD_RESULT", ""),
        os.environ.get("CI_TOOLKIT_TEST_RESULT", ""),
        found_fault=bool(folders) and build_report(folders, baseline=baseline).verdict != "clean",
    )
    if not folders and not problems:
        problems = ["No shard's results arrived."]
    document = build_report(folders, baseline=baseline, problems=problems, strays=False)
    reported = save(document, job.report)
    write_outputs(claim_report_name(job, int(os.environ.get("GITHUB_RUN_ATTEMPT", "1"))))
    # With a shard missing, the earlier run's durations are the better ones.
    has_durations = bool(document.tests) and len(document.runs) == document.runs[0].shards
    if has_durations:
        job.carried_durations.parent.mkdir(exist_ok=True)
        shutil.copy(job.report / DURATIONS_FILE, job.carried_durations)
    write_outputs({"verdict": document.verdict, "has-durations": json.dumps(has_durations)})
    return reported


def job_problems(build: str, test: str, *, found_fault: bool) -> list[str]:
    """What the jobs' results add: an earlier attempt's artifact must not pass for a lost one."""
    ended = {"failure": "failed", "cancelled": "was cancelled", "skipped": "was skipped"}
    if build != "success":
        return [f"The build job {ended.get(build, 'gave no result')}."]
    if test == "success" or (test == "failure" and found_fault):
        return []
    return [f"A shard's job {ended.get(test, 'gave no result')}."]
