"""A shard as a process on this machine."""

import subprocess
from collections.abc import Callable

from ci_toolkit import process
from ci_toolkit.executors.command import CommandLine


class LocalProcess:
    def __init__(self, command: CommandLine) -> None:
        # Standard output holds the shard's own summary, which the merged one replaces.
        self._child = process.start(
            command.program(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, new_session=True
        )

    def follow(self, on_line: Callable[[str], None]) -> int:
        with self._child, process.guard_group(self._child.pid):
            assert self._child.stderr is not None
            for line in self._child.stderr:
                on_line(line.decode(errors="replace").rstrip("\r\n"))
            return self._child.wait()

    def interrupt(self) -> None:
        self._child.terminate()

    def kill(self) -> None:
        self._child.kill()
