"""Records what a call reads and writes, to find the points at which another call could matter.

Two calls can affect each other only through memory that both touch and one of them writes. So the
first is worth stopping only just before such an access.
"""

import collections
import contextlib
import dis
import gc
import importlib
import random
import re
import sys
from _thread import LockType, RLock
from collections.abc import Iterable
from threading import get_ident, local
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

from ..explore_messages import Called, Point
from .instructions import EMPTY, OPERATIONS, Action, key_of, layout_of, monitoring, slots
from .looks import look_of
from .project import CONTAINERS, is_a, is_value
from .sanitizer import sanitizer
from .tracking import Position, spot_at
from .trials import Bench, compiled

TOOL = 3  # one that Python has given no purpose
_LOCK, _ACCESS, _PAUSE = range(3)  # as stop_points.c numbers them
_DETACHING = 1  # the memory of a pause that frees nothing
_MOST_PASSES = 20  # through one instruction, after which a loop is taken to touch nothing new
_MOST_STEPS = 150_000  # of the first call of a trial, and of all others together
_MOST_VISITS, _MOST_REACHABLE = 2, 50_000
_GLOBALS = {dis.opmap[f"{how}_GLOBAL"]: how for how in ("LOAD", "STORE", "DELETE")}
_CELLS = {dis.opmap[f"{how}_DEREF"]: how for how in ("LOAD", "STORE", "DELETE")}
_WATCHED = OPERATIONS | _GLOBALS.keys() | _CELLS.keys()
_MUTABLE = (*CONTAINERS, collections.deque)
_LOCKS = (LockType, RLock)
_NATIVE_CALLEES = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)
_HARMLESS = (re.Pattern, re.Match, random.Random)
_READERS = re.compile(
    r"(get|keys|items|values|copy|index|count|is\w+|__(getitem|contains|len|iter|getattribute)__)$"
)
_WRITERS = re.compile(r"next|heap\w+|insort\w*")  # functions that change their first argument
_MOCKS = ("unittest.mock", "mock.mock")
_UNWATCHED = (__file__.rpartition("/")[0], contextlib.__file__)

Key = tuple[int, str]  # an object's address, and the name of an attribute


class _Access(NamedTuple):
    key: Key
    writes: bool
    position: Position | None  # in the project's code
    memory: str = ""
    number: int = 0  # in its footprint
    is_tests: bool = False  # the test's own code made it


class _Footprint:
    def __init__(self) -> None:
        self.accesses: list[_Access] = []
        self.locks: set[Key] = set()  # that the project's own code takes
        self.pauses: list[Position] = []
        self.calls_back = False

    def updates(self) -> list[_Access]:
        """Its writes to what it had read first, which was most likely there before the call."""
        first = {one.key: one for one in reversed(self.accesses)}
        written = (one for one in self.accesses if one.writes and not first[one.key].writes)
        return [one._replace(position=None) for one in written]

    def points_against(
        self, other: "_Footprint", own: set[int], recorder: "_Recorder"
    ) -> list[Point]:
        touched = {one.key for one in other.accesses}
        written = {one.key for one in other.accesses if one.writes}
        clashes = [one for one in self.accesses if one.key in (touched if one.writes else written)]
        # To stop before the first is to let the other call go first.
        stops = {one.position: one for one in reversed(clashes) if one.position}
        stops.pop(clashes[0].position if clashes else None, None)  # type: ignore[arg-type]
        for position in self.pauses if self.locks & other.locks else ():
            stops[position] = _Access(min(self.locks), True, position, "")
        points: list[Point] = []
        visits = collections.Counter[tuple[str, int]]()
        for position, access in sorted(stops.items(), key=lambda item: item[0][2]):
            visits[position[:2]] += 1
            if visits[position[:2]] <= _MOST_VISITS:
                is_global = bool(position[0]) and access.key[0] not in own
                spot = spot_at(position)
                points.append(
                    {"spot": spot, "memory": recorder.name_of(access, self), "is_global": is_global}
                )
        return points


class _Recorder:
    def __init__(self, bench: Bench, *, follows_python: bool) -> None:
        self._project, self._thread = bench.project, get_ident()
        self._footprint: _Footprint | None = None
        self._kept: dict[int, object] = {}  # so that no address serves two objects
        self._own_codes: dict[int, str] = {}  # with an empty key for other people's
        self._tests_codes: set[int] = set()
        self._is_in_test = False
        self._visits: dict[tuple[str, int], int] = {}
        self._position: Position | None = None
        self._held = set() if follows_python else _reachable(bench.subjects)
        self.steps = 0
        if follows_python:
            self._pass_over_imports()
            monitoring.use_tool_id(TOOL, "ci-toolkit footprints")
            monitoring.register_callback(TOOL, monitoring.events.INSTRUCTION, self._step)
            monitoring.register_callback(TOOL, monitoring.events.PY_START, self._start)
            monitoring.set_events(TOOL, monitoring.events.INSTRUCTION | monitoring.events.PY_START)

    def _pass_over_imports(self) -> None:
        """Python runs each under a lock, once."""
        machinery = vars(importlib)["_bootstrap"]
        load = machinery._find_and_load

        def load_unseen(*arguments: Any) -> Any:
            footprint, self._footprint = self._footprint, None
            try:
                return load(*arguments)
            finally:
                self._footprint = footprint

        machinery._find_and_load = load_unseen

    def record(self, line: str, names: dict[str, Any]) -> _Footprint:
        code, footprint = compiled(line), _Footprint()
        self._visits, self._position = {}, None
        sanitizer.listen_at_points(self._native_point)
        self._footprint = footprint
        with contextlib.suppress(BaseException):
            self._kept[id(footprint)] = sys.call_tracing(eval, (code, names))
        self._footprint = None
        sanitizer.listen_at_points(None)
        return footprint

    def _visit(self, code: str, offset: int) -> Position:
        visit = self._visits[code, offset] = self._visits.get((code, offset), 0) + 1
        return code, offset, visit

    def _native_point(self, sort: int, memory: int, address: int) -> bool:
        if footprint := self._footprint:
            position = self._visit("", address)
            if sort == _PAUSE:
                # Freeing may wait only if a caller supplied the object, with a finalizer.
                footprint.pauses += [position] * (memory == _DETACHING or memory in self._held)
            else:
                footprint.accesses.append(_Access((memory, ""), True, position, ""))
            if sort == _LOCK:
                footprint.locks.add((memory, ""))
        return True

    def _start(self, code: CodeType, offset: int) -> object:
        frame = sys._getframe(1)
        if not (self._project.runs_test_code(frame) or frame.f_globals.get("__name__") in _MOCKS):
            return monitoring.DISABLE
        self._tests_codes.add(id(code))
        if self._footprint:
            self._footprint.calls_back = True
        return None

    def _step(self, code: CodeType, offset: int) -> object:
        opcode = code.co_code[offset]
        if opcode not in _WATCHED or code.co_filename.startswith(_UNWATCHED):
            return monitoring.DISABLE
        if not self._footprint or get_ident() != self._thread:
            return None
        self.steps += 1
        if self.steps > _MOST_STEPS:
            return monitoring.DISABLE
        if (key := self._own_codes.get(id(code))) is None:
            is_own = self._project.runs_own_code(sys._getframe(1))
            key = self._own_codes[id(code)] = key_of(code) if is_own else ""
            self._kept[id(code)] = code
        self._is_in_test = id(code) in self._tests_codes
        position = self._visit(key or str(id(code)), offset)
        if key:
            self._position = position
        if position[2] > _MOST_PASSES:
            return None
        frame, layout = sys._getframe(1), layout_of(code)
        if how := _GLOBALS.get(opcode):
            name = code.co_names[layout.argument(offset) >> (how == "LOAD")]
            self._touch(frame.f_globals, name, how != "LOAD", name)
        elif how := _CELLS.get(opcode):
            (cell,) = slots(frame, layout.argument(offset), layout.argument(offset) + 1)
            self._touch(cell, "", how != "LOAD", "")
        else:
            self._act(layout.action(frame, offset), is_own=bool(key))
        return None

    def _touch(self, thing: object, name: str, writes: bool, memory: str) -> None:
        assert self._footprint
        self._kept[id(thing)] = thing
        accesses, key = self._footprint.accesses, (id(thing), name)
        accesses.append(
            _Access(key, writes, self._position, memory, len(accesses), self._is_in_test)
        )

    def name_of(self, access: _Access, footprint: _Footprint) -> str:
        """A container is known by the attribute or global that holds it, or holds its holder."""
        if access.memory or (wanted := self._kept.get(access.key[0])) is None:
            return access.memory
        for one in reversed(
            footprint.accesses[max(access.number - _MOST_PASSES, 0) : access.number]
        ):
            owner = self._kept.get(one.key[0])
            members = owner if type(owner) is dict else getattr(owner, "__dict__", {})
            held = members.get(one.key[1]) if one.memory else None
            if held is wanted or any(part is wanted for part in gc.get_referents(held)):
                return one.memory
        return ""

    def _attribute(self, owner: object, name: str, writes: bool) -> None:
        if is_a(owner, ModuleType):
            self._touch(vars(owner), name, writes, name)
        elif is_a(owner, type):
            self._touch(owner, name, writes, f"{owner.__name__}.{name}")  # type: ignore[attr-defined]
        elif not (type(owner) in _MUTABLE or is_value(owner) or is_a(owner, local)):
            self._touch(owner, name, writes, f"{type(owner).__name__}.{name}")
            if not writes:
                self._touch(type(owner), name, False, "")

    def _act(self, action: Action, *, is_own: bool) -> None:
        template, operands, member, _ = action
        changed = None
        if not template:
            callee, *operands = operands
            name = getattr(callee, "__name__", "") if is_a(callee, _NATIVE_CALLEES) else ""
            if is_a(callee, BuiltinFunctionType) and not is_a(callee.__self__, ModuleType):
                operands.insert(0, callee.__self__)
            elif name in ("getattr", "hasattr", "setattr", "delattr") and len(operands) > 1:
                self._attribute(operands[0], str(operands[1]), name[0] in "sd")
                return
            elif is_a(callee, BuiltinFunctionType) and not _WRITERS.fullmatch(name):
                name = ""
            if name and operands and not _READERS.match(name):
                changed = operands[0]
        elif template.startswith(("{0}.", "del {0}.")) and not template.endswith(")"):
            self._attribute(operands[0], member.rstrip("="), member.endswith("="))
            return
        elif member == "__next__":
            near = gc.get_referents(operands[0]) if not hasattr(operands[0], "gi_frame") else []
            operands = near + gc.get_referents(*(one for one in near if not is_a(one, _MUTABLE)))
        elif member in ("__setitem__", "__delitem__", "__enter__") or "operator." in template:
            changed = operands[0] if is_a(operands[0], (*_MUTABLE, *_LOCKS)) else None
        if not (
            changed is None or changed is EMPTY or is_value(changed) or is_a(changed, _HARMLESS)
        ):
            self._touch(changed, "", True, "")
            if is_own and is_a(changed, _LOCKS) and self._footprint:
                self._footprint.locks.add((id(changed), ""))
        for one in operands:
            if one is not changed and is_a(one, _MUTABLE):
                self._touch(one, "", False, "")


def _reachable(roots: Iterable[object]) -> set[int]:
    """What these objects lead to, without passing through a module, a class or a global."""
    seen, waiting = set[int](), list[Any](roots)
    while waiting and len(seen) < _MOST_REACHABLE:
        if id(thing := waiting.pop()) not in seen and not is_a(thing, (type, ModuleType)):
            seen.add(id(thing))
            is_function = type(thing) is FunctionType
            waiting += (thing.__closure__ or ()) if is_function else gc.get_referents(thing)
    return seen


def footprints(bench: Bench) -> None:
    (first,), candidates = bench.trial["threads"]
    recorder = _Recorder(bench, follows_python=bench.trial["mode"] == "footprints")
    own = recorder.record(first, bench.names)
    recorder.steps = 0
    reachable = _reachable(bench.subjects)
    for number, line in enumerate(candidates):
        if number and recorder.steps > _MOST_STEPS // 2:
            return
        other = recorder.record(line, bench.names)
        if line == first:  # beside the first, it would not have found the caches filled
            other.accesses += own.updates()
        called: Called = {"line": number, "stops": own.points_against(other, reachable, recorder)}
        if called["stops"]:
            called["own_stops"] = other.points_against(own, reachable, recorder)
            called["takes_lock"] = bool(own.locks or other.locks)
            called["calls_back"] = own.calls_back or other.calls_back
            called["spoils_test"] = any(one.is_tests for one in (*own.updates(), *other.updates()))
        bench.inside.tell(called)


def changes(bench: Bench) -> None:
    for number, line in enumerate(bench.trial["threads"][0]):
        before = list(map(look_of, bench.subjects))
        called, result = bench.call(number, compiled(line), bench.names)
        # A call that gives nothing, or its own object, is made for its effect.
        is_idle = "error" not in called and any(result is one for one in (None, *bench.subjects))
        # Nor can a caller tell what a call has done that fails, unless it only missed a key.
        is_idle |= called.get("error", "KeyError") not in ("KeyError", "IndexError")
        looks = list(map(look_of, bench.subjects))
        again, second = bench.call(number, compiled(line), bench.names)
        differs = (called.get("error"), look_of(result)) != (again.get("error"), look_of(second))
        bench.inside.tell({"line": number, "changes": is_idle or differs or looks != before})
