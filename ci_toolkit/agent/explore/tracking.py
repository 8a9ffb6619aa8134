"""Follows a thread through a test's own code, one operation after another.

An operation is an instruction that may run other code: a call, an operator, a step of a loop. It
lasts until its frame's next one, so it includes the destructors of what the test drops meanwhile.
"""

import sys
from collections.abc import Callable
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from ..explore_messages import Spot
from .instructions import OPERATIONS, key_of, monitoring
from .project import Project

Position = tuple[str, int, int]  # a `Spot`, quick to compare
RETURNING = -1  # the offset of what follows a test's last instruction

_EVENTS = monitoring.events
_IN_TEST_CODE = _EVENTS.INSTRUCTION | _EVENTS.PY_RETURN | _EVENTS.PY_YIELD | _EVENTS.PY_RESUME
_TOOL = 4  # one that Python has given no purpose


def position_of(spot: Spot) -> Position:
    return spot["code"], spot["offset"], spot["visit"]


def spot_at(position: Position) -> Spot:
    return {"code": position[0], "offset": position[1], "visit": position[2]}


class Track:
    """One thread's way. Subclasses are told of it."""

    def __init__(self) -> None:
        self.open: list[Position | None] = [None]  # the operation that each frame is in
        self._visits: dict[tuple[str, int], int] = {}
        self.stride = -1
        self.has_enough = False  # the rest of the test then runs at full speed

    def begin_body(self) -> None:
        """Counting starts again, since not every way to run the body sets up the same."""
        self._close()
        self._visits, self.stride = {}, 1

    def begin(self, position: Position, frame: FrameType) -> None:
        """The operation is about to run."""

    def interrupt(self, position: Position) -> None:
        """Its own work is over for now: it ends, or calls more of the test's code."""

    def end(self, position: Position) -> None:
        """Also if it raised."""

    def between(self, frame: FrameType, offset: int) -> None:
        """Before every instruction, for a tracker that is `thorough`."""

    def _close(self) -> None:
        if position := self.open[-1]:
            self.open[-1] = None
            self.interrupt(position)
            self.end(position)

    def step(self, code: str, offset: int, frame: FrameType) -> None:
        self._close()
        visit = self._visits[code, offset] = self._visits.get((code, offset), 0) + self.stride
        self.open[-1] = position = code, offset, visit
        self.begin(position, frame)

    def enter(self) -> None:
        try:
            if len(self.open) == 1:
                self._close()
            elif position := self.open[-1]:
                self.interrupt(position)
        finally:
            self.open.append(None)

    def leave(self, code: str, frame: FrameType) -> None:
        if len(self.open) == 1:
            return
        try:
            self._close()
        finally:
            self.open.pop()
        if len(self.open) == 1:
            self.step(code, RETURNING, frame)

    def finish(self) -> None:
        self._close()


class Tracker:
    """A process has one, for as long as it lives."""

    def __init__(
        self, project: Project, *, thorough: bool = False, on_line: Callable[..., Any] | None = None
    ) -> None:
        """`on_line` is told of the lines of the project's Python code."""
        self._project, self._thorough, self._wants_lines = project, thorough, bool(on_line)
        self.tracks: dict[int, Track] = {}  # by thread
        self._codes: dict[int, tuple[str, CodeType]] = {}  # the test's, by address
        monitoring.use_tool_id(_TOOL, "ci-toolkit")
        for event, callback in (
            (_EVENTS.PY_START, self._start),
            (_EVENTS.PY_RESUME, self._resume),
            (_EVENTS.PY_THROW, self._resume),
            (_EVENTS.PY_RETURN, self._leave),
            (_EVENTS.PY_YIELD, self._leave),
            (_EVENTS.PY_UNWIND, self._leave),
            (_EVENTS.INSTRUCTION, self._instruction),
            (_EVENTS.LINE, on_line),
        ):
            monitoring.register_callback(_TOOL, event, callback)
        monitoring.set_events(_TOOL, _EVENTS.PY_START | _EVENTS.PY_THROW | _EVENTS.PY_UNWIND)

    def follow(self, track: Track) -> None:
        self.tracks[get_ident()] = track

    def _start(self, code: CodeType, offset: int) -> object:
        if id(code) not in self._codes:
            frame = sys._getframe(1)
            if not self._project.runs_test_code(frame):
                if self._wants_lines and self._project.runs_own_code(frame):
                    monitoring.set_local_events(_TOOL, code, _EVENTS.LINE)
                return monitoring.DISABLE
            self._codes[id(code)] = key_of(code), code
            monitoring.set_local_events(_TOOL, code, _IN_TEST_CODE)
        self._resume(code)
        return None

    def _resume(self, code: CodeType, *_: object) -> None:
        if id(code) in self._codes and (track := self.tracks.get(get_ident())):
            track.enter()

    def _leave(self, code: CodeType, *_: object) -> None:
        if id(code) in self._codes and (track := self.tracks.get(get_ident())):
            track.leave(self._codes[id(code)][0], sys._getframe(1))

    def _instruction(self, code: CodeType, offset: int) -> object:
        is_operation = code.co_code[offset] in OPERATIONS
        if not (is_operation or self._thorough):
            return monitoring.DISABLE
        if track := self.tracks.get(get_ident()):
            if track.has_enough:
                return monitoring.DISABLE
            if self._thorough:
                track.between(sys._getframe(1), offset)
            if is_operation:
                track.step(self._codes[id(code)][0], offset, sys._getframe(1))
        return None
