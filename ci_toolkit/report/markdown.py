"""`summary.md`, for GitHub's job summary."""

import html
import re
from collections.abc import Iterator, Sequence

from ci_toolkit.report import overview
from ci_toolkit.report.document import Document, Finding
from ci_toolkit.report.phrases import abridged, clipped, one_line, visible
from ci_toolkit.report.plaintext import describe

# GitHub drops a summary above 1 MiB. The rest is left for whatever else the step writes.
MAX_BYTES = 900_000

_FINDINGS_IN_FULL = 50
_FINDINGS_OPEN = 3
_FAILURES_IN_FULL = 20
_ROWS = 50
_ICONS = {"clean": "\u2705", "failed": "\u274c", "incomplete": "\u26a0\ufe0f"}
# All that could start markup, a link, a mention or an emoji.
_MARKUP = re.compile(r"[&<>\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.|^\W")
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
    yield f"## {_ICONS[document.verdict]} ci-toolkit, {name}: {document.verdict}\n"
    yield _text(overview.sentence(overview.headline(document))) + "\n"
    yield f"<sub>{_text(', '.join(overview.setting(document)), 1000)}</sub>\n"
    if document.notes:
        yield _bullets([_text(note) for note in document.notes[:_ROWS]], len(document.notes))
    if document.problems:
        yield "### Why this run is incomplete\n"
        yield _bullets([_text(one) for one in document.problems[:_ROWS]], len(document.problems))
        for message, detail in list(document.problem_details.items())[:_FINDINGS_OPEN]:
            yield _details(_text(message), _box(detail))
    yield from _findings(document, "new")
    yield from _failures(document)
    for section in overview.sections(document):
        rows = [f"{_code(row.name)} {_text(row.remark)}" for row in section.rows[:_ROWS]]
        yield f"### {_text(section.title)}\n\n{_bullets(rows, len(section.rows))}"
        if section.advice:
            yield _text(section.advice) + "\n"
    yield from _findings(document, "known")


def _findings(document: Document, status: str) -> Iterator[str]:
    shown = 0
    for heading, findings in overview.by_owner(document, status):
        yield f"### {_text(heading)}\n"
        for finding in findings:
            if status == "new" and shown < _FINDINGS_IN_FULL:
                body = _box(describe(finding))
                yield _details(_title(finding), body, opened=shown < _FINDINGS_OPEN)
            else:
                yield f"- {_title(finding)}"
            shown += 1
        yield ""


def _title(finding: Finding) -> str:
    facts = _text(", ".join(overview.finding_facts(finding)))
    title = _text(overview.finding_title(finding), 200)
    return f"{_code(finding.id)} {title} ({facts})"


def _failures(document: Document) -> Iterator[str]:
    tests = overview.failed_tests(document)
    if not tests:
        return
    yield "### Tests that failed\n"
    titles = [
        f"{_code(test.id)} {_text(overview.failure_remark(test, document))}"
        for test in tests[:_ROWS]
    ]
    for test, title in zip(tests[:_FAILURES_IN_FULL], titles, strict=False):
        yield _details(title, _box("\n".join(abridged(test.detail or test.message, 60))))
    yield _bullets(titles[_FAILURES_IN_FULL:], len(tests) - _FAILURES_IN_FULL)
