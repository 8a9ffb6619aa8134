"""Stands in for `native/module` on the plain interpreter, which has no sanitizer to talk to.

Every process of a run imports it, so it imports little.
"""

import _thread
import os

_PR_SET_PTRACER = 0x59616D61
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_stat, _parent = os.stat, os.getppid  # bound now, because tests may replace them
_has_lost_threads = False


def _nothing(*_: object) -> None:
    pass


allow_lingering = linger = guard_thread = catch_overflows = keep_gil_off = _nothing
count_imports = count_lines = report_again = _nothing
follow_python = hook_library = report_to = forget_accesses = resume_skipping = _nothing
# No native code is followed, so these have nothing to tell.
threads_started = count_loads = int
take_reached = take_concurrent = list
can_tell_order = bool


def has_room_for_stacks() -> bool:
    return True


def traverse_alike(cls: type, python_class: type) -> bool:
    return cls.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE


def allow_tracing_by(pid: int) -> None:
    """Where Yama is on, a hung process's stacks can be read only with its consent."""
    if os.path.exists("/proc/sys/kernel/yama"):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)


class _Counter:
    def __init__(self) -> None:
        self.lock = _thread.allocate_lock()
        self.arrived = 0
        self.gates: list[_thread.LockType] = []


new_counter = _Counter


def meet(counter: _Counter, total: int) -> None:
    """Adds one to the counter, and waits until it has reached `total`."""
    gate = _thread.allocate_lock()
    gate.acquire()
    with counter.lock:
        counter.arrived += 1
        counter.gates.append(gate)
        while counter.arrived >= total and counter.gates:
            counter.gates.pop().release()
    gate.acquire()


def _after_fork() -> None:
    """In the child, since libraries such as OpenBLAS end their threads only as the fork begins."""
    global _has_lost_threads
    try:
        # The folder has two links, and one more for each thread.
        _has_lost_threads |= _stat(f"/proc/{_parent()}/task").st_nlink > 3
    except OSError:
        _has_lost_threads = True


def collide() -> None:
    """Plants no race, but complains as the sanitizer does if a fork left threads behind."""
    if _has_lost_threads:
        os.write(2, b"multi-threaded fork\n")


os.register_at_fork(after_in_child=_after_fork)
