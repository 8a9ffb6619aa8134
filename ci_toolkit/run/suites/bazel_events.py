"""Reads the results of tests from Bazel's build events (--build_event_json_file)."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ci_toolkit.events import Outcome

_OUTCOMES: dict[str, Outcome] = {
    "PASSED": "passed",
    "FLAKY": "passed",
    "FAILED": "failed",
    "TIMEOUT": "timeout",
}


@dataclass
class TargetResult:
    """One test target, over all of Bazel's own shards and attempts at it."""

    label: str
    outcome: Outcome = "not-run"
    message: str = ""
    seconds: float = 0
    logs: list[Path] = field(default_factory=list)
    logs_are_complete: bool = True  # False when one stayed on a remote machine


def canonical(label: str) -> str:
    """A label of the main repository is spelt with `@`, `@@` or neither, by Bazel's version."""
    return label.lstrip("@") if label.lstrip("@").startswith("//") else label


def _seconds(result: dict[str, Any]) -> float:
    if "testAttemptDuration" in result:
        return float(result["testAttemptDuration"].removesuffix("s"))
    return int(result.get("testAttemptDurationMillis", 0)) / 1000


class BuildEvents:
    """Follows the file while Bazel writes it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0
        self._open: dict[str, TargetResult] = {}

    def finished_targets(self) -> list[TargetResult]:
        """Those that have ended since the last call."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._position)
                lines = file.read().split(b"\n")[:-1]  # the last may still be being written
        except FileNotFoundError:
            return []
        finished = []
        for line in lines:
            self._position += len(line) + 1
            try:
                finished.append(self._read(json.loads(line)))
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                continue  # a target whose events are damaged gets no result, and so is `not-run`
        return [target for target in finished if target]

    def _target(self, label: str) -> TargetResult:
        return self._open.setdefault(canonical(label), TargetResult(canonical(label)))

    def _read(self, event: dict[str, Any]) -> TargetResult | None:
        names = event["id"]
        if "testResult" in event:
            self._add_attempt(self._target(names["testResult"]["label"]), event["testResult"])
        elif "testSummary" in event:
            target = self._target(names["testSummary"]["label"])
            status = event["testSummary"].get("overallStatus", "NO_STATUS")
            target.outcome = _OUTCOMES.get(status, "not-run")
            target.message = "" if status == "PASSED" else f"Bazel says {status}."
            return self._open.pop(target.label)
        elif "targetCompleted" in names and event.get("aborted", {}).get("reason") == "SKIPPED":
            reason = event["aborted"].get("description") or "Bazel skipped it."
            return TargetResult(canonical(names["targetCompleted"]["label"]), "skipped", reason)
        return None

    @staticmethod
    def _add_attempt(target: TargetResult, attempt: dict[str, Any]) -> None:
        target.seconds += _seconds(attempt)
        outputs = attempt.get("testActionOutput", ())
        logs = [urlsplit(one.get("uri", "")) for one in outputs if one.get("name") == "test.log"]
        target.logs += [Path(unquote(log.path)) for log in logs if log.scheme == "file"]
        target.logs_are_complete &= any(log.scheme == "file" for log in logs)
