"""Keeps what a fork does from reaching anything outside it.

Landlock allows writes in a few folders alone. A seccomp filter allows only the system calls that
computing needs: no network, no new process, no signal to another, no change of a file's mode.
Neither covers what is open or mapped already, so each such thing gets a private stand-in.
"""

import _socket
import contextlib
import ctypes
import fcntl
import functools
import mmap
import os
import re
import resource
import signal
import stat
import struct
import termios
from collections.abc import Collection, Iterable

from .system_calls import ARCHITECTURE, DOUBTFUL, GUARDED_BY_LANDLOCK, HARMLESS
from .trial_limits import LARGEST_FILE

OUT_OF_REACH = 200  # of the small numbers that a guessed call may take for descriptors

_libc = ctypes.PyDLL(None)
_libc.syscall.restype = ctypes.c_long
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REMOVE_OR_MAKE, _MAKE_DEVICE = 1 << 1, 0x1FF0, 1 << 6 | 1 << 11
_REFER, _TRUNCATE = 1 << 13, 1 << 14
_DEATH_SIGNAL, _SET_SECCOMP, _NO_NEW_PRIVILEGES, _FILTER_MODE = 1, 22, 38, 2

_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER, _ITS_ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in what a filter is given
_ALLOW, _REFUSE, _UNKNOWN = 0x7FFF0000, 0x50000 | 1, 0x50000 | 38
_CLONE_THREAD, _ALL_BITS, _MAP_FIXED = 0x10000, 0xFFFFFFFF, 0x10
_NEW_NAMESPACES = 0x7E020000
_SHARED_MAPPING = re.compile(rb"\n(\w+)-(\w+) .w.s \S+ \S+ \S+ *(.*)")
_LARGEST_COPY = 256 * 1024 * 1024


def _system_call(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(one) if isinstance(one, int) else one for one in (number, *arguments))
    return int(_libc.syscall(*words))


def file_in_memory() -> int:
    """A Python that was built for old systems has no `os.memfd_create`."""
    return _system_call(HARMLESS["memfd_create"], b"explored", 0)


def out_of_reach(descriptor: int) -> int:
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, OUT_OF_REACH)
    finally:
        os.close(descriptor)


def _restrict_writes(folders: Collection[str]) -> bool:
    version = _system_call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    writes = _WRITE_FILE | _REMOVE_OR_MAKE | (version > 1) * _REFER | (version > 2) * _TRUNCATE
    if version < 1 or (rules := _system_call(_CREATE_RULESET, struct.pack("Q", writes), 8, 0)) < 0:
        return False
    allowed = {**dict.fromkeys(folders, writes & ~_MAKE_DEVICE), os.devnull: _WRITE_FILE}
    for path, access in allowed.items():
        parent = os.open(path, os.O_PATH)
        _system_call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", access, parent), 0)
        os.close(parent)
    is_restricted = not _system_call(_RESTRICT_SELF, rules, 0)
    os.close(rules)
    return is_restricted


def _step(code: int, value: int, skipped_unless: int = 0, skipped_if: int = 0) -> bytes:
    return struct.pack("HBBI", code, skipped_if, skipped_unless, value)


def _answer(call: int, verdict: int) -> bytes:
    return _step(_IF_EQUAL, call, 1) + _step(_RETURN, verdict)


def _allow_if(name: str, argument: int, mask: int, value: int) -> bytes:
    """If the masked bits of that argument have the value."""
    if name not in DOUBTFUL:
        return b""
    test = _step(_LOAD, _ARGUMENTS + 8 * argument) + _step(_AND, mask) + _answer(value, _ALLOW)
    return _step(_IF_EQUAL, DOUBTFUL[name], 5) + test + _step(_LOAD, _NUMBER)


@functools.cache
def common_filter(has_landlock: bool) -> bytes:
    """Without Landlock nothing may be written, in the scratch folder either."""
    steps = [_step(_LOAD, _ITS_ARCHITECTURE), _step(_IF_EQUAL, ARCHITECTURE, skipped_if=1)]
    steps += [_step(_RETURN, _REFUSE), _step(_LOAD, _NUMBER)]
    allowed = HARMLESS | GUARDED_BY_LANDLOCK if has_landlock else HARMLESS
    steps += [_answer(call, _ALLOW) for call in allowed.values()]
    for name, flags in (("openat", 2), ("open", 1)):
        steps.append(_allow_if(name, flags, os.O_ACCMODE | os.O_CREAT | os.O_TRUNC, os.O_RDONLY))
        if has_landlock:
            # Before its third version, Landlock lets a file be emptied by opening it to read.
            steps.append(_allow_if(name, flags, os.O_TRUNC, 0))
            steps += [_allow_if(name, flags, os.O_ACCMODE, how) for how in (os.O_WRONLY, os.O_RDWR)]
    # Its flags are behind a pointer, which a filter cannot follow. libc then uses clone.
    steps.append(_answer(DOUBTFUL["clone3"], _UNKNOWN))
    steps.append(_allow_if("clone", 0, _CLONE_THREAD, _CLONE_THREAD))
    steps.append(_allow_if("prlimit64", 2, _ALL_BITS, 0))
    steps.append(_allow_if("socketpair", 1, 0xF, _socket.SOCK_STREAM))  # which takes no address
    requests = (termios.FIOCLEX, termios.FIONBIO, termios.TCGETS)
    return b"".join(steps + [_allow_if("ioctl", 1, _ALL_BITS, one) for one in requests])


def _restrict_calls(has_landlock: bool, may_fork: bool) -> bool:
    own = b"".join(_allow_if(name, 0, _ALL_BITS, os.getpid()) for name in ("kill", "tgkill"))
    own += _allow_if("clone", 0, _NEW_NAMESPACES, 0) * may_fork
    steps = ctypes.create_string_buffer(common_filter(has_landlock) + own + _step(_RETURN, _REFUSE))
    program = struct.pack("HP", len(steps) // 8, ctypes.addressof(steps))
    return not _system_call(HARMLESS["prctl"], _SET_SECCOMP, _FILTER_MODE, program, 0, 0)


def _stand_in(descriptor: int) -> int | None:
    """None for one through which nothing can be changed, not even a position."""
    status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
    is_only_read = flags & os.O_ACCMODE == os.O_RDONLY
    if stat.S_ISSOCK(status.st_mode):
        ours, other = _socket.socketpair()
        other.shutdown(_socket.SHUT_WR)
        out_of_reach(other.detach())
        return ours.detach()
    if flags & os.O_PATH or (is_only_read and stat.S_ISCHR(status.st_mode)):
        return None
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return os.open(os.devnull, os.O_RDWR)
    own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    if not is_only_read:
        original, own = own, file_in_memory()
        os.sendfile(own, original, 0, LARGEST_FILE // 2)
        os.close(original)
        fcntl.fcntl(own, fcntl.F_SETFL, flags & os.O_APPEND)
    os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return own


def _replace_descriptors(kept: Collection[int]) -> None:
    # Those of the list, and no others: the listing's own number is free again by now.
    listed = [int(name) for name in os.listdir("/proc/self/fd")]
    for descriptor in [one for one in listed if os.path.lexists(f"/proc/self/fd/{one}")]:
        if descriptor in kept:
            continue
        try:
            own = _stand_in(descriptor) if descriptor > 1 else os.open(os.devnull, os.O_RDWR)
        except OSError:
            own = os.open(os.devnull, os.O_RDWR)
        if own is not None:
            os.dup2(own, descriptor)
            os.close(own)


def shared_mappings(own_prefix: str) -> list[tuple[int, int]]:
    """The address and size of each that can be written, but for files whose paths start so."""
    with open("/proc/self/maps", "rb", buffering=0) as file:
        found = _SHARED_MAPPING.findall(file.readall())
    own = os.fsencode(os.path.realpath(own_prefix))
    extents = (
        (int(start, 16), int(end, 16)) for start, end, path in found if not path.startswith(own)
    )
    return [(start, end - start) for start, end in extents]


def _unshare(mappings: Iterable[tuple[int, int]]) -> None:
    for address, size in mappings:
        content = b""
        # By the kernel, since a mapping may be longer than its file.
        with contextlib.suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:
            content = os.pread(memory.fileno(), min(size, _LARGEST_COPY), address)
        how = (mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON | _MAP_FIXED)
        if _system_call(HARMLESS["mmap"], address, size, *how, -1, 0) != address:
            raise OSError("A shared mapping could not be made private.")
        ctypes.memmove(address, content, len(content))


def confine(
    folders: Collection[str],
    kept: Collection[int],
    mappings: Iterable[tuple[int, int]],
    *,
    may_fork: bool,
) -> list[str]:
    """For this thread and those that it starts. Gives the guards that the kernel has.

    The descriptors that are `kept` stay shared. If it `may_fork`, its forks are confined alike.
    """
    _replace_descriptors(kept)
    _unshare(mappings)
    resource.setrlimit(resource.RLIMIT_FSIZE, (LARGEST_FILE, LARGEST_FILE))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _system_call(HARMLESS["prctl"], _DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    _system_call(HARMLESS["prctl"], _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    has_landlock = _restrict_writes(folders)
    return ["Landlock"] * has_landlock + ["seccomp"] * _restrict_calls(has_landlock, may_fork)
