"""Runs one test in two threads, each with its own objects.

They take turns, in an order that the sanitizer knows of. Only at the chosen spots does it not: the
first thread makes its call there, and then the second makes the same.
"""

import contextlib
import os
import random
from _thread import start_new_thread
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FrameType, MethodType
from typing import Any

from ..explore_messages import Called, Spot
from ..runtime import native
from .forks import Inside
from .instructions import EMPTY, layout_of
from .project import Project, is_a, is_value
from .tracking import RETURNING, Position, Track, Tracker, position_of

_FIRST, _SECOND = 0, 1


def _operands(frame: FrameType, offset: int) -> list[Any]:
    """Those that could change."""
    found = [] if offset == RETURNING else layout_of(frame.f_code).action(frame, offset).operands
    found += [one.__self__ for one in found if is_a(one, (MethodType, BuiltinFunctionType))]
    return [one for one in found if one is not EMPTY and not is_value(one)]


class _Side(Track):
    def __init__(self, twins: "Twins", side: int) -> None:
        super().__init__()
        self._twins, self._side = twins, side
        self._racing: Position | None = None
        self.begin_body()

    def begin(self, position: Position, frame: FrameType) -> None:
        if position in self._twins.spots and not self._racing:
            self._racing = position
            self._twins.arrive(self._side, position, frame)

    def end(self, position: Position) -> None:
        if position == self._racing:
            self._racing = None
            self._twins.depart(self._side, position)


class Twins:
    def __init__(
        self, spots: Sequence[Spot], project: Project, inside: Inside, finish: Callable[[], None]
    ) -> None:
        self.spots = {position_of(one): at for at, one in enumerate(spots) if one["visit"] > 0}
        self._project, self._inside, self._finish = project, inside, finish
        self._turn = native.new_counter()
        self._random = [random.getstate()] * 2
        self._awaited: Position | None = None
        self._operands: list[list[Any]] = [[], []]
        self._called: Called = {}

    def run(self, bodies: Sequence[Callable[[], object]]) -> None:
        tracker = Tracker(
            self._project, thorough=True
        )  # so that neither changes the other's bytecode

        def play(side: int) -> None:
            if side == _SECOND:
                native.guard_thread()
                native.pass_turn(self._turn, -1, _SECOND, True)
                random.setstate(self._random[side])
            tracker.follow(track := _Side(self, side))
            with contextlib.suppress(BaseException):
                bodies[side]()
            track.finish()
            self._finish()

        start_new_thread(play, (_SECOND,))
        play(_FIRST)

    def arrive(self, side: int, position: Position, frame: FrameType) -> None:
        if side == _SECOND and position != self._awaited:
            self._finish()  # it has gone another way
        self._operands[side] = _operands(frame, position[1])
        if side == _SECOND:
            first = {id(one) for one in self._operands[_FIRST]}
            shared = [self._project.thing(one) for one in self._operands[side] if id(one) in first]
            self._called = {"shared": shared}
            self._operands = [[], []]  # native code may go by an object's count of references
        self._awaited = position
        # Both draw the same numbers from the one generator that they share.
        self._random[side] = random.getstate()
        native.pass_turn(self._turn, 1 - side, side, True)
        if side == _FIRST:
            random.setstate(self._random[side])

    def depart(self, side: int, position: Position) -> None:
        if side == _FIRST:
            native.pass_turn(self._turn, _SECOND, _FIRST, False)
            return
        log_end = os.lseek(self._inside.log, 0, os.SEEK_END)
        self._inside.tell({**self._called, "line": self.spots[position], "log_end": log_end})
        if self.spots[position] == max(self.spots.values()):
            self._finish()
        native.pass_turn(self._turn, _FIRST, _SECOND, True)
        random.setstate(self._random[side])
