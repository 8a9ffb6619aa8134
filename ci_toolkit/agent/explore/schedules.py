"""Runs two calls by a schedule: the first stops at a point, the second runs, the first goes on."""

import os
import random
import sys
import traceback
from _thread import allocate_lock, get_ident, get_native_id, start_new_thread
from collections.abc import Callable
from time import process_time, sleep
from types import CodeType, FrameType, GeneratorType
from typing import Any

from .. import procfs
from ..explore_messages import Called, Place, Spot
from ..runtime import native
from .footprints import TOOL
from .instructions import key_of, monitoring
from .looks import look_of
from .sanitizer import sanitizer
from .trials import Bench, compiled

_POLL_SECONDS = 0.0001
_BLOCKED_POLLS, _ASLEEP_POLLS = 3, 150
_SPINNING_SECONDS = 1.0  # of CPU time
_MOST_ITEMS = 1000


class _Side:
    """Other threads look at its lists by their length alone, which orders nothing."""

    def __init__(self, line: str, stop: Spot | None) -> None:
        self.code, self.stop = compiled(line), stop
        self.ident = self.native_id = self.visits = self.last_point = 0
        self.began: list[bool] = []
        self.rests: list[bool] = []  # it has ended, or has stopped and waits
        self.result: Any = None
        self.error: BaseException | None = None


class _Schedule:
    def __init__(self, bench: Bench) -> None:
        self._bench, trial = bench, bench.trial
        stops: list[Spot | None] = [*trial["stops"], None, None]
        self.sides = [_Side(trial["threads"][side][0], stops[side]) for side in (0, 1)]
        self._go, self._done = native.new_counter(), allocate_lock()
        self._is_released = False
        self._codes = {one["code"] for one in trial["stops"] if one["code"]}
        if self._codes:
            events = monitoring.events
            monitoring.use_tool_id(TOOL, "ci-toolkit schedule")
            monitoring.register_callback(TOOL, events.PY_START, self._start)
            monitoring.register_callback(TOOL, events.INSTRUCTION, self._step)
            monitoring.set_events(TOOL, events.PY_START)

    def _start(self, code: CodeType, offset: int) -> object:
        if key_of(code) in self._codes:
            monitoring.set_local_events(TOOL, code, monitoring.events.INSTRUCTION)
        return monitoring.DISABLE

    def _step(self, code: CodeType, offset: int) -> object:
        if not any(one.stop and one.stop["offset"] == offset for one in self.sides):
            return monitoring.DISABLE
        for side in self.sides:
            if side.ident == get_ident() and self._is_its_stop(side, key_of(code), offset):
                self._tell_of_stop(side, self._python_places(sys._getframe(1)))
                self._stop(side)
        return None

    def _listener(self, side: _Side) -> Callable[[int, int, int], bool]:
        hide = sanitizer.hide_thread

        def at_point(sort: int, memory: int, address: int) -> bool:
            if is_alone := not self._is_released:
                hide(True)
            side.last_point = address
            if is_its_stop := self._is_its_stop(side, "", address):
                self._tell_of_stop(side, _native_places(address))
                self._release_second()
            if is_alone:
                hide(False)
            if is_its_stop:
                self._stop(side)
            return True

        return at_point

    @staticmethod
    def _is_its_stop(side: _Side, code: str, offset: int) -> bool:
        if not side.stop or (side.stop["code"], side.stop["offset"]) != (code, offset):
            return False
        side.visits += 1
        return side.visits == side.stop["visit"]

    def _python_places(self, frame: FrameType | None) -> list[Place]:
        frames = traceback.walk_stack(frame) if frame else ()
        return [
            {"function": one.f_code.co_name, "file": one.f_code.co_filename, "line": line or 0}
            for one, line in frames
            if self._bench.project.runs_own_code(one)
        ]

    def _tell_of_stop(self, side: _Side, places: list[Place]) -> None:
        self._bench.inside.tell({"line": self.sides.index(side), "stopped_at": places})

    def _stop(self, side: _Side) -> None:
        first, second = self.sides
        other, tell = second if side is first else first, self._bench.inside.tell
        if side is first:
            self._release_second()
        else:
            second.rests.append(True)
        if not self._wait_for(other):
            # Asking stops the world, which a thread that waits for a native mutex never joins.
            frame = sys._current_frames().get(other.ident) if self._codes else None
            places = _native_places(other.last_point) + self._python_places(frame)
            tell({"line": self.sides.index(other), "waits_at": places})

    def _release_second(self) -> None:
        if not self._is_released:
            self._is_released = True
            native.meet(self._go, 2)

    @staticmethod
    def _wait_for(other: _Side) -> bool:
        """False if it cannot go on, as when it needs a lock that this thread holds."""
        blocked, asleep, began = 0, 0, process_time()
        while not other.rests:
            sleep(_POLL_SECONDS)
            if not other.began or procfs.is_running("self", other.native_id):
                blocked = 0
            elif procfs.is_waiting(other.native_id):
                blocked += 1
            else:
                asleep += procfs.is_sleeping(other.native_id)
            is_spinning = process_time() - began > _SPINNING_SECONDS
            if blocked >= _BLOCKED_POLLS or asleep >= _ASLEEP_POLLS or is_spinning:
                return bool(other.rests)
        return True

    def _play(self, side: _Side, names: dict[str, Any]) -> None:
        side.ident, side.native_id = get_ident(), get_native_id()
        side.began.append(True)
        sanitizer.listen_at_points(self._listener(side))
        try:
            side.result = sys.call_tracing(eval, (side.code, names))
        except BaseException as error:
            side.error = error
        sanitizer.listen_at_points(None)
        side.rests.append(True)

    def _play_second(self, names: dict[str, Any]) -> None:
        native.guard_thread()
        _shift_addresses()
        native.meet(self._go, 2)
        self._play(self.sides[1], names)
        self._done.release()

    def run(self) -> None:
        first, second = self.sides
        self._done.acquire()
        start_new_thread(self._play_second, (dict(self._bench.names),))
        _shift_addresses()
        if first.stop and first.stop["visit"] == 0:
            self._release_second()
            self._wait_for(second)
        self._play(first, dict(self._bench.names))
        self._release_second()
        self._done.acquire()


def _native_places(address: int) -> list[Place]:
    rows = (sanitizer.frames_at(address) or "").split("\0")[:-1] if address else []
    fields = (row.rsplit("\t", 2) for row in rows)
    return [{"function": name, "file": file, "line": int(line)} for name, file, line in fields]


_ballast: list[object] = []


def _shift_addresses() -> None:
    """So that a result which depends on addresses differs from one run to the next."""
    for _ in range(os.urandom(1)[0] % 7):
        _ballast.extend((type("Ballast", (), {})(), object(), [], {}, lambda: None))


def _told(bench: Bench, number: int, result: Any, error: BaseException | None) -> Called:
    try:
        if error is None and type(result) is GeneratorType:
            result = list(zip(range(_MOST_ITEMS), result, strict=False))
    except Exception as raised:
        error = raised
    if error is not None:
        return {"line": number, "error": type(error).__name__, "gave": look_of(str(error))}
    return {"line": number, "gave": look_of(result, bench.subjects)}


def schedule(bench: Bench) -> None:
    # Whatever is left to chance must show as that, when one order is run twice.
    sanitizer.make_steady(os.urandom, False)
    random.seed()
    played = _Schedule(bench)
    played.run()
    tell, (first, second) = bench.inside.tell, played.sides
    for number, side in enumerate(played.sides):
        tell(_told(bench, number, side.result, side.error))
    bench.names.update(first_result=first.result, second_result=second.result)
    for number, line in enumerate(bench.trial["threads"][2], start=2):
        try:
            tell(_told(bench, number, eval(compiled(line), bench.names), None))
        except BaseException as error:
            tell(_told(bench, number, None, error))
