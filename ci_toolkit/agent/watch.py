"""Prepares the process for each test, and notices what the test did beside passing or failing."""

import contextlib
import faulthandler
import os
import random
import threading
import weakref
from collections.abc import Hashable, Iterator
from resource import RUSAGE_SELF, RUSAGE_THREAD, getrusage
from time import monotonic, sleep

from . import procfs
from .channel import host
from .messages import Finished, Run, Verdict
from .runtime import Runtime, gil_is_on, native, note_libraries
from .thread_hooks import STARTER, ThreadHooks

# How long a thread that a test left running may go on, so that its races still count as the test's.
GRACE_SECONDS = 3.0
DAEMON_GRACE_SECONDS = 1.0
# A new thread touches at least this many fresh pages. The runtime's own thread touches fewer.
_THREAD_PAGE_FAULTS = 20


def _work_of_other_threads() -> tuple[int, float]:
    """Page faults and CPU seconds. They show native threads too, and those that have ended."""
    mine, everyone = getrusage(RUSAGE_THREAD), getrusage(RUSAGE_SELF)
    seconds = everyone.ru_utime + everyone.ru_stime - mine.ru_utime - mine.ru_stime
    return everyone.ru_minflt - mine.ru_minflt, seconds


class Watch:
    def __init__(self, runtime: Runtime, hooks: ThreadHooks) -> None:
        self._runtime = runtime
        self._hooks = hooks
        self._pid = os.getpid()
        self._runtime_threads = procfs.threads()
        self._test = ""
        self._may_have_raced = True
        self._began = (0.0, 0, 0, 0.0)
        self._owned: dict[Hashable, set[int]] = {}  # threads and processes, by who may keep them
        self._timers: dict[int, str] = {}  # native threads that wait with a time limit, and whose
        self._leak = ""
        self.is_broken = False  # the test framework cannot go on

    def become_worker(self) -> None:
        """What lives now, the runtime's own thread included, is no test's doing."""
        self._hooks.take_errors()  # those of imports, which the collecting process has reported
        self._owned = {"imports": procfs.threads() | procfs.children()}
        if self._pid != os.getpid():
            self._runtime_threads = procfs.threads()
        # The first finalizer registers an exit handler, which on 3.13 is not safe in several
        # threads at once. Under --threads, every test that makes a temporary folder would do that.
        weakref.finalize(self, int).detach()
        if faulthandler.is_enabled():
            # Without the GIL, reading the stacks of threads that still run can crash in turn.
            faulthandler.enable(2, all_threads=False)
        self._pid = os.getpid()
        host.send({"event": "ready"})

    def is_tests_child(self) -> bool:
        """Whether this is a process that a test forked, and that has returned from the test too."""
        return os.getpid() != self._pid

    def begin(self, test: str, prefix: str, order: Run) -> None:
        self._test = test
        if order["report_again"]:
            native.report_again()
        self._prepare_runtime()
        self._runtime.name_children(prefix)
        random.seed(f"{order['seed']} {test}".encode(errors="replace"))
        self._hooks.begin(test)
        self._began = (monotonic(), native.threads_started(), *_work_of_other_threads())

    def _prepare_runtime(self) -> None:
        """Clears the addresses that may have raced, which the runtime no longer watches."""
        is_alone = len(procfs.threads()) <= 2  # the other is the runtime's own
        # Clearing makes every page fault again, so it is done only where a race could have been.
        # It also forgets what threads that still live have done, so beside them it takes evidence.
        forgets = self._runtime.has_symbolized() or (self._may_have_raced and is_alone)
        if forgets:
            native.forget_accesses()
        if is_alone:
            native.resume_skipping(forgets)

    @contextlib.contextmanager
    def shared_setup(self, owner: Hashable) -> Iterator[None]:
        """Threads and processes started here serve several tests, until `release(owner)`."""
        before = procfs.threads() | procfs.children()
        prefix = self._runtime.name_children("shared")
        try:
            yield
        finally:
            self._runtime.name_children(prefix)
            self._owned[owner] = (procfs.threads() | procfs.children()) - before

    def release(self, owner: Hashable) -> None:
        self._owned.pop(owner, None)

    def find_leak(self) -> str:
        """What the test left running, after a short wait. Such a worker must not run another."""
        if not self._leak:
            owned = set().union(*self._owned.values())
            self._leak = self._leaked_thread(owned) or self._leaked_process(owned)
        return self._leak

    def _leaked_thread(self, owned: set[int]) -> str:
        began = monotonic()
        settled = False
        while extra := procfs.threads() - owned:
            known = {one.native_id: one for one in threading.enumerate()}
            python = [known[number] for number in extra if number in known]
            if all(map(self._is_idle, extra)):
                # Seen twice, since a thread also parks briefly for a lock. An idle native pool
                # is harmless: it works only for the test that wakes it.
                if settled:
                    started = [one for one in python if STARTER in one.__dict__]
                    return "a thread" if started else ""
                settled = True
            else:
                settled = False
            patient = any(not one.daemon for one in python)
            if monotonic() - began > (GRACE_SECONDS if patient else DAEMON_GRACE_SECONDS):
                if python or not all(map(procfs.is_waiting, extra)):
                    return "a thread"
                # A library's timer, which every new worker would start and wait for again.
                timers = (number for number in extra if not procfs.is_parked(number))
                self._timers = dict.fromkeys(timers, self._test) | self._timers
                return ""
            sleep(0.002 if monotonic() - began < 0.05 else 0.02)
        return ""

    def _is_idle(self, thread: int) -> bool:
        return procfs.is_waiting(thread) if thread in self._timers else procfs.is_parked(thread)

    def has_threads(self) -> bool:
        """Whether any lives that could race with what runs at exit."""
        return bool(procfs.threads() - self._runtime_threads)

    def running_threads(self) -> list[str]:
        """Those that are at work, or that the interpreter would wait for, each with its origin."""
        known = {one.native_id: one for one in threading.enumerate()}
        names = []
        for number in sorted(procfs.threads() - self._runtime_threads):
            if (thread := known.get(number)) and STARTER in vars(thread):
                if not (thread.daemon and procfs.is_parked(number)):
                    names.append(f"{thread.name} of {vars(thread)[STARTER] or 'an import'}")
            elif not procfs.is_parked(number) and (
                self._leak == "a thread" or number in self._timers
            ):
                names.append(f"a native thread of {self._timers.get(number, self._test)}")
        return list(dict.fromkeys(names))

    def _leaked_process(self, owned: set[int]) -> str:
        extra = procfs.children() - owned
        return "a process" if extra - procfs.symbolizers(extra) else ""

    def _was_threaded(self) -> bool:
        began, threads_before, faults_before, seconds_before = self._began
        faults, seconds = _work_of_other_threads()
        return (
            self._hooks.started_any
            or native.threads_started() > threads_before
            or faults - faults_before >= _THREAD_PAGE_FAULTS
            or seconds - seconds_before > 0.02 + (monotonic() - began) / 100
        )

    def conclude(self, test: str, verdict: Verdict) -> Finished:
        """The framework's `verdict`, with what was seen here. A thread's exception fails it."""
        if errors := self._hooks.take_errors():
            details = [
                verdict.get("detail"),
                *(f"{e['message']}\n{e['detail']}" for e in errors[:5]),
            ]
            verdict = {**verdict, "detail": "\n".join(filter(None, details))}
            if verdict["outcome"] != "failed":
                verdict.update({"outcome": "failed", "message": errors[0]["message"]})
        self._may_have_raced = self._was_threaded()
        note_libraries()
        return {
            "event": "finished",
            "id": test,
            "verdict": verdict,
            "threaded": self._may_have_raced,
            "spent": self.is_broken or bool(self._leak) or not native.has_room_for_stacks(),
            "gil": gil_is_on(),
        }
