"""Which of the project's native functions and methods ran in two unordered threads."""

from collections.abc import Sequence

from ci_toolkit.findings.model import Checked, Finding
from ci_toolkit.report.runs import Run


def checked_in(runs: Sequence[Run], findings: Sequence[Finding]) -> Checked | None:
    concurrent = {name for run in runs for name in run.calls.concurrent}
    every = concurrent.union(*(run.calls.not_concurrent for run in runs))
    for finding in findings:
        if finding.kind == "data race":  # which proves it, even of calls that one thread each made
            accesses = (stack for stack in finding.stacks if stack.role == "access")
            concurrent |= every.intersection(stack.call for stack in accesses)
    if not every:
        return None
    return Checked(
        concurrent=tuple(sorted(concurrent)), not_concurrent=tuple(sorted(every - concurrent))
    )
