"""Which of the project's native functions and lines ran in two unordered threads."""

from collections import defaultdict
from collections.abc import Sequence

from ci_toolkit.events import NativeLines, NotRaced
from ci_toolkit.findings.model import Checked, Finding, LineCounts
from ci_toolkit.redaction import redact, secret_values
from ci_toolkit.report.runs import Run


def checked_in(runs: Sequence[Run], findings: Sequence[Finding]) -> Checked | None:
    concurrent = {name for run in runs for name in run.calls.concurrent}
    every = concurrent.union(*(run.calls.not_concurrent for run in runs))
    for finding in findings:
        if finding.kind == "data race":  # which proves it, even of calls that one thread each made
            accesses = finding.accesses
            concurrent |= every.intersection(stack.call for stack in accesses)
    called = concurrent.union(*(run.calls.reached for run in runs))
    checked = Checked(
        concurrent=tuple(sorted(concurrent)),
        not_concurrent=tuple(sorted(every - concurrent)),
        # A run of an earlier release may not say which were called.
        not_called=tuple(sorted(every - called)) if any(run.calls.reached for run in runs) else (),
    )
    if parts := [part for run in runs for part in run.lines]:
        return _with_lines(checked, parts)
    return checked if every else None


def _with_lines(checked: Checked, parts: Sequence[NativeLines]) -> Checked:
    """A line that any shard raced is raced. Each other one gets the first shard's reason."""
    raced = {(file, line) for part in parts for file in part.raced for line in part.raced[file]}
    reached = set(raced)
    left = defaultdict[tuple[str, str, str], set[int]](set)
    for one in (one for part in parts for one in part.not_raced):
        if lines := {line for line in one.lines if (one.file, line) not in reached}:
            left[one.file, one.function, one.reason] |= lines
            reached.update((one.file, line) for line in lines)
    shown = {reason: redact(reason) for reason in {reason for *_, reason in left}}
    not_raced = [
        NotRaced(file=file, function=function, lines=tuple(sorted(lines)), reason=shown[reason])
        for (file, function, reason), lines in left.items()
    ]
    source = _source(parts, {one.file for one in not_raced})
    fields = {
        "lines": LineCounts(reached=len(reached), raced=len(raced)),
        "not_raced": tuple(sorted(not_raced, key=lambda one: (one.file, one.lines))),
        "source": source,
        "raced_in_source": {
            file: tuple(line for line in source[file] if (file, line) in raced) for file in source
        },
    }
    return checked.model_copy(update=fields)


def _source(parts: Sequence[NativeLines], files: set[str]) -> dict[str, dict[int, str]]:
    secrets, source = secret_values(), {}
    for file in sorted(files):
        if lines := {n: text for part in parts for n, text in part.source.get(file, {}).items()}:
            source[file] = {number: redact(lines[number], secrets) for number in sorted(lines)}
    return source
