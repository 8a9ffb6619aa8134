"""Runs work in a confined fork, and watches it. A crash, a hang or growth costs only that fork."""

import contextlib
import fcntl
import gc
import os
import select
import shutil
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from json import JSONDecoder, JSONEncoder
from threading import get_native_id
from time import monotonic, sleep
from typing import Any, NoReturn

from .. import procfs
from ..explore_messages import Called, Fault, Outcome
from . import confinement
from .sanitizer import sanitizer
from .trial_limits import BLOCKED_SECONDS, BUSY_SECONDS, LONGEST_SECONDS, MOST_GROWTH

_POLL_SECONDS = 0.02
_PARKED_POLLS = 3
_FORKING_SECONDS = 15.0  # for which one may wait for forks of its own
_IDLE_SECONDS = 1.0  # for which a fork waits until the other threads rest
_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
# Bound now, because tests may replace them.
_encode, _decode, _write = JSONEncoder().encode, JSONDecoder().decode, os.write


def _new_file() -> int:
    return confinement.out_of_reach(confinement.file_in_memory())


def _content(file: int) -> bytes:
    try:
        return os.pread(file, os.fstat(file).st_size, 0)
    finally:
        os.close(file)


def fork_when_idle() -> int | None:
    """A thread that is at work may hold a lock, which nobody would release in the fork."""
    end, me = monotonic() + _IDLE_SECONDS, get_native_id()
    while any(procfs.is_running("self", one) for one in procfs.threads() - {me}):
        if monotonic() > end:
            return None
        sleep(0.001)
    return int(sanitizer.fork())


class Inside:
    """A fork's line to its parent."""

    def __init__(self) -> None:
        self.results, self.log = _new_file(), _new_file()
        fcntl.fcntl(self.results, fcntl.F_SETFL, os.O_APPEND)  # several threads write
        self.guards: list[str] = []

    def tell(self, called: Called) -> None:
        _write(self.results, b"c" + _encode(called).encode() + b"\n")

    def add(self, outcome: Outcome) -> None:
        _write(self.results, b"o" + _encode(outcome).encode() + b"\n")

    def end(self) -> NoReturn:
        _write(self.results, b"e\n")
        os._exit(0)


class Forks:
    """One lives at a time, so all can share a symbolizer, which none could start."""

    def __init__(self, scratch: str, own_prefix: str) -> None:
        self.scratch, self._own_prefix = f"{scratch}/{os.getpid()}", own_prefix
        os.mkdir(self.scratch)
        self._shared = [folder for folder in [f"{own_prefix}lines"] if os.path.isdir(folder)]
        confinement.common_filter(True)
        self.look_at_mappings()
        sanitizer.start_symbolizer()
        self._symbolizers = procfs.symbolizers(procfs.children())
        self._pipes = procfs.symbolizer_pipes()

    def look_at_mappings(self) -> None:
        """Whenever the project's code has run here. It is too slow for each fork to do."""
        self._mappings = confinement.shared_mappings(self._own_prefix)

    def drain_symbolizer(self) -> None:
        """A process that died may have left an answer."""
        while any(procfs.is_running(pid, pid) for pid in self._symbolizers):
            sleep(_POLL_SECONDS / 4)
        for pipe in self._pipes:
            is_read = fcntl.fcntl(pipe, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            while is_read and select.select([pipe], [], [], 0)[0] and os.read(pipe, 65536):
                pass

    def remove_stacks(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            os.remove(f"{self._own_prefix}{pid:08}")

    def run(
        self,
        work: Callable[[Inside], None],
        *,
        writable: Sequence[str] = (),
        busy_seconds: float = BUSY_SECONDS,
        may_fork: bool = False,
    ) -> Outcome:
        inside, errors = Inside(), _new_file()
        ended, ending = map(confinement.out_of_reach, os.pipe())

        def start() -> None:
            try:
                sanitizer.report_into(inside.log)
                sanitizer.open_stacks()
                os.dup2(errors, 2)
                kept = {2, inside.results, inside.log, ending, *self._pipes}
                folders = (self.scratch, *self._shared, *writable)
                inside.guards = confinement.confine(
                    folders, kept, self._mappings, may_fork=may_fork
                )
                os.environ.update(TMPDIR=self.scratch, HOME=self.scratch)
                if tempfile := sys.modules.get("tempfile"):
                    vars(tempfile)["tempdir"] = self.scratch
                gc.disable()
                inside.add({})
                work(inside)
                inside.end()
            except BaseException:
                traceback.print_exc()

        pid = fork_when_idle()
        if pid == 0:
            sanitizer.call_afresh(start)
        os.close(ending)
        fault: tuple[Fault, str] = ("crowded", "was made while other threads were at work")
        if pid:
            fault = self._watch(
                pid,
                ended,
                inside.results,
                busy_seconds,
                _FORKING_SECONDS if may_fork else BLOCKED_SECONDS,
            )
        os.close(ended)
        outcome = _outcome(_content(inside.results), fault, _content(errors))
        if log := _content(inside.log):
            outcome["log"] = log.decode("latin-1")  # so that places in it stay those of its bytes
        if b"SUMMARY" not in log:  # or else the host reads it, and removes it
            self.remove_stacks(pid or 0)
        if "fault" in outcome:
            self.drain_symbolizer()
        if os.listdir(self.scratch):
            outcome["wrote"] = True
            shutil.rmtree(self.scratch, ignore_errors=True)
            os.makedirs(self.scratch, exist_ok=True)
        return outcome

    def _watch(
        self, pid: int, ended: int, results: int, busy: float, patience: float
    ) -> tuple[Fault, str]:
        """The limits are on CPU time and on time spent blocked, so a busy machine trips none."""
        progress, blocked, parked, began, used_before, first_memory = -1, 0.0, 0, 0.0, 0.0, 0
        poller = select.poll()
        poller.register(ended)
        while not poller.poll(_POLL_SECONDS * 1000):
            fields, done = procfs.status(pid, pid), os.fstat(results).st_size
            used, memory = (int(fields[11]) + int(fields[12])) / _TICKS, int(fields[21]) * _PAGE
            if done != progress:
                progress, blocked, parked, began, used_before = done, 0.0, 0, monotonic(), used
            elif not any(procfs.is_running(one, one) for one in self._symbolizers):
                threads = procfs.threads(pid)
                blocked += _POLL_SECONDS * (not any(procfs.is_running(pid, one) for one in threads))
                parked = parked + 1 if all(procfs.is_parked(one, pid) for one in threads) else 0
            first_memory = first_memory or memory
            fault: tuple[Fault, str] | None = None
            if memory - first_memory > MOST_GROWTH:
                fault = "memory", f"took more than {MOST_GROWTH >> 20:,} MiB of memory"
            elif blocked > patience or parked >= _PARKED_POLLS:
                fault = "blocked", "blocked"
            elif used - used_before > busy or monotonic() - began > busy + LONGEST_SECONDS:
                fault = "busy", "did not end"
            if fault:
                os.kill(pid, signal.SIGKILL)
                _wait(pid)
                return fault
        os.kill(pid, signal.SIGKILL)  # in case it has only closed the pipe
        if (status := _wait(pid)) >= 0:
            return "crashed", f"exited with status {status}"
        with contextlib.suppress(ValueError):
            return "crashed", f"crashed with {signal.Signals(-status).name}"
        return "crashed", f"was killed by signal {-status}"


def _wait(pid: int) -> int:
    with contextlib.suppress(ChildProcessError):  # a test may have had SIGCHLD ignored
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return 0


def _outcome(results: bytes, fault: tuple[Fault, str], last_words: bytes) -> Outcome:
    *lines, _ = results.decode(errors="replace").split("\n")
    calls = ",".join(line[1:] for line in lines if line.startswith("c"))
    outcome: Any = {"calls": _decode(f"[{calls}]")}
    for line in lines:
        if line.startswith("o"):
            outcome.update(_decode(line[1:]))
    if lines[-1:] != ["e"]:
        output = last_words[-2000:].decode(errors="replace")
        outcome.update(fault=fault[0], cause=fault[1], output=output)
    return outcome  # type: ignore[no-any-return]
