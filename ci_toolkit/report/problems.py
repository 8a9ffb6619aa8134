"""Problems with one cause are said once."""

import re
from collections.abc import Iterable

from ci_toolkit.events import Problem
from ci_toolkit.wording import listed

_FILE = re.compile(r"\S*\w\.py\b(?:::\S+)?")
# pytest marks the lines of an exception with an E.
_EXCEPTION = re.compile(
    r"^(?:E +)?((?:\w+\.)*\w*(?:Error|Exception|Exit|Warning)\b.*)", re.MULTILINE
)
_MARKED = re.compile(r"^E +(\S.*)", re.MULTILINE)


def cause_in(detail: str) -> str:
    """The exception with which a traceback ends. Nothing for other text."""
    found: list[str] = _EXCEPTION.findall(detail) or _MARKED.findall(detail)[:1]
    return found[-1].strip() if found else ""


def by_cause(problems: Iterable[Problem]) -> list[Problem]:
    """Those that differ only in a file's name become one, with the first one's traceback."""
    groups: dict[tuple[str, ...], dict[str, Problem]] = {}
    for one in problems:
        cause = cause_in(one.detail) if _FILE.search(one.message) else ""
        key = (_FILE.sub("", one.message, count=1), cause) if cause else (one.message,)
        groups.setdefault(key, {}).setdefault(one.message, one)
    return [_as_one(list(group.values())) for group in groups.values()]


def _as_one(problems: list[Problem]) -> Problem:
    first, *others = problems
    if not others:
        return first
    files = [_FILE.findall(one.message)[0] for one in problems]
    return Problem(
        message=_FILE.sub(lambda _: listed(files, limit=2), first.message, count=1),
        detail=f"The same in each of: {', '.join(files)}\n\n{first.detail}",
    )
