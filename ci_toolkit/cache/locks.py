"""File locks that the kernel drops when their holder dies, shared or exclusive."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ci_toolkit import process

_POLL_SECONDS = 0.1


def _acquire(descriptor: int, *, shared: bool) -> bool:
    if sys.platform == "win32":
        return True  # builds run in a Linux container there, whose locks cannot be seen from here
    import fcntl

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    # Lock files are never removed: a waiter would end up locking a file that nobody else sees.
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)  # NFS locks need writing
    except PermissionError:
        if not path.exists():
            raise
        descriptor = os.open(path, os.O_RDONLY)  # another user's file
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def hold(
    path: Path, *, shared: bool = False, on_wait: Callable[[], None] | None = None
) -> Iterator[None]:
    with _opened(path) as descriptor:
        while not _acquire(descriptor, shared=shared):
            if on_wait:
                on_wait()
                on_wait = None
            process.check_cancelled()
            time.sleep(_POLL_SECONDS)
        yield


@contextlib.contextmanager
def hold_if_free(path: Path) -> Iterator[bool]:
    with _opened(path) as descriptor:
        yield _acquire(descriptor, shared=False)
