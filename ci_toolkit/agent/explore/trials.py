"""Runs the lines of a trial, inside a confined fork."""

import contextlib
import functools
import operator
import os
import random
import re
import threading
import warnings
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable, Sequence
from itertools import accumulate, combinations
from time import thread_time
from types import CodeType
from typing import Any

from ..calls import Calls
from ..explore_messages import Called, Outcome, Trial
from ..inventory import bases_of
from ..runtime import native
from .forks import Inside
from .project import Project, defined_by, is_value
from .sanitizer import sanitizer
from .trial_limits import (
    OVERLAPPING_CALLS,
    REPRODUCER_FILE,
    SLOW_SECONDS,
    TRIAL_FILE,
    name_in_frames,
)
from .writing import name_of

_ACCESS = re.compile(rb"Previous [a-z ]+ of size \d+ at (0x[0-9a-f]+)")
EXPLORING = 2  # as lines.c numbers its modes


@functools.lru_cache(maxsize=20_000)
def compiled(line: str) -> CodeType:
    """The parent does this, once for all its forks."""
    for form in ("eval", "exec"):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            return compile(line, TRIAL_FILE, form).replace(co_name=name_in_frames(line))
    return compiled("raise SyntaxError")


def error_name(error: BaseException) -> str:
    """Of its nearest class that a reproducer can name."""
    return next(name["text"] for base in bases_of(type(error)) if (name := name_of(base)))


class Bench:
    def __init__(
        self, trial: Trial, live: dict[str, Any], project: Project, calls: Calls, inside: Inside
    ) -> None:
        self.trial, self.project, self.inside, self._calls = trial, project, inside, calls
        self.names = {"operator": operator, **live}
        self.outcome: Outcome = {}

    def run(self, work: Callable[["Bench"], None]) -> None:
        known = len(self.project.inventory.operations)
        warnings.simplefilter("ignore")
        random.seed(0)
        if work is not program:  # a library that notices the fork would set itself up anew
            os.getpid = os.getppid
        try:
            for module in self.trial["modules"]:
                self.names[module.partition(".")[0]] = __import__(module)
            for line in self.trial["setup"] if work is not program else ():
                eval(compiled(line), self.names)
        except BaseException as error:
            self.inside.add({"errors": [error_name(error)]})
            return
        self._calls.forget_reached()
        sanitizer.take_point_counts()
        work(self)
        if work in (turns, pairs):
            self.outcome["entered"] = self._calls.newly_reached()
        self.outcome["concurrent"] = self._calls.newly_concurrent()
        self.outcome["operations"] = list(self.project.inventory.operations.values())[known:]
        self.inside.add(self.outcome)

    @property
    def subjects(self) -> list[Any]:
        return [self.names[name] for name in self.trial["subjects"] if name in self.names]

    def prepare(self, lines: Sequence[str]) -> None:
        with contextlib.suppress(Exception):
            for line in lines:
                eval(compiled(line), self.names)

    def call(
        self, number: int, code: CodeType, names: dict[str, Any], *, then_hides: bool = False
    ) -> tuple[Called, Any]:
        called: Called = {"line": number}
        began, result, hide = thread_time(), None, sanitizer.hide_thread
        try:
            try:
                result = eval(code, names)
            finally:
                if then_hides:
                    hide(True)
            if result is NotImplemented:
                raise TypeError
        except BaseException as error:
            called["error"] = type(error).__name__
        if thread_time() - began > SLOW_SECONDS:
            called["slow"] = True
        called["locks"], called["points"] = sanitizer.take_point_counts()
        return called, result


def _size(bench: Bench) -> int | None:
    with contextlib.suppress(Exception):
        return len(bench.subjects[0])
    return None


def probe(bench: Bench) -> None:
    names, (lines, anew) = bench.names, bench.trial["threads"]
    sanitizer.count_lines(EXPLORING, 0, 0)
    for number, line in enumerate(lines):
        bench.prepare(anew)
        size, before = _size(bench), {name: id(thing) for name, thing in names.items()}
        sanitizer.take_news()
        sanitizer.take_point_counts()
        called, result = bench.call(number, compiled(line), names)
        called["news"] = sanitizer.take_news()
        called["result"] = bench.project.thing(result)
        changed = (name for name, thing in names.items() if before.get(name) != id(thing))
        called["names"] = {n: bench.project.thing(names[n]) for n in changed if n[:2] != "__"}
        if (now := _size(bench)) is not None:
            called["size"] = now
        called["changes"] = now != size or any(result is one for one in (None, *bench.subjects))
        bench.inside.tell(called)


def _start(work: Callable[[], None]) -> Callable[[], object]:
    """Gives the way to wait for it. It never ends, since ending orders it before later threads."""
    done, forever = allocate_lock(), allocate_lock()
    done.acquire()
    forever.acquire()

    def serve() -> None:
        native.guard_thread()
        work()
        done.release()
        forever.acquire()

    start_new_thread(serve, ())
    return done.acquire


def turns(bench: Bench) -> None:
    """The first thread is the test's own."""
    threads, turn, ready = bench.trial["threads"], native.new_counter(), native.new_counter()
    count, tell, call, pass_turn = len(threads), bench.inside.tell, bench.call, native.pass_turn
    hide, listen = sanitizer.hide_thread, sanitizer.listen_at_points
    run_lines, results = sanitizer.run_lines, bench.inside.results

    def play(side: int, codes: tuple[CodeType, ...], names: dict[str, Any], first: int) -> None:
        native.meet(ready, count)
        pass_turn(turn, -1, side, False)
        run_lines(codes, names, first, SLOW_SECONDS, results)
        pass_turn(turn, side + 1, -1, False)

    own, *others = [tuple(map(compiled, lines)) for lines in threads]
    firsts = accumulate(map(len, threads))
    _tell_of_buffers(bench)
    waits = [
        _start(functools.partial(play, side, codes, dict(bench.names), next(firsts)))
        for side, codes in enumerate(others, start=1)
    ]

    def let_others_run() -> None:
        pass_turn(turn, 1, count, False)
        for wait in waits:
            wait()

    def stop_for_good(*_: int) -> None:
        hide(True)
        tell({"line": 0, "exported": sanitizer.has_exported()})
        hide(False)
        let_others_run()
        bench.inside.end()

    native.meet(ready, count)
    sanitizer.take_point_counts()
    for stop in bench.trial["stops"]:
        listen(stop_for_good, stop["visit"])
    first: tuple[Called, Any] = {}, None
    for number, code in enumerate(own):
        first = call(number, code, bench.names, then_hides=True)
        tell({**first[0], "exported": sanitizer.has_exported()})
        hide(False)
    listen(None)
    let_others_run()
    if len(own) == 1:
        tell({"line": 0, "result": bench.project.thing(first[1])})


def pairs(bench: Bench) -> None:
    """The sanitizer knows the order of the pairs, but not that of the two calls in each."""
    (own, others, anew), turn, log = bench.trial["threads"], native.new_counter(), bench.inside.log
    kept, start = [bench.names], 0  # so that no memory serves a second object

    def second() -> None:
        for number, line in enumerate(others):
            native.pass_turn(turn, -1, 1, True)
            code, names = compiled(line), dict(bench.names)
            native.pass_turn(turn, 2, 3, True)
            bench.call(number, code, names)
            native.pass_turn(turn, 0, -1, True)

    _start(second)
    bench.outcome["own_blocks"] = []
    for number, line in enumerate(own):
        bench.prepare(anew)
        kept.append(dict(bench.names))
        code = compiled(line)
        native.pass_turn(turn, 1, 2, True)
        bench.call(number, code, bench.names)
        native.pass_turn(turn, 3, 0, False)
        if (end := os.fstat(log).st_size) > start:
            bench.outcome["own_blocks"] += _own_blocks(
                bench.names, os.pread(log, end - start, start)
            )
        bench.inside.tell({"line": number, "log_end": (start := end)})


def _overlapping_buffers(bench: Bench) -> list[list[int]]:
    """The memory that two of the project's objects export, as when one is a view of the other."""
    named = {id(one): one for one in bench.names.values() if not is_value(one)}.values()
    having = [one for one in named if defined_by(type(one), "__buffer__")]
    extents = []
    for thing in having if len(having) > 1 else ():
        with contextlib.suppress(Exception):
            if bench.project.kinds(type(thing)):
                extents.append(sanitizer.buffer_extent(thing))
    common = ([max(a[0], b[0]), min(a[1], b[1])] for a, b in combinations(extents, 2))
    return [[start, end] for start, end in common if start < end]


def _tell_of_buffers(bench: Bench) -> None:
    """Whoever asks for an object's buffer gets raw memory. So does any user of a foreign one."""
    foreign, own, watched = list[list[int]](), list[list[int]](), None
    for thing in bench.subjects:
        is_own = bool(bench.project.kinds(type(thing)))
        if defined_by(type(thing), "__buffer__") and not (is_own and own):
            with contextlib.suppress(Exception):
                (own if is_own else foreign).append(list(sanitizer.buffer_extent(thing)))
                watched = thing if is_own else watched
    bench.inside.add({"buffers": foreign, "watched": own, "overlaps": _overlapping_buffers(bench)})
    sanitizer.watch_buffer(watched)


def _own_blocks(names: dict[str, Any], log: bytes) -> list[int]:
    """Where each thread has an object of some type, and only one of the two holds the address."""
    sides = [
        [thing for name, thing in names.items() if name.startswith(side)]
        for side in ("left", "right")
    ]
    kinds = set(map(type, sides[0])) & set(map(type, sides[1]))
    found = []
    for address in {int(one, 16) for one in _ACCESS.findall(log)}:
        holders = [[one for one in side if native.holds(one, address)] for side in sides]
        if not all(holders) and any(type(one) in kinds for side in holders for one in side):
            found.append(address)
    return found


def overlap(bench: Bench) -> None:
    ready, count = native.new_counter(), len(bench.trial["threads"])

    def repeat(codes: list[CodeType], names: dict[str, Any]) -> None:
        native.meet(ready, count)
        for code in codes * OVERLAPPING_CALLS:
            try:  # noqa: SIM105 (no shared code, which could order the threads)
                eval(code, names)
            except BaseException:
                pass

    own, *others = [list(map(compiled, lines)) for lines in bench.trial["threads"]]
    waits = [_start(functools.partial(repeat, one, dict(bench.names))) for one in others]
    repeat(own, bench.names)
    for wait in waits:
        wait()


def program(bench: Bench) -> None:
    errors = bench.outcome["errors"] = []
    threading.excepthook = lambda failure: errors.append(error_name(failure.exc_value))  # type: ignore[arg-type]
    try:
        exec(compile(bench.trial["setup"][0], REPRODUCER_FILE, "exec"), {"__name__": "reproducer"})
    except BaseException as error:
        bench.outcome.update({"output": type(error).__name__, "raised": error_name(error)})
