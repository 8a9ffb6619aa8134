"""One result for each test, from its attempts, its rounds and its findings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ci_toolkit.events import EXPLORED_PREFIX, Fails, FailsInThreads, Outcome, TestFinished
from ci_toolkit.findings.model import Finding
from ci_toolkit.redaction import redact, secret_values
from ci_toolkit.report.document import TestResult
from ci_toolkit.report.formats.overview import finding_title
from ci_toolkit.report.runs import Run
from ci_toolkit.wording import listed

_WORST_FIRST: tuple[Outcome, ...] = (
    "crashed",
    "timeout",
    "failed",
    "not-run",
    "passed",
    "xfailed",
    "skipped",
)
_FAILURES = _WORST_FIRST[:3]
_RANK = {outcome: rank for rank, outcome in enumerate(_WORST_FIRST)}

Rounds = Mapping[tuple[int, int], list[TestFinished]]  # attempts by run and round


def merge_tests(runs: Sequence[Run], findings: Sequence[Finding]) -> list[TestResult]:
    """In the order of their ids, so that it does not matter how they were sharded."""
    rounds: defaultdict[str, dict[tuple[int, int], list[TestFinished]]] = defaultdict(dict)
    for index, run in enumerate(runs):
        for test in run.tests:
            rounds.setdefault(test, {})
        for attempt in run.attempts:
            rounds[attempt.id].setdefault((index, attempt.round), []).append(attempt)
    caused: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        for test in finding.tests:
            caused[test].append(finding)
            rounds.setdefault(test, {})
    repeat = min((run.record.request.repeat for run in runs), default=1)
    secrets = secret_values()
    triaged = {test: fails for run in runs for test, fails in run.triaged.items()}
    return [
        _result(test, rounds[test], caused.get(test, ()), repeat, secrets, triaged.get(test))
        for test in sorted(rounds)
    ]


def _standing(attempts: list[TestFinished]) -> TestFinished:
    """The last attempt, unless that was a retry for which no time was left."""
    return max(reversed(attempts), key=lambda one: (one.outcome != "not-run", one.attempt))


def _result(
    test: str,
    rounds: Rounds,
    findings: Sequence[Finding],
    repeat: int,
    secrets: list[str],
    fails: Fails | FailsInThreads | None,
) -> TestResult:
    ids = tuple(sorted(finding.id for finding in findings))
    if not rounds:
        return TestResult(id=test, outcome="not-run", seconds=0.0, findings=ids)
    standing = [_standing(attempts) for attempts in rounds.values()]
    worst = min(standing, key=lambda attempt: _RANK[attempt.outcome])
    failures = [a for attempts in rounds.values() for a in attempts if a.outcome in _FAILURES]
    new = [finding_title(finding) for finding in findings if finding.status == "new"]

    outcome, message = worst.outcome, worst.message
    is_explored = test.startswith(EXPLORED_PREFIX)  # once, after all rounds
    only_findings = bool(new) and outcome not in (*_FAILURES, "not-run")
    if worst.by_report:  # so it stands or falls with that finding
        only_findings, outcome = bool(new), outcome if new else "xfailed"
        failures = [one for one in failures if not one.by_report]
    elif only_findings:
        outcome, message = "failed", listed(new)
    elif outcome not in (*_FAILURES, "not-run") and len(standing) < repeat and not is_explored:
        outcome, message = "not-run", f"It ran in {len(standing)} of {repeat} rounds."
    flaky = bool(failures) and outcome in ("passed", "xfailed")
    shown = failures[0] if flaky else worst
    explained = flaky or outcome in _FAILURES
    message = shown.message if flaky else message
    return TestResult(
        id=test,
        outcome=outcome,
        seconds=round(sum(attempt.seconds for attempt in standing) / len(standing), 4),
        findings=ids,
        flaky=flaky,
        attempts=max(attempt.attempt for attempt in standing),
        failed_rounds=sum(a.outcome in _FAILURES for a in standing) if repeat > 1 else 0,
        message=message and redact(message, secrets),
        detail=redact(shown.detail, secrets) if explained else "",
        output=redact(shown.output, secrets) if explained else "",
        single_threaded_reason=worst.single_threaded_reason,
        passes_alone=fails == "beside-its-copies" and worst.outcome == "failed" and not new,
        fails=None if fails == "beside-its-copies" else fails,
        only_findings=only_findings,
    )
