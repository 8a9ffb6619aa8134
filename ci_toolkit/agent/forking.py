"""Forks a process that collects tests: into the parts of a suite, and those into workers."""

import contextlib
import fcntl
import os
import signal
import warnings
from collections.abc import Callable
from time import sleep

from . import procfs
from .channel import host
from .messages import Exit, Fork, Place
from .runtime import Runtime, join_finished_threads, native, plant_faults
from .temporary_files import TemporaryFiles


def _fork(name: str) -> int | None:
    try:
        with warnings.catch_warnings():
            # Python counts the runtime's own thread. The forked canary is the real check.
            warnings.simplefilter("ignore", DeprecationWarning)
            return os.fork()
    except OSError as error:
        host.send({"event": "spawned", "name": name, "pid": 0, "error": str(error.strerror)})
        return None


def _fork_orphan(name: str) -> bool:
    """True in the new process, which the subreaper adopts.

    As a child of this one, it would be killed by an exit handler that tidies up after the tests.
    """
    if between := _fork(name):
        with contextlib.suppress(ChildProcessError):  # an import may have had SIGCHLD ignored
            os.waitpid(between, 0)
    if between != 0:
        return False
    parent = os.getpid()
    if (pid := _fork(name)) == 0:
        while os.getppid() == parent:
            sleep(0.001)
        return True
    if pid:
        host.send({"event": "spawned", "name": name, "pid": pid, "error": ""})
    os.kill(parent, signal.SIGKILL)  # in any exit, the runtime would print its suppressions' hits
    return False


class Forker:
    def __init__(self, runtime: Runtime, own_processes: Callable[[], set[int]]) -> None:
        self._runtime, self._own_processes = runtime, own_processes
        self._own_files = set(procfs.open_files().values())
        self._made = TemporaryFiles()
        # Such a runtime starts a thread of its own in each fork, and notices lost ones by itself.
        self._compares_threads = runtime.settings["compares_threads"]
        self._threads_if_alone = int(self._compares_threads)
        self._has_lost_threads = False
        self._has_inherited_processes = False
        self._anchor = 0

    def was_always_alone(self) -> bool:
        """No thread has been started, and nothing was reported, here or before a fork."""
        is_alone = native.threads_started() == self._threads_if_alone
        return is_alone and not self._runtime.has_symbolized()

    def has_processes(self) -> bool:
        """Whether the imports have left one running."""
        children = procfs.children() - self._own_processes()
        return self._has_inherited_processes or bool(children - procfs.symbolizers(children))

    def _project_files(self) -> dict[int, str]:
        """What the project's imports have left open."""
        symbolizer = procfs.symbolizer_pipes()
        logs = os.path.dirname(os.path.realpath(self._runtime.folder))  # a fork opens its own
        return {
            descriptor: target
            for descriptor, target in procfs.open_files().items()
            if target not in self._own_files
            and descriptor not in symbolizer
            and not target.startswith(("/dev/", "/proc/", "/sys/", f"{logs}/"))
        }

    def hazard(self) -> str:
        """Something that forked workers would share and spoil for each other."""
        made = self._made.one_that_is_left()
        for descriptor, target in self._project_files().items():
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            if not target.startswith("/"):
                return f"importing the tests left a {target.partition(':')[0]} open"
            if flags & os.O_ACCMODE != os.O_RDONLY and not flags & os.O_APPEND:
                return f"importing the tests left {os.path.basename(target)} open for writing"
        return made and f"importing the tests made {made}, which forks would share"

    def _read_positions(self) -> dict[int, int]:
        return {
            descriptor: os.lseek(descriptor, 0, os.SEEK_CUR)
            for descriptor in self._project_files()
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            and os.path.isfile(f"/proc/self/fd/{descriptor}")
        }

    def fork(self, order: Fork) -> bool:
        """In the middle of collecting. True in the new process, which goes on with that."""
        join_finished_threads()
        was_alone, has_processes = self.was_always_alone(), self.has_processes()
        if not self._fork(order, self._read_positions()):
            return False
        self._has_inherited_processes = has_processes
        self._threads_if_alone = native.threads_started() if was_alone else -1
        if was_alone:
            native.resume_skipping(True)
        return True

    def serve(self) -> Place | Exit:
        """Returns in each new worker with its place, and here with the order to exit."""
        read_positions = self._read_positions()
        while (order := host.receive_or_exit(Fork))["do"] == "fork":
            if self._fork(order, read_positions):
                if order["place"]:
                    return order["place"]
                if self._has_lost_threads:
                    os.write(2, b"multi-threaded fork\n")
                else:
                    plant_faults(self._runtime.settings)
                os._exit(0)
        return order

    def _fork(self, order: Fork, read_positions: dict[int, int]) -> bool:
        pipes, host.descriptors = host.descriptors[:3], host.descriptors[3:]
        has_company = not self._compares_threads and len(procfs.threads()) > 1
        if not _fork_orphan(order["name"]):
            for pipe in pipes:
                os.close(pipe)
            return False
        os.setsid()
        self._has_lost_threads |= has_company
        orders, events, output = pipes
        host.leave_to_parent()
        if order["role"] == "part":  # both are one socket
            os.close(events)
            events = orders
        host.connect(orders, events)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        # Kept open: children that lost our options find their worker by it.
        if self._anchor:
            os.close(self._anchor)
        self._anchor = os.open(order["anchor"], os.O_RDONLY)
        self._runtime.enter(order["folder"])
        self._own_files.update(
            os.readlink(f"/proc/self/fd/{descriptor}") for descriptor in (orders, 1, self._anchor)
        )
        for descriptor, position in read_positions.items():
            own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(own, position, os.SEEK_SET)
            os.dup2(own, descriptor, inheritable=os.get_inheritable(descriptor))
            os.close(own)
        return True
