"""A process that runs tests, as the host sees it: its start, its messages and its end."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from ci_toolkit import process
from ci_toolkit.agent.messages import Event, ForkRole, Order, Place, decode
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import RunStopped
from ci_toolkit.run.processes.streams import Connection, Reader
from ci_toolkit.run.processes.transcript import Transcript
from ci_toolkit.run.recorder import Blame

POLL_SECONDS = 0.25
# How long processes that a test left behind may go on, so that their races are still seen.
LINGER_SECONDS = 5.0
_SUBREAPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("subreaper.py")))
_NOT_UNDERSTOOD = "A test process sent the runner an unknown, malformed or untimely message."


def _out_of_memory_kills() -> list[str]:
    """The kernel's count of them, control groups' limits included."""
    with contextlib.suppress(OSError):
        return re.findall(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    return []


class Child(Transcript):
    def __init__(
        self, context: Context, name: str, blame: Blame | None, *, forks: bool = False
    ) -> None:
        super().__init__(context, name, blame)
        self.status: int | None = None
        self._context = context
        self._inbox: deque[Event] = deque()
        self._stop: RunStopped | None = None
        self._arrival = asyncio.Event()
        self._pipe, self._far_pipe = os.pipe()
        self._pipe_reader = Reader(self._pipe, self.add_output)
        self._channel = Connection(self._on_line, as_socket=forks)
        self._control: Connection | None = None
        self._subreaper: subprocess.Popen[bytes] | None = None
        self._parent: Child | None = None
        self._top = self  # the one that was spawned, whose subreaper is above all of its forks
        self._family = {name: self}  # it and those forks, as long as they are open
        self.is_closed = False
        self._earlier_kills = _out_of_memory_kills()

    @property
    def has_crashed(self) -> bool:
        """Its status does not always tell: a runtime that faults exits with 0."""
        return bool((self.status or 0) < 0 or self.crash or self.last_report or self.runtime_fault)

    @property
    def was_starved(self) -> bool:
        """Whether the kernel has killed for memory since this process began."""
        return _out_of_memory_kills() != self._earlier_kills

    def spawn(self, command: Sequence[str], variables: Mapping[str, str], *, talks: bool) -> None:
        """One that `talks` gets the numbers of its descriptors as a last argument."""
        context = self._context
        self._control = Connection(self._on_line, as_socket=True)
        control = self._control.far_ends[0]
        passed = self._channel.far_ends if talks else []
        line = ",".join(map(str, passed))
        stack_bytes = (context.suite.stack_mib or 0) * 1024 * 1024
        words = [*context.environment.launcher, *command, *[line] * talks]
        # Held open above the child: processes that lost our options find its logs by it.
        with self.logs.anchor.open("rb") as anchor:
            self._subreaper = process.start(
                [*_SUBREAPER, str(control), line, str(stack_bytes), *words],
                env=variables,
                cwd=context.workspace.cwd,
                stdout=self._far_pipe,
                stderr=self._far_pipe,
                pass_fds=[control, anchor.fileno(), *passed],
                start_new_session=True,
            )
        self._control.close_far_ends()
        self._close_far_ends()

    def fork_from(self, parent: "Child", role: ForkRole, place: Place | None = None) -> None:
        self._parent, self._top, self._family = parent, parent._top, parent._family
        self._family[self.name] = self
        order: Order = {
            "do": "fork",
            "name": self.name,
            "folder": str(self.logs.folder),
            "anchor": str(self.logs.anchor),
            "role": role,
            "place": place,
        }
        parent._channel.send(order, [*self._channel.far_ends, self._far_pipe])
        self._close_far_ends()

    def _close_far_ends(self) -> None:
        self._channel.close_far_ends()
        if self._far_pipe >= 0:
            os.close(self._far_pipe)
            self._far_pipe = -1

    def _on_line(self, line: bytes) -> None:
        event: Event | None = decode(line, Event)
        if event is None:
            self.reject(line.decode(errors="replace"))
        elif event["event"] == "gave-up":
            self._stop_run(event["message"], event["detail"])
        elif event["event"] == "spawned":
            # A fork that has been closed meanwhile is no longer listed.
            if child := self._family.get(event["name"]) if event["name"] else self:
                child.pid = event["pid"]
                if event["error"]:
                    child.add_output(f"Cannot fork: {event['error']}.\n".encode())
                    child._exited(1)
        elif event["event"] == "reaped":
            self._learn_pids()
            for child in self._family.values():
                if child.pid == event["pid"]:
                    child._exited(event["status"])
        else:
            self._inbox.append(event)
        self._arrival.set()

    def _learn_pids(self) -> None:
        """A fork's number comes from its parent, whose message may still be unread."""
        for child in list(self._family.values()):
            if child._parent and not child.pid:
                child._parent._channel.drain()

    def reject(self, message: object) -> RunStopped:
        """For what is no message, or none that may come now."""
        return self._stop_run(_NOT_UNDERSTOOD, str(message))

    def _stop_run(self, message: str, detail: str) -> RunStopped:
        self._recorder.problem(message, detail)  # at once, since nobody may be listening
        self._stop = RunStopped(message, detail)
        return self._stop

    def _exited(self, status: int) -> None:
        if self.status is None:
            self._channel.drain()
            self.status = status
            self._arrival.set()
            for fork in self._family.values():
                if fork._parent is self and not fork.pid:
                    fork._exited(status)

    def send(self, order: Order) -> None:
        self._channel.send(order)

    async def receive(self, deadline: float) -> Event | None:
        """None once it has exited. Raises TimeoutError at `deadline`, on the monotonic clock."""
        loop = asyncio.get_running_loop()
        while not (self._inbox or self._stop) and self.status is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self._arrival.clear()
            timer = loop.call_later(min(left, POLL_SECONDS), self._arrival.set)
            await self._arrival.wait()
            timer.cancel()
            # A report must not be read before the message that says whose it is.
            self._channel.drain()
            if not self._inbox and self.status is None:
                self.read_logs()
                self._notice_lost_subreaper()
                if self.runtime_is_stuck():
                    self.signal(signal.SIGKILL)
        if self._stop:
            raise self._stop
        return self._inbox.popleft() if self._inbox else None

    async def exits_within(self, seconds: float) -> bool:
        """For a process that has nothing more to say."""
        with contextlib.suppress(TimeoutError):
            if event := await self.receive(time.monotonic() + seconds):
                raise self.reject(event)
        return self.status is not None

    def _notice_lost_subreaper(self) -> None:
        """Without it, nobody would tell that a process has ended."""
        control = self._top._control
        if control and not control.is_open and not psutil.pid_exists(self.pid or -1):
            self._exited(-signal.SIGKILL)

    def take_output(self) -> str:
        self._pipe_reader.drain()
        return super().take_output()

    def memory(self) -> int:
        try:
            with open(f"/proc/{self.pid}/statm", "rb") as sizes:
                return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        except (OSError, IndexError):
            return 0

    def tree(self) -> list[psutil.Process]:
        """This process and all that came from it, even those whose parents are gone."""
        self._learn_pids()
        top = self._top._subreaper
        members = {}
        with contextlib.suppress(psutil.Error):
            for one in psutil.Process(top.pid).children(recursive=True) if top else ():
                with contextlib.suppress(psutil.Error, OSError):
                    if one.status() != psutil.STATUS_ZOMBIE and self._owns(one):
                        members[one.pid] = one
        return sorted(members.values(), key=lambda one: one.pid != self.pid)

    def _owns(self, one: psutil.Process) -> bool:
        if self._parent is None:
            return not any(fork._owns(one) for fork in self._family.values() if fork._parent)
        if self.pid in (one.pid, os.getsid(one.pid)):
            return True
        if any(ancestor.pid == self.pid for ancestor in one.parents()):
            return True
        options = one.environ().get(self._context.sanitizer.variables[0], "")
        return f"{self.logs.folder}/" in options

    async def linger(self) -> None:
        """After the process has exited: waits a little for those that it left behind."""
        deadline = time.monotonic() + LINGER_SECONDS
        while time.monotonic() < deadline and self.tree():
            await asyncio.sleep(0.05)

    def signal(self, number: int) -> None:
        if self.pid and self.status is None:
            with contextlib.suppress(OSError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        """Returns once nothing of the tree runs any more."""
        deadline = time.monotonic() + 10
        while (members := self.tree()) and time.monotonic() < deadline:
            for one in members:
                with contextlib.suppress(psutil.Error):
                    one.kill()
            time.sleep(0.005)

    def close(self) -> str:
        """Ends the whole tree and records its last reports. Returns the rest of its output."""
        if self.is_closed:
            return ""
        self.is_closed = True
        exited_itself = self.status is not None and self.status >= 0
        if len(self._family) > 1:
            self.kill()
        del self._family[self.name]
        if not self._family and self._top._control and self._top._subreaper:
            self._top._control.close()  # upon which the subreaper ends all that is left
            self._top._subreaper.wait()
        self.read_logs(final=True)
        output = self.take_output()
        self.record_hits(complete=exited_itself)
        self._pipe_reader.stop()
        os.close(self._pipe)
        self._close_far_ends()
        self._channel.close()
        self.logs.remove()
        self._python_stacks.remove(self.pid)
        return output
