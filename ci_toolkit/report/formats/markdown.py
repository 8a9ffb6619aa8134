"""`summary.md`, for GitHub's job summary."""

import html
import re
from collections.abc import Callable, Iterator, Sequence

from ci_toolkit.findings.model import Finding
from ci_toolkit.report.document import Document
from ci_toolkit.report.formats import overview, remedies
from ci_toolkit.report.formats.entries import Entry, by_heading, entries
from ci_toolkit.report.formats.headline import headline, is_hollow, verdict_words
from ci_toolkit.report.formats.plaintext import describe
from ci_toolkit.report.phrases import abridged, clipped, one_line, visible
from ci_toolkit.wording import listed

# GitHub drops a summary above 1 MiB. The rest is left for whatever else the step writes.
MAX_BYTES = 900_000

_BUGS_IN_FULL = 50
_BUGS_OPEN = 3
_FINDINGS_IN_FULL = 3  # of one bug
_FAILURES_IN_FULL = 20
_ROWS = 50
_ICONS = {"clean": "\u2705", "failed": "\u274c", "incomplete": "\u26a0\ufe0f"}
# All that could start markup, a link, a mention or an emoji.
_MARKUP = re.compile(
    r"^ (?=\W)|"
    r"[&<>\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.|^[^\w ]"
)
_CUT = "\n**The rest does not fit into a job summary. It is in report.html.**\n"


def render_markdown(document: Document) -> str:
    """Whole blocks, the most important first, for as long as they fit."""
    blocks = []
    room = MAX_BYTES - len(_CUT)
    for block in _blocks(document):
        room -= len(block.encode()) + 1
        if room < 0:
            blocks.append(_CUT)
            break
        blocks.append(block)
    return "\n".join(blocks)


def _text(text: str, limit: int = 500) -> str:
    """Character references mean the same in Markdown and inside its HTML blocks."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", one_line(text, limit))


def _code(text: str) -> str:
    return f"<code>{_text(text)}</code>"


def prose(text: str, code: Callable[[str], str] = _code) -> str:
    """What stands between backticks is code."""
    parts = enumerate(one_line(text, 500).split("`"))
    return "".join(code(part) if index % 2 else _text(part) for index, part in parts)


def _details(summary: str, body: str, *, opened: bool = False) -> str:
    start = "<details open>" if opened else "<details>"
    return f"{start}<summary>{summary}</summary>\n\n{body}\n\n</details>\n"


def _box(text: str) -> str:
    return f"<pre>{html.escape(clipped(visible(text), 12_000), quote=False)}</pre>"


def _bullets(items: Sequence[str], total: int) -> str:
    more = [f"and {total - len(items):,} more in report.html"] if total > len(items) else []
    return "".join(f"- {item}\n" for item in [*items, *more])


def _blocks(document: Document) -> Iterator[str]:
    name = _text(document.name or "sanitizer logs")
    icon = _ICONS["incomplete" if is_hollow(document) else document.verdict]
    yield f"## {icon} ci-toolkit, {name}: {verdict_words(document)}\n"
    yield _text(overview.sentence(headline(document))) + "\n"
    yield f"<sub>{_text(', '.join(overview.setting(document)), 1000)}</sub>\n"
    if problems := overview.problems(document):
        yield "### Why this run is incomplete\n"
        yield _bullets([_text(one.name) for one in problems[:_ROWS]], len(problems))
        for message, detail in list(document.problem_details.items())[:_BUGS_OPEN]:
            yield _details(_text(message), _box(detail))
    yield from _bugs(document, "new")
    if document.notes:
        notes = [prose(note) for note in document.notes[:_ROWS]]
        yield f"### Notes\n\n{_bullets(notes, len(document.notes))}"
    yield from _examples(document)
    yield from _failures(document)
    for section in overview.sections(document):
        rows = [f"{_code(row.name)} {_text(row.remark)}" for row in section.rows[:_ROWS]]
        yield f"### {_text(section.title)}\n\n{_bullets(rows, len(section.rows))}"
        if section.advice:
            yield _text(section.advice) + "\n"
    yield from _bugs(document, "known")
    yield from _bugs(document, "accepted")


def _bugs(document: Document, status: str) -> Iterator[str]:
    shown = 0
    for heading, owned in by_heading(document, status):
        yield f"### {_text(heading)}\n"
        for entry in owned:
            title = f"{_code(entry.bug.id)} {prose(entry.bug.title)} ({_text(entry.facts)})"
            if status == "new" and shown < _BUGS_IN_FULL:
                yield _details(title, _bug(entry), opened=shown < _BUGS_OPEN)
            else:
                ids = " ".join(_code(finding.id) for finding in entry.findings[:_ROWS])
                yield f"- {title}: {ids}"
            shown += 1
        yield ""


def _bug(entry: Entry) -> str:
    advice = prose(entry.bug.advice)
    if addresses := [_code(one.address) for one in remedies.examples_for(entry.bug)]:
        advice += f" See below, from {listed(addresses)}."
    full, rest = entry.findings[:_FINDINGS_IN_FULL], entry.findings[_FINDINGS_IN_FULL:]
    blocks = [_details(_title(one), _box(describe(one)), opened=one is entry.main) for one in full]
    others = _bullets([_title(finding) for finding in rest[:_ROWS]], len(rest))
    return "\n".join([f"{advice}\n", *blocks, others]).strip()


def _examples(document: Document) -> Iterator[str]:
    for example in remedies.examples_for(*(entry.bug for entry in entries(document, ["new"]))):
        yield _details(f"Example of a fix: {example.title.lower()}", example.markdown)


def _title(finding: Finding) -> str:
    facts = _text(", ".join(overview.finding_facts(finding)))
    title = _text(overview.finding_title(finding), 200)
    return f"{_code(finding.id)} {title} ({facts})"


def _failures(document: Document) -> Iterator[str]:
    tests = overview.failed_tests(document)
    if not tests:
        return
    yield f"### {overview.FAILED_TESTS}\n"
    titles = [
        f"{_code(test.id)} {_text(overview.failure_remark(test, document))}"
        for test in tests[:_ROWS]
    ]
    for test, title in zip(tests[:_FAILURES_IN_FULL], titles, strict=False):
        yield _details(title, _box("\n".join(abridged(test.detail or test.message, 60))))
    yield _bullets(titles[_FAILURES_IN_FULL:], len(tests) - _FAILURES_IN_FULL)
