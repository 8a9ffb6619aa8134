"""Runs a test again, to find the spots at which it reaches new code, or to stop at those."""

import os
import zlib
from collections.abc import Callable
from itertools import dropwhile
from time import process_time
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

from ..calls import Calls
from ..channel import host
from ..explore_messages import Arrived, Operand, Passed, Replay
from .instructions import EMPTY, Action, layout_of, monitoring
from .project import Call, Project, defined_by, expected_to_raise
from .sanitizer import sanitizer
from .tracking import RETURNING, Position, Track, position_of, spot_at
from .transcript import Transcript
from .writing import Writer

_MOST_SPOTS = 300  # of one test
_MOST_SCOUTING_SECONDS = 2.0  # of CPU time in one test, for lines of Python
_MOST_OPERANDS, _MOST_RELATIVES = 16, 3


def _passed(position: Position) -> Passed:
    return {"spot": spot_at(position), "news": [], "entered": [], "locks": 0, "points": 0}


def _action_at(position: Position, frame: FrameType) -> Action | None:
    if position[1] == RETURNING:
        return None
    action = layout_of(frame.f_code).action(frame, position[1])
    is_whole = not any(one is EMPTY for one in action.operands)
    return action if is_whole and action.operands else None


class Replaying(Track):
    """The test always runs to its end, since it may have something to put back."""

    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project = project
        self.passed: dict[Position, Passed] = {}

    def _call_at(self, position: Position, frame: FrameType) -> Call | None:
        action = _action_at(position, frame)
        return action and self._project.call(expected_to_raise(action))


class Scout(Replaying):
    def __init__(self, order: Replay, project: Project) -> None:
        super().__init__(project)
        self._callees: set[str] = set()
        self._missing = order["wanted"] if order["purpose"] == "scout" else -1
        self._lines: list[int] = []

    def note_line(self, code: CodeType, line: int) -> object:
        self._lines.append(zlib.crc32(os.fsencode(code.co_filename), line))
        return monitoring.DISABLE

    def interrupt(self, position: Position) -> None:
        blocks = sanitizer.take_news() if self._missing > 0 else 0
        if (blocks or self._lines) and not self.has_enough:
            self.passed.setdefault(position, _passed(position))["news"] += self._lines
            self._lines, self._missing = [], self._missing - blocks
            self.has_enough = self._missing == 0 or len(self.passed) >= _MOST_SPOTS

    def begin(self, position: Position, frame: FrameType) -> None:
        self.has_enough |= self._missing < 0 and process_time() > _MOST_SCOUTING_SECONDS
        # A function's first direct call is news too, since it may read what other calls leave.
        call = self._missing < 0 and abs(position[2]) == 1 and self._call_at(position, frame)
        if call and call.callee and (way := call.callee + call.template[-1]) not in self._callees:
            self._callees.add(way)
            self._lines.append(zlib.crc32(os.fsencode(way)))


class Visitor(Replaying):
    def __init__(
        self,
        order: Replay,
        project: Project,
        calls: Calls,
        serve: Callable[[dict[str, Any]], None],
    ) -> None:
        super().__init__(project)
        self._purpose, self._calls = order["purpose"], calls
        self._serve, self._pid = serve, os.getpid()
        self._waiting = {position_of(spot): index for index, spot in enumerate(order["spots"])}
        self._transcript = Transcript(project) if self._purpose == "transcribe" else None
        self._kept: dict[str, Any] = {}
        self._known_operations = len(project.inventory.operations)

    def between(self, frame: FrameType, offset: int) -> None:
        if self._transcript:
            self._transcript.after(frame, offset)

    def begin(self, position: Position, frame: FrameType) -> None:
        if position in self._waiting and os.getpid() == self._pid:
            self._arrive(self._waiting.pop(position), self._call_at(position, frame), frame)
            self.passed[position] = _passed(position)
            self._calls.forget_reached()
            sanitizer.take_point_counts()
        if self._transcript and (action := _action_at(position, frame)):
            self._transcript.before(self._project.call(action), frame, position[1])

    def end(self, position: Position) -> None:
        if passed := self.passed.get(position):
            passed["locks"], passed["points"] = sanitizer.take_point_counts()
            passed["entered"] = self._calls.newly_reached()
            self.has_enough = not self._waiting

    def _operand(self, name: str, thing: object) -> Operand:
        operand: Operand = {**self._project.thing(thing), "name": name}  # type: ignore[typeddict-item]
        if self._transcript:
            source = self._transcript.write(thing)
        elif self._purpose == "describe":
            source = Writer(copies_files=False).written(thing)
        else:
            source = None
            # Keeping any of these alive could change the test's way.
            if operand["sort"] != "project" and not defined_by(type(thing), "__release_buffer__"):
                operand["kept"] = f"kept_{len(self._kept)}"
                self._kept[operand["kept"]] = thing
        if source:
            operand["source"] = source
        return operand

    def _is_in_callback(self, frame: FrameType) -> bool:
        """Below the test, project code is only that which pytest itself uses."""
        frames = reversed([one for one, _ in walk_stack(frame)])
        from_test = dropwhile(lambda one: not self._project.runs_test_code(one), frames)
        return any(map(self._project.runs_own_code, from_test))

    def _arrive(self, index: int, call: Call | None, frame: FrameType) -> None:
        if not call or len(call.operands) > _MOST_OPERANDS:
            call = Call("", [], "", "a destructor" if call is None else call.label)
        things = [*call.operands, *self._project.relatives(call.operands, frame)[:_MOST_RELATIVES]]
        # One object has one name, wherever it stands.
        names = [f"live_{list(map(id, things)).index(id(one))}" for one in things]
        operands = list(map(self._operand, names, things))
        sources = [one["source"] for one in operands if "source" in one]
        code, operations = frame.f_code, list(self._project.inventory.operations.values())
        arrived: Arrived = {
            "event": "arrived",
            "spot": index,
            "place": {
                "function": code.co_name,
                "file": code.co_filename,
                "line": frame.f_lineno or 0,
            },
            "template": call.template,
            "callee": call.callee,
            "label": call.label,
            "is_nested": self._is_in_callback(frame),
            "operands": operands[: len(call.operands)],
            "relatives": operands[len(call.operands) :],
            "operations": operations[self._known_operations :],
            "histories": self._transcript.histories(sources) if self._transcript else [],
        }
        self._known_operations = len(operations)
        host.send(arrived)
        if self._purpose == "visit":
            self._serve({**self._kept, **dict(zip(names, things, strict=True))})
