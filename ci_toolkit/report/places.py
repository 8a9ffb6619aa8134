"""Turns frames into the places that a report shows: in the source that people wrote."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from ci_toolkit.conventions import SOURCE_ROOT
from ci_toolkit.events import WrittenLine
from ci_toolkit.findings.model import Place
from ci_toolkit.findings.owners import Ownership
from ci_toolkit.findings.source_lines import source_key
from ci_toolkit.sanitizer.model import Frame, Report
from ci_toolkit.sanitizer.names import function_name
from ci_toolkit.sanitizer.readable import GENERATOR, readable_name, readable_names

_LONGEST_SIGNATURE = 120  # templates' fill a screen, and say less than the bare name
_VARIABLE = re.compile(r"(?<=^Location is global ')[^']+")


def shown_file(file: str) -> str:
    return source_key(file).removeprefix(f"{SOURCE_ROOT}/")


def readable_memory(memory: str) -> str:
    return _VARIABLE.sub(lambda found: _if_clearer(readable_name(found[0]), found[0]), memory)


def _if_clearer(name: str, symbol: str) -> str:
    return symbol if name == function_name(symbol) and len(symbol) <= _LONGEST_SIGNATURE else name


class Places:
    def __init__(self, ownership: Ownership, redact: Callable[[str], str]) -> None:
        self._ownership, self._redact = ownership, redact
        self._names: dict[str, str] = {}
        self._written: dict[tuple[str, int], WrittenLine] = {}
        self._places: dict[Frame, Place] = {}

    def learn(
        self, reports: Iterable[Report], written: Iterable[Mapping[str, Mapping[int, WrittenLine]]]
    ) -> None:
        self._names = readable_names(f.function for report in reports for f in report.frames)
        for file, lines in (item for one in written for item in one.items()):
            self._written.update(((file, number), line) for number, line in lines.items())

    def as_written(self, frame: Frame) -> Frame:
        written = self._written.get((source_key(frame.file), frame.line))
        return frame._replace(file=written.file, line=written.line) if written else frame

    def of(self, frame: Frame) -> Place:
        if frame not in self._places:
            self._places[frame] = self._place(frame)
        return self._places[frame]

    def _place(self, frame: Frame) -> Place:
        shown = self.as_written(frame)
        name = _if_clearer(self._names.get(frame.function) or frame.name, frame.function)
        written = self._written.get((source_key(frame.file), frame.line))
        if written and written.function:
            name = name.replace(GENERATOR, written.function)
        place = Place(
            function=self._redact(frame.function),
            file=self._redact(shown_file(shown.file)),
            line=shown.line,
            module=self._redact(frame.module),
            offset=frame.offset,
            origin=frame.origin,
            path=self._redact(self._ownership.repository_path(shown)),
            name=self._redact(name) if name != frame.function else "",
        )
        generated = f"{self._redact(shown_file(frame.file))}:{frame.line}"
        return replace(place, generated=generated) if written else place
