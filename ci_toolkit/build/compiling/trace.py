"""What one build did, as `compiler_shim.sh` and `watch_files.c` wrote it down."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ci_toolkit.build.compiling.shims import TRACE_VARIABLE

_HEADERS = "headers"
_TOUCHED, _TOUCHED_AGAIN = "touched", "touched-again"
_SHIMS_VARIABLE = "CI_TOOLKIT_SHIMS"
_RECORD = re.compile(r"([\d.]*)([a-z])([^\0]*)\0")
_ON_A_FILE = "rplwa"
# A word of a make rule, in which a backslash keeps a space or a `#`.
_RULE_WORD = re.compile(r"(?:\\[ #]|\S)+")
# Lines of lld's map: address, load address, size, alignment, and then what lies there.
_MAP_TEXT = re.compile(r"^ *(\w+) +\w+ +(\w+) +\d+ \.text$", re.MULTILINE)
_MAP_INPUT = re.compile(r"^ *\w+ +\w+ +(\w+) +\d+ {9}(\S.*):\((\.[^()\n]*)\)$", re.MULTILINE)
# Where clang and gcc put the start of the runtime, which every instrumented object has.
_SANITIZER_START = re.compile(r"\.init_array\.0*(?:0|1|99)")


class Record(NamedTuple):
    """`watch_files.c` says what each part means."""

    run: str
    letter: str
    text: str


@dataclass(frozen=True)
class Call:
    failed: bool
    action: str  # compile, preprocess, library or link
    output: Path
    inputs: tuple[Path, ...]  # every word that is no option


@dataclass(frozen=True)
class Link:
    """One shared library, as the linker made it."""

    text: tuple[int, int]  # the address and size of its code, which survive renaming it
    with_code: frozenset[str]  # objects, as `a.o` or `libb.a(c.o)`
    instrumented: frozenset[str]


def _call(status: str, action: str, cwd: str, *words: str) -> Call:
    output, *paths = (Path(os.path.normpath(os.path.join(cwd, word))) for word in words)
    inputs = tuple(path for path in paths if path not in (output, Path(cwd)))
    return Call(status != "0", action, output, inputs)


def _link(text: str) -> Link | None:
    if not (code := _MAP_TEXT.search(text)):
        return None
    parts = _MAP_INPUT.findall(text)
    return Link(
        (int(code[1], 16), int(code[2], 16)),
        frozenset(at for size, at, name in parts if name[:5] == ".text" and size != "0"),
        frozenset(at for _, at, name in parts if _SANITIZER_START.fullmatch(name)),
    )


class Trace:
    """Each part is read once, so ask only when the build has ended."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.touched = folder / _TOUCHED

    def variables(self) -> dict[str, str]:
        self.folder.mkdir(exist_ok=True)
        return {
            TRACE_VARIABLE: str(self.folder),
            # Heeded by any clang, also one that is called past the shim.
            "CC_PRINT_HEADERS": "1",
            "CC_PRINT_HEADERS_FILE": str(self.folder / _HEADERS),
        }

    def watched_by(self, watcher: Path, *, again: bool = False) -> tuple[str, ...]:
        """What to put in front of a command. It runs `again` if the build has run it before."""
        return str(watcher), str(self.folder / (_TOUCHED_AGAIN if again else _TOUCHED))

    @staticmethod
    def numbering_runs(shims: Path) -> dict[str, str]:
        """With these variables, the records tell which run of a shim they belong to."""
        return {_SHIMS_VARIABLE: f"{shims}/"}

    def records(self, *, again: bool) -> list[Record]:
        """In their order. Unlike the other parts, they are read each time."""
        texts = self._texts(_TOUCHED_AGAIN if again else _TOUCHED)
        return [Record(*parts) for text in texts for parts in _RECORD.findall(text)]

    def _texts(self, pattern: str) -> Iterator[str]:
        """The oldest first."""
        files = sorted(self.folder.glob(pattern), key=lambda file: file.stat().st_mtime_ns)
        return (os.fsdecode(file.read_bytes()) for file in files)

    @cached_property
    def calls(self) -> list[Call]:
        lines = (line for text in self._texts("calls.*") for line in text.split("\n"))
        return [_call(*line.split("\t")) for line in lines if line.count("\t") > 3]

    @cached_property
    def links(self) -> list[Link]:
        return list(filter(None, map(_link, self._texts("map.*"))))

    def unanswered_modules(self) -> list[str]:
        """Those that pkg-config looked for and found nowhere."""
        on_files = (text for letter, text in self._records if letter in _ON_A_FILE)
        files = [Path(path) for path in on_files if path.endswith(".pc")]
        sought = {file.stem for file in files if not file.stem.endswith("-uninstalled")}
        return sorted(sought - {file.stem for file in files if file.exists()})

    @cached_property
    def _records(self) -> set[tuple[str, str]]:
        every = self.records(again=False) + self.records(again=True)
        return {(one.letter, one.text) for one in every}

    @property
    def was_watched(self) -> bool:
        return ("u", "") not in self._records

    def files_touched(self) -> set[tuple[str, str]]:
        """Full paths, each after the letter that `watch_files.c` has for what was done to it.

        The compiler's own lists add the headers that ccache did not open, since it knew them.
        """
        names = {str(path) for call in self.calls for path in call.inputs}
        for text in self._texts(_HEADERS):
            names.update(re.sub(r"\\(.)", r"\1", line) for line in set(text.split("\n")))
        for word in {word for text in self._texts("rules.*") for word in _RULE_WORD.findall(text)}:
            names.add(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$"))
        for link in self.links:
            names.update(re.sub(r"\([^()]*\)$", "", name) for name in link.with_code)
        records = self._records | {("r", name) for name in names}
        return {(how, path) for how, path in records if how in _ON_A_FILE and os.path.isabs(path)}
