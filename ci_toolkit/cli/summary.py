"""A report in the terminal: the first few bugs in full, and the verdict last."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ci_toolkit.cli.console import plain
from ci_toolkit.findings.model import Finding
from ci_toolkit.report.document import HTML_FILE, Document
from ci_toolkit.report.formats import overview, remedies
from ci_toolkit.report.formats.entries import Entry, by_owner
from ci_toolkit.report.formats.headline import headline, is_hollow
from ci_toolkit.report.formats.plaintext import finding_lines, pointing_at
from ci_toolkit.report.phrases import abridged, clipped, nearby

_BUGS_IN_FULL = 10
_FINDINGS_OF_A_BUG = 6
_LISTED = 50
_FAILURES_IN_FULL = 5
_ROWS = 10
_DETAIL_LINES = 30
_LINE_CHARACTERS = 600
_VERDICT_STYLES = {"clean": "bold green", "failed": "bold red", "incomplete": "bold yellow"}


def show_summary(document: Document, folder: Path, console: Console) -> None:
    lines = [
        *_bugs(document, folder),
        *_failures(document),
        *_sections(document),
        *_verdict(document, folder),
    ]
    console.print(Text("\n").join(lines))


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


def _bugs(document: Document, folder: Path) -> Iterator[Text]:
    shown = 0
    groups = [
        *by_owner(document, "new"),
        *by_owner(document, "known"),
        *by_owner(document, "accepted"),
    ]
    for heading, owned in groups:
        if shown < _LISTED:
            yield from _heading(heading)
        for entry in owned[: max(_LISTED - shown, 0)]:
            if entry.bug.status == "new" and shown < _BUGS_IN_FULL:
                yield from _bug(entry, folder)
            else:
                yield from (_bug_title(entry), _title(entry.main))
            shown += 1
    yield from _more(sum(len(owned) for _, owned in groups), shown)


def _bug_title(entry: Entry) -> Text:
    style = "bold red" if entry.bug.status == "new" else ""
    return _line(2, (entry.bug.title, style), (f"  (bug {entry.bug.id}, {entry.size})", "dim"))


def _bug(entry: Entry, folder: Path) -> Iterator[Text]:
    yield Text()
    yield _bug_title(entry)
    yield _title(entry.main)
    for parts in finding_lines(pointing_at(folder, entry.main), nearby(folder), brief=True):
        yield _line(4, *parts)
    yield from map(_title, entry.findings[1:_FINDINGS_OF_A_BUG])
    yield from _more(len(entry.findings), _FINDINGS_OF_A_BUG)
    if entry.bug.advice:
        yield _line(2, ("Fix: ", "bold"), entry.bug.advice)
    if example := remedies.example_for(entry.bug):
        yield _line(2, ("Example: ", "dim"), f"{nearby(remedies.PAGE)}#{example.anchor}")


def _title(finding: Finding) -> Text:
    facts = ", ".join(overview.finding_facts(finding))
    title = overview.finding_title(finding)
    return _line(2, (finding.id, "cyan"), "  ", title, (f"  ({facts})", "dim"))


def _quoted(text: str) -> Iterator[Text]:
    return (_line(4, (f"| {line}", "dim")) for line in abridged(text, _DETAIL_LINES))


def _failures(document: Document) -> Iterator[Text]:
    tests = overview.failed_tests(document)
    if tests:
        yield from _heading(overview.FAILED_TESTS)
    for index, test in enumerate(tests[:_LISTED]):
        yield _line(2, (test.id, "red"), "  ", overview.failure_remark(test, document))
        if index < _FAILURES_IN_FULL:
            yield from _quoted(test.detail)
    yield from _more(len(tests), _LISTED)


def _sections(document: Document) -> Iterator[Text]:
    for section in overview.sections(document):
        yield from _heading(section.title)
        if section.gist:
            yield _line(2, section.gist)
            continue
        yield from (_line(2, row.name, "  ", (row.remark, "dim")) for row in section.rows[:_ROWS])
        yield from _more(len(section.rows), _ROWS)
        if section.advice:
            yield _line(2, section.advice)


def _labelled(
    label: str, style: str, messages: Sequence[str], document: Document
) -> Iterator[Text]:
    for message in messages[:_LISTED]:
        yield _line(0, (f"{label}: ", style), message)
        yield from _quoted(document.problem_details.get(message, ""))
    yield from _more(len(messages), _LISTED)


def _verdict(document: Document, folder: Path) -> Iterator[Text]:
    yield Text()
    yield from _labelled("note", "cyan", document.notes, document)
    yield from _labelled("problem", "yellow", document.problems, document)
    style = _VERDICT_STYLES["incomplete" if is_hollow(document) else document.verdict]
    yield _line(0, (document.verdict.upper(), style), f": {headline(document)}")
    yield _line(0, ("Report: ", "dim"), str(nearby(folder) / HTML_FILE))
