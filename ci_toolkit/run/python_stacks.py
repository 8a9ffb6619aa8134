"""Reads the Python stacks behind a report's tokens. python_stacks.c has the format."""

import contextlib
import os
import re
import struct
from collections.abc import Iterable
from pathlib import Path

from ci_toolkit.environment.child_hook import stacks_prefix
from ci_toolkit.events import PythonFrame, PythonStack
from ci_toolkit.run.model import AGENT_PACKAGE
from ci_toolkit.sanitizer.model import Report

_OFFSET_BITS, _PID_BITS = 28, 16
_HEADER = struct.Struct("QII")
_MOST_WORDS = 4096
_MACHINERY = re.compile(
    rf"/(?:_pytest|pluggy|pytest_run_parallel|{AGENT_PACKAGE})/|/_ci_toolkit_child\.py$"
)
# What every thread starts with, the agent's first one included.
_START = re.compile(r"/threading\.py$|^<string>$")


class PythonStacks:
    def __init__(self, journal: Path) -> None:
        self.prefix = stacks_prefix(str(journal))

    def _path(self, pid: int) -> str:
        return f"{self.prefix}{pid:08}"

    def of(self, reports: Iterable[Report]) -> dict[int, PythonStack]:
        """By token. One that a fork inherited from its parent is left out."""
        stacks = {}
        for report in reports:
            pid = report.pid or 0
            for token in (token for stack in report.stacks for token in stack.tokens):
                is_own = ((token >> _OFFSET_BITS) - pid) % (1 << _PID_BITS) == 0
                if is_own and token not in stacks:
                    # A test may have removed the file, or a crash may have damaged it.
                    with contextlib.suppress(OSError, ValueError, struct.error):
                        stacks[token] = self._read(pid, token % (1 << _OFFSET_BITS) // 16 * 16)
        return stacks

    def _read(self, pid: int, offset: int) -> PythonStack:
        with open(self._path(pid), "rb", buffering=0) as file:
            called, innermost, callers = _offsets(file.fileno(), offset)
            offsets = [innermost, *(_offsets(file.fileno(), callers) if callers else ())]
            frames = _folded([_frame(_record(file.fileno(), one)) for one in offsets if one])
            if not called:
                return PythonStack(frames=frames)
            call = _frame(_record(file.fileno(), called))
        return PythonStack(frames=frames, call=call.function, type=call.file)

    def remove(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            os.remove(self._path(pid))


def _record(file: int, offset: int) -> bytes:
    _, _, words = _HEADER.unpack(os.pread(file, _HEADER.size, offset))
    return os.pread(file, 4 * min(words, _MOST_WORDS), offset + _HEADER.size)


def _offsets(file: int, offset: int) -> list[int]:
    return [word for (word,) in struct.iter_unpack("I", _record(file, offset))]


def _frame(record: bytes) -> PythonFrame:
    function, _, file = record[4:].decode("utf-32", "replace").partition("\0")
    return PythonFrame(function=function, file=file, line=struct.unpack_from("I", record)[0])


def _folded(frames: list[PythonFrame]) -> tuple[PythonFrame, ...]:
    kept = [frame for frame in frames if not _MACHINERY.search(frame.file)]
    # The innermost stays: a thread's target may be the native function itself.
    while len(kept) > 1 and _START.search(kept[-1].file):
        kept.pop()
    return tuple(kept)
