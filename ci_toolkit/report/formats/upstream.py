"""One bug as Markdown for another project's tracker. It names no folder of this machine."""

import re
from collections.abc import Iterator

from ci_toolkit.findings.model import Finding
from ci_toolkit.report.document import Document
from ci_toolkit.report.formats import markdown, overview
from ci_toolkit.report.formats.entries import Entry
from ci_toolkit.report.formats.plaintext import describe, finding_line
from ci_toolkit.report.phrases import visible
from ci_toolkit.wording import counted

_FINDINGS_NAMED = 30
_ABSOLUTE = re.compile(r"(?<![\w.:/<>)\]*}])/(?:[\w.@+~-]+/)+[\w.@+~-]+")
_INSTALLED = re.compile(r".*/(?:site-packages|dist-packages|include|lib)/")


def render_upstream(document: Document, entry: Entry) -> str:
    return "\n\n".join(_blocks(document, entry)) + "\n"


def _blocks(document: Document, entry: Entry) -> Iterator[str]:
    bug, (main, *others) = entry.bug, entry.findings
    yield f"## {_prose(entry.title_with_kind)}"
    facts = [f"Found with {main.tool}", bug.exposure and f"exposure: {bug.exposure}", bug.harm]
    yield _prose("; ".join(filter(None, facts))) + "."
    yield "### Versions"
    yield "\n".join(f"- {_prose(one)}" for one in _versions(document, entry))
    yield "### What happened"
    unplaced = main.model_copy(update={"repro": "", "logs": (), "reproducer": None})
    yield _fenced(_without_folders(describe(unplaced), main), "text")
    if others:
        yield f"The same bug shows in {counted(len(others), 'more finding')}:"
        lines = (_without_folders(finding_line(one), one) for one in others[:_FINDINGS_NAMED])
        yield _fenced("\n".join(lines), "text")
    if entry.reproducer_text:
        yield "### Reproducer"
        yield _fenced(entry.reproducer_text, "python")
    if bug.remedy:
        yield "### What usually fixes it"
        yield _prose(bug.advice)


def _prose(text: str) -> str:
    """With backticks, which also read well where Markdown is not rendered."""
    return markdown.prose(_without_folders(text), code="`{}`".format)


def _versions(document: Document, entry: Entry) -> list[str]:
    versions, owner = overview.setting(document), entry.bug.owner
    if version := document.environment.packages.get(owner):
        versions.insert(0, f"{owner} {version}")
    if document.runs:
        versions.append("free-threaded CPython, with the GIL off")
    return list(dict.fromkeys(versions))


def _without_folders(text: str, finding: Finding | None = None) -> str:
    """Its frames' files go first, since only they tell where a path with a space in it ends."""
    files = set(_files(finding)) if finding else set()
    for file in sorted((one for one in files if one.startswith("/")), key=len, reverse=True):
        text = text.replace(file, _shortened(file))
    return _ABSOLUTE.sub(lambda found: _shortened(found[0]), text)


def _files(finding: Finding) -> Iterator[str]:
    yield from (step.file for step in finding.schedule)
    for stack in finding.stacks:
        yield from (name for frame in stack.frames for name in (frame.file, frame.module))
        yield from (frame.file for frame in stack.python)


def _shortened(path: str) -> str:
    installed = _INSTALLED.match(path)
    return path[installed.end() :] if installed else path.rpartition("/")[2]


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}{language}\n{visible(text).rstrip()}\n{fence}"
