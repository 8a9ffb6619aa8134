"""Saves the source lines that a report will show, while the sources are at hand."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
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
    return _collect(reports, lambda frame: _below_root(source_key(frame.file), roots))


def collect_from_checkout(
    reports: Iterable[Report], checkout: Path, path_of: Callable[[Frame], str]
) -> dict[str, dict[int, str]]:
    """For a log from elsewhere, whose files `path_of` can place in the checkout."""
    return _collect(reports, lambda frame: _source_file(checkout, path_of(frame)))


def _collect(
    reports: Iterable[Report], locate: Callable[[Frame], Path | None]
) -> dict[str, dict[int, str]]:
    wanted: defaultdict[str, set[int]] = defaultdict(set)
    paths: dict[str, Path | None] = {}
    for report in reports:
        for frame in (frame for stack in report.stacks for frame in shown_frames(stack)):
            around = range(frame.line - CONTEXT_LINES, frame.line + CONTEXT_LINES + 1)
            wanted[file := source_key(frame.file)].update(around)
            if file not in paths:
                paths[file] = locate(frame)
    found = {file: _read_lines(paths[file], numbers) for file, numbers in wanted.items()}
    return {file: lines for file, lines in found.items() if lines}


def _below_root(file: str, roots: Mapping[str, Path]) -> Path | None:
    for root in sorted(roots, key=len, reverse=True):
        prefix = root.rstrip("/") + "/"
        if file.startswith(prefix) and (path := _source_file(roots[root], file[len(prefix) :])):
            return path
    return None


def _source_file(folder: Path, name: str) -> Path | None:
    """Only a source file inside the folder: a log can name any file at all."""
    if "\0" in name or len(name) > 1024 or not _SOURCE_FILE.search(name):
        return None
    path = Path(os.path.realpath(folder / name))
    return path if path.is_relative_to(os.path.realpath(folder)) and os.path.isfile(path) else None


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
