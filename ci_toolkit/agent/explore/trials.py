"""Runs trials, in a confined fork: one call alone, two in turn, two at once, or a whole script."""

import gc
import importlib
import os
import random
import re
import resource
import sys
import warnings
from _thread import allocate_lock, start_new_thread
from collections.abc import Iterable, Sequence
from json import JSONEncoder
from time import process_time
from types import CodeType
from typing import Any

from ..inventory import Inventory
from ..messages import Mode, Outcome, Trial
from ..runtime import native
from .trial_limits import CALLS, LARGEST_FILE, REPRODUCER_FILE, ROUNDS, SLOW_SECONDS, TRIAL_FILE

_encode = JSONEncoder().encode
_ACCESS = re.compile(rb"Previous [a-z ]+ of size (\d+) at (0x[0-9a-f]+)")
_compiled: dict[str, CodeType] = {}


def compiled(line: str) -> CodeType:
    """Compiling costs more than most trials, so the explorer does it once for all its forks."""
    if (code := _compiled.get(line)) is None:
        try:
            code = compile(line, TRIAL_FILE, "eval")
        except SyntaxError:
            try:
                code = compile(line, TRIAL_FILE, "exec")
            except SyntaxError as error:
                code = compiled(f"raise SyntaxError({error.msg!r})")
        _compiled[line] = code
    return code


def import_all(modules: Sequence[str]) -> dict[str, str]:
    """Why some could not be imported."""
    errors = {}
    for name in modules:
        try:
            importlib.import_module(name)
        except BaseException as error:
            errors[name] = f"{type(error).__name__}: {error}"
    return errors


def confine(folder: str, errors: int, kept: set[int]) -> tuple[bool, bool]:
    """Whether the kernel guards files with Landlock, and the rest with seccomp."""
    os.chdir(folder)
    os.environ.update(TMPDIR=folder, HOME=folder, PWD=folder)
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = folder
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(errors, 2)
    # No rule of the kernel's covers what is open already.
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - kept - {2, nothing}:
        if descriptor < 2 or not _is_only_read(descriptor):
            os.dup2(nothing, descriptor)
    resource.setrlimit(resource.RLIMIT_FSIZE, (LARGEST_FILE, LARGEST_FILE))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    guards: tuple[bool, bool] = native.confine(folder)
    return guards


def _is_only_read(descriptor: int) -> bool:
    link = f"/proc/self/fd/{descriptor}"
    return not os.path.lexists(link) or (
        os.path.isfile(link) and not os.lstat(link).st_mode & 0o200
    )


class _Thread:
    """It is ordered after the main thread when it starts a call, and before it when done."""

    def __init__(self) -> None:
        self._go, self._done = allocate_lock(), allocate_lock()
        self._go.acquire()
        self._done.acquire()
        start_new_thread(self._serve, ())

    def start(self, line: str, names: dict[str, Any], counter: bytes, turn: int | None) -> None:
        self._task = compiled(line), dict(names), counter, turn
        self._go.release()

    def wait(self) -> None:
        self._done.acquire()

    def _serve(self) -> None:
        native.guard_thread()
        meet, line_up, run = native.meet, native.line_up, eval
        while self._go.acquire():
            code, names, counter, turn = self._task
            meet(counter, 2)
            if turn is None:
                line_up()
            elif turn:
                meet(counter, 4)
            for _ in range(CALLS if turn is None else 1):
                try:  # noqa: SIM105 (no shared code, which could order the threads)
                    run(code, names)
                except BaseException:
                    pass
            if not turn:
                meet(counter, 4)
            meet(counter, 6)
            self._done.release()


def _is_one_sides(address: int, names: dict[str, Any]) -> bool:
    """Whether each thread has an object of some type, and only one of the two holds the address."""
    left, right = (
        [thing for name, thing in names.items() if name.partition("_")[0] == side]
        for side in ("left", "right")
    )
    kinds = set(map(type, left)) & set(map(type, right))
    holders = [[one for one in side if native.holds(one, address)] for side in (left, right)]
    return not all(holders) and any(type(one) in kinds for side in holders for one in side)


class Bench:
    def __init__(self, inventory: Inventory, names: dict[str, Any], results: int, log: int) -> None:
        self._inventory, self._names = inventory, names
        self._results, self._log = results, log
        self._threads: list[_Thread] = []
        # The sanitizer stops watching memory that has raced, so none may serve a second object.
        self._kept: list[dict[str, Any]] = []

    def run(self, mode: Mode, trials: Iterable[Trial]) -> None:
        """Writes a line when it is ready, and one after each trial: the log's size, and more."""
        gc.disable()
        warnings.simplefilter("ignore")
        native.resume_skipping(False)
        os.write(self._results, b"0\n")
        end = 0
        for trial in trials:
            random.seed(0)
            outcome: Outcome = {}
            try:
                getattr(self, f"_{mode}")(trial, outcome)
            except BaseException as error:
                outcome["error"] = type(error).__name__
            if native.watch_buffer(None):
                outcome["exported"] = True
            start, end = end, os.lseek(self._log, 0, os.SEEK_END)
            reports = os.pread(self._log, end - start, start) if end > start else b""
            raced = {(int(at, 16), int(size)) for size, at in _ACCESS.findall(reports)}
            is_apart = mode == "turns" and not trial["shared"]
            if is_apart and any(_is_one_sides(address, self._kept[-1]) for address, _ in raced):
                outcome["own_block"] = True
            more = _encode(outcome) if outcome else ""
            os.write(self._results, f"{end} {more}\n".encode())
            # A global that most calls write would cost each pair a report, and reports are slow.
            for address, size in raced:
                native.mute_if_lasting(address, size, tuple(sys.modules.values()))

    def _set_up(self, trial: Trial) -> dict[str, Any]:
        names = dict(self._names)
        self._kept.append(names)
        for line in trial["shared"].splitlines():
            eval(compiled(line), names)
        native.watch_buffer(names.get("shared"))
        for line in trial["setup"].splitlines():
            eval(compiled(line), names)
        return names

    def _probe(self, trial: Trial, outcome: Outcome) -> None:
        began, known = process_time(), len(self._inventory.operations)
        outcome["unbuilt"] = True
        names = self._set_up(trial)
        del outcome["unbuilt"]
        result = eval(compiled(trial["first"]), names)
        if result is NotImplemented:
            raise TypeError
        outcome["kind"] = self._inventory.kind_of(type(result)) or type(result).__name__
        if process_time() - began > SLOW_SECONDS:
            outcome["slow"] = True
        if operations := list(self._inventory.operations.values())[known:]:
            outcome["operations"] = operations
        if trial["second"]:
            outcome["size"] = eval(compiled(trial["second"]), {**names, "result": result})

    def _alone(self, trial: Trial, outcome: Outcome, calls: int = 1) -> None:
        names = self._set_up(trial)
        for line in (*[trial["first"]] * calls, *[trial["second"]] * calls):
            try:
                eval(compiled(line), names)
            except BaseException:
                continue

    def _repeated(self, trial: Trial, outcome: Outcome) -> None:
        """As many calls as `_overlap` makes, in one thread."""
        for _ in range(ROUNDS):
            self._alone(trial, outcome, CALLS)

    def _turns(self, trial: Trial, outcome: Outcome, *, at_once: bool = False) -> None:
        names, counter = self._set_up(trial), native.new_counter()
        self._threads = self._threads or [_Thread(), _Thread()]
        for turn, line in enumerate((trial["first"], trial["second"])):
            self._threads[turn].start(line, names, counter, None if at_once else turn)
        for thread in self._threads:
            thread.wait()

    def _overlap(self, trial: Trial, outcome: Outcome) -> None:
        for _ in range(ROUNDS):
            self._turns(trial, outcome, at_once=True)

    def _script(self, trial: Trial, outcome: Outcome) -> None:
        names: dict[str, Any] = {"__name__": "reproducer"}
        exec(compile(trial["first"], REPRODUCER_FILE, "exec"), names)
        eval(compiled(trial["second"]), names)
