"""What a report says, in words and lists that the terminal, Markdown and HTML all show."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path

from ci_toolkit.events import Step
from ci_toolkit.findings.model import SCHEDULER, Finding, Place, StackTrace
from ci_toolkit.findings.stacks import is_toolbox
from ci_toolkit.report.document import Document, TestResult
from ci_toolkit.report.formats import coverage
from ci_toolkit.report.formats.coverage import Row, Section
from ci_toolkit.report.problems import cause_in
from ci_toolkit.sanitizer.readable import LAMBDA
from ci_toolkit.wording import counted, listed

SLOWEST_TESTS = 20
FAILED_TESTS = "Tests that failed by themselves"

_SHARING_WORDS = {
    "nothing": "with nothing shared",
    "object": "on one object",
    "argument": "with a shared argument",
}
_OUTCOME_WORDS = {"timeout": "timed out", "not-run": "not run"}


@dataclass(frozen=True)
class Fold:
    """Consecutive frames, which are either all worth reading or all other people's plumbing."""

    start: int
    frames: Sequence[Place]
    folded: bool

    @property
    def caption(self) -> str:
        origins = {frame.origin for frame in self.frames}
        whose = "interpreter" if "interpreter" in origins else "runtime"
        if "code" in origins:
            whose = "binding and interpreter" if "interpreter" in origins else "library"
        return counted(len(self.frames), f"{whose} frame")


def outcome_word(outcome: str) -> str:
    return _OUTCOME_WORDS.get(outcome, outcome)


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def setting(document: Document) -> list[str]:
    """What the tests ran on, and how."""
    environment, request, runs = document.environment, document.request, document.runs
    facts = [f"{library.name} {library.version}".strip() for library in environment.libraries]
    facts += [environment.compiler, environment.platform]
    if request and request.threads > 1:
        facts.append(counted(request.threads, "thread"))
    if request and request.repeat > 1:
        facts.append(counted(request.repeat, "round"))
    if len(runs) > 1:
        facts.append(counted(len(runs), "shard"))
    if runs:
        facts.append(_time(min(run.started for run in runs)))
    return [*filter(None, facts), f"ci-toolkit {document.toolkit}"]


def _time(stamp: str) -> str:
    try:
        return f"{datetime.fromisoformat(stamp):%Y-%m-%d %H:%M %Z}".strip()
    except ValueError:
        return stamp


def finding_title(finding: Finding) -> str:
    accesses = finding.accesses
    readable = map(_access_name, accesses, finding.functions)
    names = list(dict.fromkeys(readable if accesses else finding.functions))
    if not names:
        return f"{finding.kind} (a report that could not be read)"
    return f"{finding.kind} in {listed(names)}"


def _access_name(stack: StackTrace, function: str) -> str:
    """A binding's lambda or accessor has no name but its Python one."""
    name = (stack.telling is not None and stack.frames[stack.telling].name) or function
    return stack.call if stack.call and (name.endswith(LAMBDA) or is_toolbox(function)) else name


def python_rows(stack: StackTrace, limit: int) -> list[Row]:
    """How Python came to the access, the innermost call first."""
    rows = [Row(f"called as {stack.call}")] if stack.call else []
    rows += [Row(f"from {one.function}", f"{one.file}:{one.line}") for one in stack.python[:limit]]
    if (more := len(stack.python) - limit) > 0:
        rows.append(Row(f"... {counted(more, 'more Python frame')}"))
    return rows


def finding_facts(finding: Finding) -> list[str]:
    facts = [counted(finding.count, "report")]
    if finding.leaked_bytes:
        facts.append(f"{finding.leaked_bytes:,} bytes in all")
    if finding.frequency:
        facts.append(f"in {finding.frequency} rounds")
    if finding.cut_off:
        facts.append(f"{finding.cut_off:,} cut off")
    if "collection" in finding.phases:
        facts.append("at collection, before any test")
    if "exit" in finding.phases:
        facts.append("as a process ended")
    if finding.uncertain:
        facts.append("its test is uncertain")
    return facts


def finding_tests(finding: Finding) -> list[str]:
    return [*finding.tests, *(f"possibly {test}" for test in finding.possible_tests)]


def memory_and_calls(finding: Finding, folder: Path = Path()) -> list[Row]:
    """What was accessed, by which explored calls, and whose it is. `folder` holds the report."""
    rows = []
    if finding.got:
        rows += [Row("Got", finding.got), Row("Allowed", "; or ".join(finding.allowed))]
    if finding.memory:
        blocks = (stack for stack in finding.stacks if stack.role == "memory" and stack.frames)
        places = (stack.frames[stack.telling or 0] for stack in blocks)
        origin = next((f" in {place.label} at {place.where}" for place in places), "")
        callers = (
            stack.python[0] for stack in finding.stacks if stack.role == "memory" and stack.python
        )
        origin += next((f", from {one.function} at {one.file}:{one.line}" for one in callers), "")
        memory = finding.memory.removeprefix("Location is ").removesuffix(" at") + origin
        rows.append(Row("Locks" if memory.startswith("Cycle") else "Memory", memory))
    if finding.sharing:
        calls = f"{' and '.join(finding.calls)}, {_SHARING_WORDS[finding.sharing]}"
        if finding.in_one_thread:
            calls = f"{' then '.join(dict.fromkeys(finding.calls))}, in one thread"
        if finding.when_overlapping:
            calls += f"; called at once, they {finding.when_overlapping}"
        file = str(folder / finding.reproducer) if finding.reproducer else ""
        rows.append(Row("Calls", calls))
        if file or finding.no_reproducer:
            rows.append(Row("Reproducer", file or f"none. {finding.no_reproducer}"))
    if finding.tool == SCHEDULER:
        rows.append(Row("A fault", f"since {finding.reason}"))
    elif finding.owner:
        rows.append(
            Row("Owner", finding.owner + f", since {finding.reason}" * bool(finding.reason))
        )
    return rows


def step_words(step: Step) -> str:
    return f"Thread {step.thread} {step.did}".rstrip()


def other_lines(finding: Finding) -> list[str]:
    """Every line of the finding, if there are more than its stacks show."""
    lines = list(dict.fromkeys(place.where for place in finding.locations))
    accesses = finding.accesses
    shown = {stack.frames[stack.telling].where for stack in accesses if stack.telling is not None}
    return [] if shown.issuperset(lines) or not finding.stacks else lines


def folds(stack: StackTrace) -> list[Fold]:
    """All down to the telling frame is shown; below it, only what its authors wrote."""
    quoted = {excerpt.frame for excerpt in stack.source}

    def is_folded(numbered: tuple[int, Place]) -> bool:
        index, frame = numbered
        is_plumbing = frame.origin != "code" or (is_toolbox(frame.function) and index not in quoted)
        return index > (stack.telling or 0) and is_plumbing

    runs = ((folded, list(run)) for folded, run in groupby(enumerate(stack.frames), is_folded))
    return [Fold(run[0][0], [frame for _, frame in run], folded) for folded, run in runs]


def missing_stack(stack: StackTrace) -> str:
    if stack.frames:
        return ""
    if stack.restored:
        return "This stack is cut off."
    return "The runtime failed to restore this stack. A larger history_size may help."


def main_place(finding: Finding) -> Place | None:
    """The line to point at: in the repository if any access passes through it."""
    accesses = finding.accesses
    telling = [stack.frames[stack.telling] for stack in accesses if stack.telling is not None]
    callers = [frame for stack in accesses for frame in stack.frames[stack.telling or 0 :]]
    own = (frame for frame in (*telling, *callers) if frame.path and frame.line)
    stops = finding.locations if finding.tool == SCHEDULER else ()
    return next(own, None) or next(iter((*telling, *stops)), None)


_FAILS = {
    "anyway": "without the sanitizer too",
    "beside-others": "only beside other tests, or by chance",
    "under-the-sanitizer": "only under the sanitizer",
}


def failed_tests(document: Document) -> list[TestResult]:
    """Those that need an explanation beyond a finding or `--threads`."""
    return [
        test
        for test in document.tests
        if test.is_failure and not test.only_findings and not test.passes_alone
    ]


def failure_causes(document: Document) -> str:
    """How the headline's failures divide among the lists. Nothing if one list has them all."""
    failures = [test for test in document.tests if test.is_failure]
    own = len(failed_tests(document))
    racing = sum(test.only_findings for test in failures)
    causes = {
        "by themselves": own,
        "only through a finding": racing,
        "only under --threads": len(failures) - own - racing,
    }
    parts = [f"{number:,} {cause}" for cause, number in causes.items() if number]
    if len(parts) < 2:
        return ""
    return f"{len(failures):,} tests failed, crashed or timed out: {listed(parts)}."


def failure_remark(test: TestResult, document: Document) -> str:
    remark = outcome_word(test.outcome)
    if test.failed_rounds and document.request:
        remark += f" in {test.failed_rounds} of {document.request.repeat} rounds"
    if test.attempts > 1:
        remark += f" after {test.attempts} attempts"
    if test.fails:
        remark += f" ({_FAILS[test.fails]})"
    return f"{remark}: {test.message}" if test.message else remark


def problems(document: Document) -> list[Row]:
    """Each with its cause, and its evidence as the remark. Those that need none come first."""
    details = (document.problem_details.get(one, "") for one in document.problems)
    rows = (
        Row(message if cause_in(detail) in message else f"{message} {cause_in(detail)}", detail)
        for message, detail in zip(document.problems, details, strict=True)
    )
    return sorted(rows, key=lambda row: bool(row.remark))


def slowest_tests(document: Document) -> list[TestResult]:
    timed = (test for test in document.tests if test.seconds > 0)
    return heapq.nlargest(SLOWEST_TESTS, timed, key=lambda test: test.seconds)


def sections(document: Document) -> list[Section]:
    """All that is neither a finding nor a failed test."""
    every = [*_finding_sections(document), *_explored_sections(document)]
    every += [*coverage.sections(document), *_test_sections(document), _suppressions(document)]
    return [section for section in every if section.rows]


def _finding_sections(document: Document) -> Iterator[Section]:
    yield Section(
        "Unverified reports",
        [
            Row(g.library, f"{counted(g.findings, 'finding')} from {counted(g.reports, 'report')}")
            for g in document.unverified
        ],
        "The sanitizer cannot see how code that is not instrumented synchronises, "
        "so these may be false. They do not fail the run.",
    )
    yield Section(
        "Reports that were set aside",
        [Row(counted(one.count, "report"), one.reason) for one in document.set_aside],
    )
    yield Section(
        "Known findings that were not seen, although their tests ran",
        [
            Row(gone.id, f"{gone.kind} in {listed(list(dict.fromkeys(gone.functions)))}")
            for gone in document.known_not_seen
        ],
        "If they are fixed, make this report the baseline, so that they cannot return unnoticed.",
    )


def _explored_sections(document: Document) -> Iterator[Section]:
    if not (explored := document.explored):
        return
    yield Section(
        "Explored calls that fail in one thread too",
        [
            Row(" then ".join(one.calls), f"{one.effect}: {'; '.join(one.source.splitlines())}")
            for one in explored.faults
        ],
        "These are no races, and do not fail the run. Their arguments may have been guessed.",
        listed([*dict.fromkeys(" then ".join(one.calls) for one in explored.faults)]),
    )


def _test_sections(document: Document) -> Iterator[Section]:
    tests = document.tests
    in_threads = [test for test in tests if test.is_failure and test.passes_alone]
    yield Section(
        "Tests that fail only under --threads",
        [Row(test.id, test.message) for test in in_threads],
        "They pass in one thread, and no race was reported. If a test shares state with its own "
        'copies, mark it with @pytest.mark.thread_unsafe(reason="...").',
        f"{listed([test.id for test in in_threads], limit=2)}. "
        "Mark those that share state with their own copies as thread_unsafe.",
    )
    yield Section(
        "Flaky tests, which passed on a retry",
        [Row(test.id, test.message) for test in tests if test.flaky],
    )
    yield Section(
        "Infrastructure faults that were retried",
        [Row(retry.test or "no test", retry.cause) for retry in document.infrastructure_retries],
    )
    yield Section(
        "Tests kept single-threaded",
        [Row(t.id, t.single_threaded_reason) for t in tests if t.single_threaded_reason],
    )
    for title, reasons in (("Skipped", document.skipped), ("Deselected", document.deselected)):
        yield Section(title, [Row(counted(n, "test"), reason) for reason, n in reasons.items()])


def _suppressions(document: Document) -> Section:
    """Shipped rules with no hit are not the user's concern."""
    rules = [rule for rule in document.suppressions if rule.hits or not rule.shipped]
    rows = [
        Row(rule.rule, counted(rule.hits, "hit") + f" ({rule.file}:{rule.line})" * bool(rule.file))
        for rule in sorted(rules, key=lambda rule: -rule.hits)
    ]
    short = "A process ended before it printed its counts, so they may be too low."
    return Section("Suppressions", rows, "" if document.hits_complete else short)
