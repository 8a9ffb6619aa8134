"""How long tests took before: from a file that the user names, or remembered from local runs."""

import contextlib
import json
import math
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ci_toolkit.errors import InputError
from ci_toolkit.textfile import read_text, write_atomically

FORMAT = 1
MAX_BYTES = 256 * 1024 * 1024
MAX_SECONDS = 10_000_000
MAX_REMEMBERED = 200_000
_UNKNOWN_SECONDS = 1.0
_SHAPE = 'Give a report.json, a durations.json, or {"format": 1, "seconds": {"TEST": 1.5}}.'


def read_durations(path: Path) -> dict[str, float]:
    """Seconds by test id. A run folder stands for its report.json."""
    if path.is_dir():
        path = path / "report.json"
    try:
        document = json.loads(read_text(path, limit=MAX_BYTES))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not JSON: {error.msg}.", hint=_SHAPE) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply, or a number is too long.") from None
    seconds = {}
    for test, value in _entries(document, path):
        valid = isinstance(value, int | float) and not isinstance(value, bool)
        if not (isinstance(test, str) and valid and 0 <= value <= MAX_SECONDS):
            raise InputError(f"{path}: {str(value)[:40]!r} is no number of seconds, at {test!r}.")
        seconds[test] = float(value)
    return seconds


def _entries(document: Any, path: Path) -> Iterable[tuple[Any, Any]]:
    if not isinstance(document, dict):
        raise InputError(f"{path}: holds no durations.", hint=_SHAPE)
    tests, seconds = document.get("tests"), document.get("seconds")
    if isinstance(tests, list) and all(isinstance(test, dict) for test in tests):
        ran = [test for test in tests if test.get("outcome") != "not-run"]
        return [(test.get("id"), test.get("seconds")) for test in ran]
    if isinstance(seconds, dict):
        if document.get("format", FORMAT) != FORMAT:
            raise InputError(
                f"{path}: format {document['format']!r} is not one that this release reads.",
                hint="Upgrade ci-toolkit.",
            )
        return seconds.items()
    return document.items()  # a bare table, as pytest-split writes


def render_durations(seconds: Mapping[str, float]) -> str:
    return json.dumps({"format": FORMAT, "seconds": seconds}, indent=0) + "\n"


def recall(path: Path) -> dict[str, float]:
    try:
        return read_durations(path)
    except InputError:
        return {}


def remember(path: Path, seconds: Mapping[str, float]) -> None:
    earlier = [item for item in recall(path).items() if item[0] not in seconds]
    latest = [(test, round(value, 4)) for test, value in seconds.items()]
    with contextlib.suppress(OSError):  # they only improve the order
        write_atomically(path, render_durations(dict((earlier + latest)[-MAX_REMEMBERED:])))


class Estimates:
    """Recorded seconds, and for a test without a record the mean of those selected with it."""

    def __init__(self, known: Mapping[str, float], selection: Iterable[str] = ()) -> None:
        self._known = known
        self.recorded: dict[str, float] = {}
        self.select(selection)

    def select(self, tests: Iterable[str]) -> None:
        self.recorded.update((test, self._known[test]) for test in tests if test in self._known)
        values = (self.recorded or self._known).values()
        self._usual = statistics.fmean(values) if values else _UNKNOWN_SECONDS

    def __getitem__(self, test: str) -> float:
        return self.recorded.get(test, self._usual)

    def milliseconds(self, test: str) -> int:
        """Whole numbers add up alike in any order and on any machine."""
        return max(1, math.ceil(self[test] * 1000))
