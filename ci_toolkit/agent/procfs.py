"""What the kernel says about this process: its threads, children and open files."""

import os
from collections.abc import Iterable
from os import close, listdir, read, readlink

_open = os.open
_FUTEX_CALL, _SLEEP_CALL = (b"98", b"115") if os.uname().machine == "aarch64" else (b"202", b"230")


def _read(path: str) -> bytes:
    """Empty when the thread or process has ended."""
    try:
        descriptor = _open(path, os.O_RDONLY | os.O_CLOEXEC)
    except OSError:
        return b""
    try:
        chunks = []
        while chunk := read(descriptor, 65536):
            chunks.append(chunk)
        return b"".join(chunks)
    except OSError:
        return b""
    finally:
        close(descriptor)


def threads(pid: int | str = "self") -> set[int]:
    return set(map(int, listdir(f"/proc/{pid}/task")))


def status(pid: int | str, thread: int) -> list[bytes]:
    """The fields of its `stat` file, from the state on. A process's are under its own number."""
    path = f"/proc/{pid}/stat" if pid == thread else f"/proc/{pid}/task/{thread}/stat"
    return _read(path).rpartition(b")")[2].split()


def is_running(pid: int | str, thread: int) -> bool:
    return status(pid, thread)[:1] in ([b"R"], [b"D"])


def _system_call(thread: int, pid: int | str = "self") -> list[bytes]:
    """The number and the arguments of the one that it is blocked in."""
    return _read(f"/proc/{pid}/task/{thread}/syscall").split()


def is_waiting(thread: int) -> bool:
    """For a lock or a condition."""
    return _system_call(thread)[:1] == [_FUTEX_CALL]


def is_sleeping(thread: int) -> bool:
    return _system_call(thread)[:1] == [_SLEEP_CALL]


def is_parked(thread: int, pid: int | str = "self") -> bool:
    """Whether it waits with no time limit, and so does nothing until another thread wakes it."""
    call = _system_call(thread, pid)
    return call[:1] == [_FUTEX_CALL] and call[4:5] == [b"0x0"]


def _state_and_parent(pid: int) -> tuple[bytes, int]:
    fields = status(pid, pid)
    return (fields[0], int(fields[1])) if fields else (b"Z", 0)


def children() -> set[int]:
    """Those that are still running."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    me = os.getpid()
    if os.path.exists(f"/proc/self/task/{me}/children"):
        names = b" ".join(_read(f"/proc/self/task/{one}/children") for one in threads()).split()
        candidates = list(map(int, names))
    else:
        candidates = [int(name) for name in listdir("/proc") if name.isdigit()]
    found = {pid: _state_and_parent(pid) for pid in candidates}
    return {pid for pid, (state, parent) in found.items() if parent == me and state != b"Z"}


def symbolizers(among: Iterable[int]) -> set[int]:
    """The helpers that the sanitizer's runtime started to name the frames of a race."""
    return {
        pid
        for pid in among
        if _read(f"/proc/{pid}/comm").startswith((b"llvm-symbol", b"addr2line"))
    }


def open_files(pid: int | str = "self") -> dict[int, str]:
    """Each descriptor's target: a path, or text such as `pipe:[123]`."""
    files = {}
    try:
        names = listdir(f"/proc/{pid}/fd")
    except OSError:
        return {}
    for name in names:
        try:
            files[int(name)] = readlink(f"/proc/{pid}/fd/{name}")
        except OSError:
            continue
    return files


def symbolizer_pipes() -> list[int]:
    """This process's ends of the two pipes to each of its symbolizers."""
    pipes = {
        target
        for pid in symbolizers(children())
        for descriptor, target in open_files(pid).items()
        if descriptor in (0, 1)
    }
    return [number for number, target in open_files().items() if target in pipes] if pipes else []
