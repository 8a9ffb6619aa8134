"""Turns frames and stacks into the places that a report shows: in the source that people wrote."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial

from ci_toolkit.conventions import SOURCE_ROOT
from ci_toolkit.events import PythonStack, SourceLines, WrittenLine
from ci_toolkit.findings.model import Excerpt, Place, StackTrace
from ci_toolkit.findings.owners import Ownership
from ci_toolkit.findings.source_lines import CONTEXT_LINES, shown_frames, source_key
from ci_toolkit.findings.stacks import telling_frame, written_frames
from ci_toolkit.redaction import redact, secret_values
from ci_toolkit.sanitizer.model import Frame, Report, Stack
from ci_toolkit.sanitizer.names import function_name
from ci_toolkit.sanitizer.readable import GENERATOR, readable_name, readable_names

_SIDE_FRAMES = 16  # of a stack that only says where a thread or a block came from
_LONGEST_SIGNATURE = 120  # templates' fill a screen, and say less than the bare name
_VARIABLE = re.compile(r"(?<=^Location is global ')[^']+")


def shown_file(file: str) -> str:
    return source_key(file).removeprefix(f"{SOURCE_ROOT}/")


def readable_memory(memory: str) -> str:
    return _VARIABLE.sub(lambda found: _if_clearer(readable_name(found[0]), found[0]), memory)


def _if_clearer(name: str, symbol: str) -> str:
    return symbol if name == function_name(symbol) and len(symbol) <= _LONGEST_SIGNATURE else name


class Places:
    def __init__(self, ownership: Ownership) -> None:
        self.redact = partial(redact, secrets=secret_values())
        self.of = cache(self._place)
        self._ownership = ownership
        self._names: dict[str, str] = {}
        self._written = defaultdict[str, dict[int, WrittenLine]](dict)
        self._source = defaultdict[str, dict[int, str]](dict)
        self._locks = defaultdict[str, dict[int, str]](dict)

    def learn(self, reports: Iterable[Report], sources: Iterable[SourceLines]) -> None:
        self._names = readable_names(f.function for report in reports for f in report.frames)
        for source in sources:
            for file, lines in source.files.items():
                self._source[file].update(lines)
            for file, written in source.written.items():
                self._written[file].update(written)
            for file, locks in source.locks.items():
                self._locks[file].update(locks)

    def _place(self, frame: Frame) -> Place:
        shown = frame
        name = _if_clearer(self._names.get(frame.function) or frame.name, frame.function)
        if written := self._written[source_key(frame.file)].get(frame.line):
            shown = frame._replace(file=written.file, line=written.line)
            name = name.replace(GENERATOR, written.function or GENERATOR)
        return Place(
            function=self.redact(frame.function),
            file=self.redact(shown_file(shown.file)),
            line=shown.line,
            module=self.redact(frame.module),
            offset=frame.offset,
            origin=frame.origin,
            path=self.redact(self._ownership.repository_path(shown)),
            name=self.redact(name) if name != frame.function else "",
            generated=f"{self.redact(shown_file(frame.file))}:{frame.line}" if written else "",
        )

    def by_line(self, frames: Iterable[Frame]) -> tuple[Place, ...]:
        """One for each line of source, though a line is many instructions."""
        places: dict[tuple[str, str], Place] = {}
        for place in map(self.of, sorted(frames)):
            places.setdefault((place.function, place.where), place)
        return tuple(places.values())

    def trace(self, stack: Stack, python: PythonStack) -> StackTrace:
        telling = telling_frame(stack)
        excerpts = [
            Excerpt(frame=stack.frames.index(frame), lines=lines)
            for frame in shown_frames(stack)
            if (lines := self._excerpt(frame))
        ]
        index = stack.frames.index(telling) if telling else None
        needed = max([index or 0, *(excerpt.frame for excerpt in excerpts)]) + _SIDE_FRAMES
        frames = stack.frames if stack.role in ("access", "held") else stack.frames[:needed]
        return StackTrace(
            role=stack.role,
            title=self.redact(stack.title),
            frames=tuple(map(self.of, frames)),
            telling=index,
            restored=stack.restored,
            source=tuple(excerpts),
            python=python.frames,
            call=python.call,
            lock=self._lock(stack) if self._locks and stack.role == "access" else "",
        )

    def _lock(self, stack: Stack) -> str:
        held = (self._locks[source_key(one.file)].get(one.line) for one in written_frames(stack))
        return self.redact(next(filter(None, held), ""))

    def _excerpt(self, frame: Frame) -> dict[int, str]:
        shown = self._written[source_key(frame.file)].get(frame.line) or frame
        lines = self._source[source_key(shown.file)]
        around = range(shown.line - CONTEXT_LINES, shown.line + CONTEXT_LINES + 1)
        return {n: self.redact(lines[n]) for n in around if n in lines and shown.line in lines}
