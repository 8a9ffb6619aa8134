"""One face of a bug: the memory that a report is about, and the ways by which Python reached it."""

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from ci_toolkit.events import PythonStack, RacedPair
from ci_toolkit.findings.identity import label, own_frames, serves_any_caller, telling_frame
from ci_toolkit.sanitizer.frames import is_interpreter_source
from ci_toolkit.sanitizer.matching import rule_type
from ci_toolkit.sanitizer.model import THREAD_SANITIZER, Frame, Report, Stack
from ci_toolkit.sanitizer.names import INTERPRETER_UNIT, base_name, unit_name
from ci_toolkit.sanitizer.tokens import EVALUATOR

# The sorts of memory. The first two are followed by a name. The runtime knows nothing of what
# Python's allocator hands out, so the others go by who touched it.
GLOBAL, BLOCK = "global ", "block from "
OBJECT, MODULE_STATE, CONTAINER = "object", "module state", "container"

_ADDRESS = re.compile(r" at 0x([0-9a-f]+)")
_SIZE = re.compile(r" of size (\d+) at ")
_IN_MODULE = re.compile(r"\+0x([0-9a-f]+)\)")
_CONTAINER_FILES = ("listobject.c", "dictobject.c", "setobject.c", "bytearrayobject.c")
_NAMELESS = ("??", "<null>", "")


class Entry(NamedTuple):
    """Where an access came into native code. Empty if it stayed in the interpreter."""

    name: str = ""  # in Python if `is_call`, and else the function's own
    is_call: bool = False
    type: str = ""  # whose method it is


class Face(NamedTuple):
    memory: str
    entries: tuple[Entry, ...]
    spot: str = ""  # which bytes of a global or which blocks, in this build
    size: int = 0  # of a global
    types: tuple[str, ...] = ()  # of the objects that it may be part of

    @property
    def names(self) -> frozenset[str]:
        return frozenset(entry.name for entry in self.entries if entry.name)


def face_of(
    report: Report, python: Mapping[int, PythonStack], pair: RacedPair | None
) -> Face | None:
    """For a race. Exploring reports a crash only if it takes two threads, so that is one too."""
    is_race = report.tool == THREAD_SANITIZER and rule_type(report.kind) == "race"
    if not (is_race or (pair and report.is_crash)):
        return None
    stacks = report.accesses
    entries = tuple(_entry(stack, python_of(stack, python)) for stack in stacks)
    if not any(entry.name for entry in entries):
        return None
    name, module = report.variable or ("", "")
    if name not in _NAMELESS and unit_name(module) != INTERPRETER_UNIT:
        size = _SIZE.search(report.memory)
        return Face(GLOBAL + name, entries, _spot(report, module), int(size[1]) if size else 0)
    if any(not e.name and _is_in_container(one) for e, one in zip(entries, stacks, strict=True)):
        return Face(CONTAINER, entries)
    # The change freed an item that the call had borrowed. That item's destructor is not at fault.
    if pair and pair.changes_container and (calls := tuple(e for e in entries if e.is_call)):
        return Face(CONTAINER, calls)
    types = [*pair.shared] if pair else []
    if not pair or pair.sharing == "object":
        types += (entry.type for entry in entries if entry.type)
    # An object's buffer comes from whichever of its methods last resized it.
    allocation = next((one for one in report.stacks if one.role == "memory"), None)
    if allocation and (frames := _native_part(allocation)) and not types:
        path = " ".join(f"{label(frame)}:{frame.line}" for frame in frames)
        return Face(BLOCK + label(telling_frame(allocation)), entries, path)
    # If a race shows with no object in common, it is on none of the calls' own.
    if pair and pair.sharing == "nothing":
        return Face(MODULE_STATE, entries)
    return Face(OBJECT, entries, types=tuple(dict.fromkeys(types)))


def python_of(stack: Stack, python: Mapping[int, PythonStack]) -> PythonStack:
    """With the outermost call, since native code may have made the others for its own ends."""
    known = [python[token] for token in stack.tokens if token in python]
    return next((one for one in reversed(known) if one.call), known[0] if known else _NO_PYTHON)


_NO_PYTHON = PythonStack()


def _above_python(stack: Stack) -> list[Frame]:
    return list(takewhile(lambda frame: frame.function != EVALUATOR, own_frames(stack)))


def _native_part(stack: Stack) -> list[Frame]:
    frames = [
        frame
        for frame in _above_python(stack)
        if frame.origin == "code"
        and not serves_any_caller(frame)
        and not is_interpreter_source(frame.file)
    ]
    return [frame for frame in frames if frame.line] or frames


def _entry(stack: Stack, python: PythonStack) -> Entry:
    if python.call:
        return Entry(python.call, True, python.type)
    frames = _native_part(stack)
    return Entry(label(frames[-1])) if frames else Entry()


def _is_in_container(stack: Stack) -> bool:
    return any(base_name(frame.file) in _CONTAINER_FILES for frame in _above_python(stack))


def _spot(report: Report, module: str) -> str:
    start, offset = _ADDRESS.search(report.memory), _IN_MODULE.search(report.memory)
    access = _ADDRESS.search(report.accesses[0].title)
    inside = int(access[1], 16) - int(start[1], 16) if access and start else 0
    return f"{unit_name(module)}+{offset[1] if offset else ''}+{inside}"
