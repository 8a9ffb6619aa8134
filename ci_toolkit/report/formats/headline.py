"""The verdict's own line: what was found, and how much a run without findings can promise."""

from collections import Counter

from ci_toolkit.findings.model import Checked
from ci_toolkit.report.document import Document
from ci_toolkit.report.formats.entries import entries
from ci_toolkit.report.formats.overview import outcome_word
from ci_toolkit.sanitizer.description import sanitizer_named
from ci_toolkit.wording import counted

_OUTCOME_ORDER = ("passed", "failed", "crashed", "timeout", "xfailed", "skipped", "not-run")


def headline(document: Document) -> str:
    if not document.runs:
        read = counted(document.logs_read, "log")
        return f"{_found(document)} in {read}; logs do not show whether tests passed"
    covered, found = _covered(document), [_found(document)]
    parts = covered + found if document.verdict == "clean" else found + covered
    return "; ".join([*parts, _tests(document)])


def is_hollow(document: Document) -> bool:
    """Clean, but only because nothing is known to have run that could have raced."""
    if document.verdict != "clean" or (document.explored and document.explored.python_calls):
        return False
    if not document.runs:
        return True
    checked = document.checked or Checked()
    if checked.lines and checked.lines.reached:
        return not checked.lines.raced
    return document.single_threaded or (bool(checked.not_concurrent) and not checked.concurrent)


def verdict_words(document: Document) -> str:
    if not is_hollow(document):
        return document.verdict
    return "clean, but not tested for races" if document.runs else "no new findings"


def _found(document: Document) -> str:
    statuses = Counter[str](finding.status for finding in document.findings)
    parts = ["no new findings"]
    if statuses["new"]:
        bugs = counted(len(entries(document, ["new"])), "bug")
        parts = [f"{bugs} with {counted(statuses['new'], 'new finding')}"]
    excused = ("known", "accepted", "unverified")
    parts += [f"{statuses[name]:,} {name}" for name in excused if statuses[name]]
    return ", ".join(parts)


def _covered(document: Document) -> list[str]:
    parts = []
    checked, explored = document.checked or Checked(), document.explored
    if (
        document.request
        and not (used := sanitizer_named(document.request.sanitizer)).compares_threads
    ):
        tried = [f"{counted(explored.pairs, 'call')} explored"] if explored else []
        return [f"checked for {used.faults}", *tried]
    if (lines := checked.lines) and lines.reached:
        # Rounded down, so that 100% means all.
        share = 100 * lines.raced // lines.reached
        parts.append(f"{lines.raced:,} of {counted(lines.reached, 'native line')} raced ({share}%)")
    elif total := len(checked.concurrent) + len(checked.not_concurrent):
        functions = counted(total, "native function")
        parts.append(f"{len(checked.concurrent):,} of {functions} ran concurrently")
    if explored and explored.python_calls:
        calls = counted(explored.python_calls, "Python call")
        parts.append(f"{calls} tried in {counted(explored.schedules, 'schedule')}")
    if document.single_threaded:
        where = " of this shard" * document.own_slice
        parts.append(f"no test{where} ran a second thread")
    if document.single_threaded or is_hollow(document):
        parts[-1] += _options_that_help(document)
    return parts


def _options_that_help(document: Document) -> str:
    request = document.request
    options = ["--explore"] if document.checked and request and not request.explore else []
    if request and request.threads == 1 and document.suite_kind == "pytest":
        options.append("--threads 4")
    return f" (try {' or '.join(options)})" if options else ""


def _tests(document: Document) -> str:
    outcomes = [
        f"{document.outcomes[outcome]:,} {outcome_word(outcome)}"
        for outcome in _OUTCOME_ORDER
        if outcome in document.outcomes
    ]
    if flaky := sum(test.flaky for test in document.tests):
        outcomes.append(f"{flaky:,} flaky")
    tests = counted(len(document.tests), "test")
    if document.own_slice:
        tests += f" in shard {document.runs[0].shard}/{document.runs[0].shards}"
    return f"{tests}{': ' * bool(outcomes)}{', '.join(outcomes)}"
