"""Workflow commands that make GitHub show bugs on their source lines."""

from collections.abc import Iterator
from itertools import islice

from ci_toolkit.report.document import Document
from ci_toolkit.report.formats import overview
from ci_toolkit.report.formats.entries import entries
from ci_toolkit.report.formats.headline import headline, is_hollow, verdict_words
from ci_toolkit.report.formats.plaintext import describe_bug
from ci_toolkit.report.phrases import clipped, one_line, visible

MAX_OF_EACH_LEVEL = 10  # GitHub shows no more for one step
_MAX_PROBLEMS = 3
_MESSAGE_CHARACTERS = 4000
_IN_MESSAGE = {ord("%"): "%25", ord("\r"): "%0D", ord("\n"): "%0A"}
_IN_PROPERTY = _IN_MESSAGE | {ord(":"): "%3A", ord(","): "%2C"}


def annotations(document: Document) -> list[str]:
    notices = [_command("notice", note, title="ci-toolkit") for note in document.notes]
    errors = islice(_errors(document), MAX_OF_EACH_LEVEL)
    if document.verdict == "clean":
        level, title = "warning" if is_hollow(document) else "notice", verdict_words(document)
        notices.insert(0, _command(level, headline(document), title=f"ci-toolkit: {title}"))
    return [*errors, *notices[:MAX_OF_EACH_LEVEL]]


def _errors(document: Document) -> Iterator[str]:
    for problem in overview.problems(document)[:_MAX_PROBLEMS]:
        yield _command("error", problem.name, title="ci-toolkit: incomplete")
    for entry in entries(document, ["new"]):
        place = overview.main_place(entry.main)
        where = {"file": place.path, "line": str(place.line or 1)} if place and place.path else {}
        yield _command("error", describe_bug(entry), **where, title=entry.title_with_kind)
    for test in document.tests:
        if test.is_failure and not test.only_findings:
            yield _command("error", overview.failure_remark(test, document), title=test.id)


def _command(level: str, message: str, **properties: str) -> str:
    listed = ",".join(
        f"{name}={one_line(value, 250).translate(_IN_PROPERTY)}"
        for name, value in properties.items()
    )
    text = clipped(visible(message), _MESSAGE_CHARACTERS).translate(_IN_MESSAGE)
    # The runner also knows an older syntax, which works anywhere in a line.
    return f"::{level} {listed}::{text}".replace("##[", "## [")
