"""A script that starts one test process, and outlives the toolkit just long enough to end it.

    python subreaper.py CONTROL_SOCKET AGENTS_DESCRIPTORS STACK_BYTES COMMAND...

Every orphan below it becomes its child, so no daemon escapes. It says which process it started
and how each child ended. When the socket closes, which the kernel does even after SIGKILL, it
kills them all. It imports only the standard library, to start quickly.
"""

import contextlib
import ctypes
import json
import os
import resource
import select
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ci_toolkit.agent.messages import Reaped, Spawned

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_PTRACER = 0x59616D61
# When memory runs out, the kernel should pick a test and not the process that reports on it.
_OOM_PREFERENCE = b"500"


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _become(command: list[str], stack_bytes: int, toolkit: int) -> None:
    os.setsid()
    _prctl(_PR_SET_PTRACER, toolkit)
    # A shell ignores Ctrl-C in its background jobs, and tests expect to be able to raise it.
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as score:
        score.write(_OOM_PREFERENCE)
    if stack_bytes:
        most = resource.getrlimit(resource.RLIMIT_STACK)[1]
        wanted = stack_bytes if most == resource.RLIM_INFINITY else min(stack_bytes, most)
        resource.setrlimit(resource.RLIMIT_STACK, (wanted, most))
    try:
        os.execvp(command[0], command)
    except OSError as error:
        os.write(2, os.fsencode(f"Cannot start {command[0]}: {error.strerror}.\n"))


def _tell(control: int, event: "Spawned | Reaped") -> None:
    os.write(control, json.dumps(event).encode() + b"\n")


def _report_until_closed(control: int, wakeup: int) -> None:
    while True:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(ended[1])
                _tell(control, {"event": "reaped", "pid": ended[0], "status": status})
        if control in select.select([control, wakeup], [], [])[0]:
            return
        if signal.SIGTERM in os.read(wakeup, 4096):
            return


def main() -> None:
    control, passed, stack_bytes = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    os.set_inheritable(control, False)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    toolkit = os.getppid()
    pid = os.fork()
    if pid == 0:
        try:
            _become(sys.argv[4:], stack_bytes, toolkit)
        finally:
            os._exit(127)
    try:
        for descriptor in set(filter(None, passed.split(","))):
            os.close(int(descriptor))
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(1, 2)
        wakeup, notify = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(notify)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        _tell(control, {"event": "spawned", "name": "", "pid": pid, "error": ""})
        _report_until_closed(control, wakeup)
    finally:
        # The children of each one that dies come here in turn.
        while children := _children():
            for child in children:
                with contextlib.suppress(OSError):
                    os.kill(child, signal.SIGKILL)
            for child in children:
                os.waitpid(child, 0)


if __name__ == "__main__":
    main()
