"""Saves the source lines that a report will show, while the sources are at hand."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ci_toolkit.errors import InputError
from ci_toolkit.events import SourceLines, WrittenLine
from ci_toolkit.findings.cython_lines import Quote, candidates, is_quoted, quote_behind
from ci_toolkit.findings.stacks import own_frames, telling_frame, written_frames
from ci_toolkit.sanitizer.known_code import known
from ci_toolkit.sanitizer.model import Frame, Report, Stack
from ci_toolkit.textfile import read_text

CONTEXT_LINES = 3
MAX_LINE_CHARACTERS = 240

_MAX_SOURCE_BYTES = 64 * 1024 * 1024
_NO_STATEMENT = re.compile(r"\s*(?:$|#|/[/*]|\*[ /]|\*$|\w+:;?\s*$)")
_SOURCE_FILE = re.compile(
    r"\.(?:[ch](?:c|h|pp|xx|\+\+)?|in[cl]?|[it](?:pp|cc)|def|src|pyx|px[di]|rs|f\d*|mm?|cuh?|zig)$",
    re.IGNORECASE,
)


class _Located(NamedTuple):
    root: Path
    name: str


def source_key(file: str) -> str:
    return posixpath.normpath(file) if file else ""


def shown_frames(stack: Stack) -> list[Frame]:
    """The frames that get source lines: the telling one, and the first outside the interpreter."""
    if stack.role not in ("access", "held", "memory"):
        return []
    caller = next((frame for frame in own_frames(stack) if frame.origin == "code"), None)
    frames = dict.fromkeys([telling_frame(stack), caller])
    return [frame for frame in frames if frame is not None and frame.line]


def collect_source_lines(reports: Sequence[Report], roots: Mapping[str, Path]) -> SourceLines:
    """`roots` maps folders that the log names to where they are now."""
    return _collect(reports, lambda frame: _below_root(source_key(frame.file), roots))


def collect_from_checkout(
    reports: Sequence[Report], checkout: Path, path_of: Callable[[Frame], str]
) -> SourceLines:
    """For a log from elsewhere, whose files `path_of` can place in the checkout."""
    return _collect(reports, lambda frame: _Located(checkout, path_of(frame)))


def _collect(reports: Sequence[Report], locate: Callable[[Frame], _Located | None]) -> SourceLines:
    stacks = [stack for report in reports for stack in report.stacks]
    shown = {frame for stack in stacks for frame in shown_frames(stack)}
    generated = {frame for stack in stacks for frame in stack.frames if "__pyx_" in frame.function}
    wanted: defaultdict[tuple[str, Path], set[int]] = defaultdict(set)
    files: defaultdict[str, dict[int, str]] = defaultdict(dict)
    written: defaultdict[str, dict[int, WrittenLine]] = defaultdict(dict)
    for frame in sorted(shown | generated):
        located = locate(frame)
        if not located or not (path := _source_file(*located)):
            continue
        file, line = source_key(frame.file), frame.line
        if quote := quote_behind(path, line, frame.name):
            original, path = _original(quote, file, located)
            written[file][line] = WrittenLine(
                file=original, line=quote.line, function=quote.function
            )
            file, line = original, quote.line
            if frame in shown:
                files[file].update(
                    (n, text[:MAX_LINE_CHARACTERS]) for n, text in quote.lines.items()
                )
        if path and frame in shown:
            wanted[file, path].update(range(line - CONTEXT_LINES, line + CONTEXT_LINES + 1))
    for (file, path), numbers in wanted.items():
        files[file].update(_read_lines(path, sorted(numbers)))
    found = {file: one for file, one in files.items() if one}
    return SourceLines(files=found, written=written, locks=_locks(reports, locate))


def _locks(
    reports: Sequence[Report], locate: Callable[[Frame], _Located | None]
) -> dict[str, dict[int, str]]:
    """From the source, since the sanitizer's reports name none of Python's locks."""
    locks: defaultdict[str, dict[int, str]] = defaultdict(dict)
    read = cache(_all_lines)
    accesses = (stack for report in reports for stack in report.accesses)
    for frame in sorted({frame for stack in accesses for frame in written_frames(stack)}):
        located = locate(frame)
        path = located and _source_file(*located)
        if path and (statement := lock_held_at(read(path), frame.line)):
            locks[source_key(frame.file)][frame.line] = statement[:MAX_LINE_CHARACTERS]
    return locks


def lock_held_at(lines: Sequence[str], number: int) -> str:
    """The statement above that takes it. Only enclosing blocks count, as indentation shows them."""
    depth, released = None, 0
    for line in reversed(lines[:number]):
        if _NO_STATEMENT.match(line):
            continue
        text = line.expandtabs().rstrip()
        indent = len(text) - len(text.lstrip())
        if depth is not None and indent > depth:
            continue
        released += depth is not None and known("locks", "releasing").search(text) is not None
        if known("locks", "taking").search(text):
            if not released:
                return text.strip()
            released -= 1
        if not indent:  # the start of the function
            break
        depth = indent
    return ""


def _original(quote: Quote, generated: str, located: _Located) -> tuple[str, Path | None]:
    """The quoted file, named as the log would name it, and where it is if it is at hand."""
    prefix = generated.removesuffix(located.name) if generated.endswith(located.name) else ""
    for name in candidates(quote.file, located.name, located.root):
        if path := _source_file(located.root, name):
            there = _read_lines(path, {quote.line}).get(quote.line, "")
            if is_quoted(there, quote):
                return prefix + name, path
    # Builds keep no Python files, and Cython writes a module's C beside it.
    beside = posixpath.splitext(generated)[0] + ".py"
    return beside if beside.endswith(f"/{quote.file}") else quote.file, None


def _below_root(file: str, roots: Mapping[str, Path]) -> _Located | None:
    for root in sorted(roots, key=len, reverse=True):
        prefix = root.rstrip("/") + "/"
        if file.startswith(prefix) and _source_file(roots[root], file[len(prefix) :]):
            return _Located(roots[root], file[len(prefix) :])
    return None


def _source_file(folder: Path, name: str) -> Path | None:
    """Only a source file inside the folder: a log can name any file at all."""
    if "\0" in name or len(name) > 1024 or not _SOURCE_FILE.search(name):
        return None
    path = Path(os.path.realpath(folder / name))
    return path if path.is_relative_to(os.path.realpath(folder)) and os.path.isfile(path) else None


def _all_lines(path: Path) -> list[str]:
    try:
        return read_text(path, limit=_MAX_SOURCE_BYTES).removesuffix("\n").split("\n")
    except InputError:
        return []


def _read_lines(path: Path, numbers: Iterable[int]) -> dict[int, str]:
    lines = _all_lines(path)
    return {n: lines[n - 1].rstrip()[:MAX_LINE_CHARACTERS] for n in numbers if 0 < n <= len(lines)}
