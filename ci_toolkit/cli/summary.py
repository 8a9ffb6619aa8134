"""A report in the terminal: the first few bugs in full, a line for each other, the verdict last."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ci_toolkit.cli.console import plain
from ci_toolkit.findings.model import Finding
from ci_toolkit.report.document import HTML_FILE, REPORT_FILE, Document, TestResult
from ci_toolkit.report.formats import overview, remedies
from ci_toolkit.report.formats.coverage import Section
from ci_toolkit.report.formats.entries import Entry, by_heading
from ci_toolkit.report.formats.headline import headline, is_hollow
from ci_toolkit.report.formats.plaintext import finding_lines, pointing_at
from ci_toolkit.report.phrases import abridged, clipped, command_on, nearby
from ci_toolkit.wording import listed

SCREEN_LINES = 80
_LINES_OF_A_FINDING = 22
_LINE_CHARACTERS = 600
_VERDICT_STYLES = {"clean": "bold green", "failed": "bold red", "incomplete": "bold yellow"}


@dataclass(frozen=True)
class _Room:
    """How many of each are shown."""

    bugs_in_full: int
    bugs: int
    messages: int  # of failures, of notes, and of problems
    tracebacks: int
    rows: int = 0  # of each section, which is otherwise a single line


# The first with which a report fits the screen is taken.
_ROOMS = (
    _Room(3, 50, 20, 2),
    _Room(3, 50, 10, 1),
    _Room(3, 50, 10, 0),
    _Room(2, 50, 6, 0),
    _Room(1, 50, 4, 0),
    *(_Room(1, bugs, 2, 0) for bugs in range(50, 0, -5)),
)
_ALL = _Room(0, sys.maxsize, 200, 5, rows=20)


def show_summary(document: Document, folder: Path, console: Console) -> None:
    for room in _ROOMS:
        lines = [*_report(document, folder, room), *_ways_on(document, folder)]
        if len(lines) <= SCREEN_LINES:
            break
    _print(lines, console)


def show_all(document: Document, console: Console) -> None:
    """With a line for every bug, and what the summary has no room for."""
    _print(_report(document, Path(), _ALL), console)


def show_bug(entry: Entry, report: Path, console: Console) -> None:
    lines = [_bug_title(entry), _line(2, (entry.heading, "dim"))]
    for finding in entry.findings:
        lines += [Text(), _title(finding)]
        parts = finding_lines(pointing_at(report, finding), nearby(report.parent))
        lines += [_line(4, *one) for one in parts]
    if entry.reproducer_text:
        lines += [*_heading("Reproducer"), *_quoted(entry.reproducer_text.splitlines())]
    if entry.bug.advice:
        lines += [*_heading("Fix"), _line(2, entry.bug.advice)]
    for example in remedies.examples_for(entry.bug):
        lines += _heading(f"Example: {example.title.lower()}")
        lines += [_line(2, one) for one in example.markdown.splitlines() if one[:3] != "```"]
    _print(lines, console)


def _print(lines: Iterable[Text], console: Console) -> None:
    console.print(Text("\n").join(lines))


def _report(document: Document, folder: Path, room: _Room) -> Iterator[Text]:
    yield from _bugs(document, folder, room)
    yield from _failures(document, room)
    yield Text()
    for section in overview.sections(document):
        yield from _section(section, room)
    yield from (_line(0, ("note: ", "cyan"), note) for note in document.notes[: room.messages])
    yield from _more(len(document.notes), room.messages)
    problems = overview.problems(document)
    for index, problem in enumerate(problems[: room.messages]):
        yield _line(0, ("problem: ", "yellow"), problem.name)
        if index < room.tracebacks:
            yield from _traceback(problem.remark)
    yield from _more(len(problems), room.messages)
    style = _VERDICT_STYLES["incomplete" if is_hollow(document) else document.verdict]
    yield _line(0, (document.verdict.upper(), style), f": {headline(document)}")


def _ways_on(document: Document, folder: Path) -> Iterator[Text]:
    yield _line(0, ("Report: ", "dim"), str(nearby(folder) / HTML_FILE))
    if document.bugs:
        command = command_on("show", folder / REPORT_FILE, "BUG")
        yield _line(0, ("A bug in full: ", "dim"), command)


def _line(indent: int, *parts: str | tuple[str, str]) -> Text:
    """One line, whatever its parts hold. Each part is a text, or a text and its style."""
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    line = Text(" " * indent)
    for text, style in styled:
        one_line = plain(text).replace("\n", " ").expandtabs(4)
        line.append(clipped(one_line, _LINE_CHARACTERS), style)
    # Parts that are harmless alone could still join into a workflow command.
    return line if plain(line.plain) == line.plain else Text(plain(line.plain))


def _heading(title: str) -> Iterator[Text]:
    yield Text()
    yield _line(0, (title, "bold"))


def _more(total: int, shown: int) -> Iterator[Text]:
    if total > shown:
        yield _line(2, (f"and {total - shown:,} more in {HTML_FILE}", "dim"))


def _bugs(document: Document, folder: Path, room: _Room) -> Iterator[Text]:
    shown, groups = 0, by_heading(document, "new", "known", "accepted")
    for heading, entries in groups:
        if shown < room.bugs:
            yield from _heading(heading)
        for index, entry in enumerate(entries[: room.bugs - shown]):
            # One that follows a bug in full is set off from it.
            if index and shown <= room.bugs_in_full and entry.bug.status == "new":
                yield Text()
            yield _bug_title(entry)
            if entry.bug.status == "new" and shown < room.bugs_in_full:
                yield from _bug(entry, folder)
            shown += 1
    yield from _more(sum(len(entries) for _, entries in groups), shown)


def _bug_title(entry: Entry) -> Text:
    style = "bold red" if entry.bug.status == "new" else ""
    return _line(2, (entry.bug.title, style), (f"  (bug {entry.bug.id}, {entry.facts})", "dim"))


def _bug(entry: Entry, folder: Path) -> Iterator[Text]:
    yield _title(entry.main)
    lines = finding_lines(pointing_at(folder / REPORT_FILE, entry.main), nearby(folder), brief=True)
    yield from (_line(4, *parts) for parts in islice(lines, _LINES_OF_A_FINDING))
    if others := list(dict.fromkeys(map(overview.finding_title, entry.findings[1:]))):
        yield _line(2, ("Also: ", "dim"), "; ".join(others[:2]) + "; ..." * bool(others[2:]))
    if entry.bug.advice:
        yield _line(2, ("Fix: ", "bold"), entry.bug.advice)
    if anchors := [f"#{example.anchor}" for example in remedies.examples_for(entry.bug)]:
        yield _line(2, ("Example: ", "dim"), f"{nearby(remedies.PAGE)}{', '.join(anchors)}")


def _title(finding: Finding) -> Text:
    facts = ", ".join(overview.finding_facts(finding))
    title = overview.finding_title(finding)
    return _line(2, (finding.id, "cyan"), "  ", title, (f"  ({facts})", "dim"))


def _quoted(lines: Sequence[str]) -> Iterator[Text]:
    return (_line(4, (f"| {line}", "dim")) for line in lines)


def _traceback(text: str) -> Iterator[Text]:
    return _quoted(abridged(text, 20))


def _failures(document: Document, room: _Room) -> Iterator[Text]:
    """Those with one message share a line."""
    by_remark: dict[str, list[TestResult]] = {}
    for test in overview.failed_tests(document):
        by_remark.setdefault(overview.failure_remark(test, document), []).append(test)
    if by_remark:
        yield from _heading(overview.FAILED_TESTS)
    shown = list(by_remark.items())[: room.messages]
    for index, (remark, tests) in enumerate(shown):
        yield _line(2, (listed([test.id for test in tests], limit=2), "red"), "  ", remark)
        if index < room.tracebacks:
            yield from _traceback(tests[0].detail)
    yield from _more(sum(map(len, by_remark.values())), sum(len(tests) for _, tests in shown))


def _section(section: Section, room: _Room) -> Iterator[Text]:
    if not room.rows:
        yield _line(0, (f"{section.title}: ", "bold"), section.in_one_line)
        return
    yield _line(0, (section.title, "bold"))
    yield from (_line(2, row.name, "  ", (row.remark, "dim")) for row in section.rows[: room.rows])
    yield from _more(len(section.rows), room.rows)
    if section.advice:
        yield _line(2, section.advice)
    yield Text()
