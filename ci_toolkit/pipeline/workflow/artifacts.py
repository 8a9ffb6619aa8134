"""The names of artifacts, which all calls of the workflow and all attempts of one run share."""

import secrets
from pathlib import Path

from ci_toolkit.pipeline.workflow.job import Job
from ci_toolkit.textfile import write_atomically

# In a report's artifact: the id of the call that made it, and the attempt.
_MAKER_FILE = "workflow-call.txt"


def unique_name(start: str, job: Job) -> str:
    """The id is not enough, since a matrix may call the workflow twice with the same inputs."""
    return f"{start}-{job.id}-{secrets.token_hex(3)}"


def _is_from_earlier_attempt(report: Path, job: Job, attempt: int) -> bool:
    maker = report / _MAKER_FILE
    earlier = (f"{job.id} {number}" for number in range(1, attempt))
    return maker.is_file() and maker.read_text(errors="replace") in earlier


def claim_report_name(job: Job, attempt: int) -> dict[str, str]:
    """The step's outputs. A report replaces that of its own earlier attempt, and no other."""
    write_atomically(job.report / _MAKER_FILE, f"{job.id} {attempt}")
    wanted = job.text("artifact") or "tsan-report"
    spare = unique_name(f"{wanted}-try-{attempt}", job)
    replaces = _is_from_earlier_attempt(job.namesake, job, attempt)
    is_free = replaces or not any(job.namesake.glob("*"))
    return {
        "artifact": wanted if is_free else spare,
        "spare-artifact": spare,
        "replaces": str(replaces).lower(),
    }
