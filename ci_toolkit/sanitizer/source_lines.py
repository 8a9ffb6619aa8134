"""Saves the source lines that a report will show, while the sources are at hand."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from ci_toolkit.sanitizer.identity import own_frames, telling_frame
from ci_toolkit.sanitizer.model import Frame, Report, Stack

CONTEXT_LINES = 3
MAX_LINE_CHARACTERS = 240

_SOURCE_FILE = re.compile(
    r"\.(?:[ch](?:c|h|pp|xx|\+\+)?|in[cl]?|[it](?:pp|cc)|def|src|pyx|px[di]|rs|f\d*|mm?|cuh?|zig)$",
    re.IGNORECASE,
)


def source_key(file: str) -> str:
    return posixpath.normpath(file) if file else ""


def shown_frames(stack: Stack) -> list[Frame]:
    """The frames that get source lines: the telling one, and the first outside the interpreter."""
    if stack.role not in ("access", "held", "memory"):
        return []
    caller = next((frame for frame in own_frames(stack) if frame.origin == "code"), None)
    frames = dict.fromkeys([telling_frame(stack), caller])
    return [frame for frame in frames if frame is not None and frame.line]


def collect_source_lines(
    reports: Iterable[Report], roots: Mapping[str, Path]
) -> dict[str, dict[int, str]]:
    """Lines by file and number. `roots` maps folders that the log names to where they are now."""
    wanted: defaultdict[str, set[int]] = defaultdict(set)
    for report in reports:
        for frame in (frame for stack in report.stacks for frame in shown_frames(stack)):
            around = range(frame.line - CONTEXT_LINES, frame.line + CONTEXT_LINES + 1)
            wanted[source_key(frame.file)].update(around)
    found = {file: _read_lines(_locate(file, roots), numbers) for file, numbers in wanted.items()}
    return {file: lines for file, lines in found.items() if lines}


def _locate(file: str, roots: Mapping[str, Path]) -> Path | None:
    """Only source files inside the roots: a log can name any file at all."""
    if "\0" in file or len(file) > 1024 or not _SOURCE_FILE.search(file):
        return None
    for root in sorted(roots, key=len, reverse=True):
        prefix = root.rstrip("/") + "/"
        if file.startswith(prefix):
            path = (roots[root] / file.removeprefix(prefix)).resolve()
            if path.is_relative_to(roots[root].resolve()) and os.path.isfile(path):
                return path
    return None


def _read_lines(path: Path | None, numbers: set[int]) -> dict[int, str]:
    lines: dict[int, str] = {}
    if path is None:
        return lines
    last = max(numbers)
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in zip(range(1, last + 1), file, strict=False):
                if number in numbers:
                    lines[number] = line.rstrip()[:MAX_LINE_CHARACTERS]
    except OSError:
        return {}
    return lines
