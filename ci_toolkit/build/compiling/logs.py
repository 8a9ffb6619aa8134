"""Runs the commands of one step into its log, and says why it failed."""

import errno
import os
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.errors import BuildError
from ci_toolkit.progress import Progress
from ci_toolkit.redaction import redact, secret_values

_SHOWN_LINES = 20
_LONGEST_LINE = 400
_PHASE = re.compile(r"^\[ *\d+\.\d s\] .*\n", re.MULTILINE)
_ERROR = re.compile(r"\berror(?:\[\w+\])?:|\bERROR:|\w+Error:|^CMake Error")


def telling_end(lines: Sequence[str]) -> str:
    """The end of a log, after its first error: a parallel build goes on for a while after one."""
    lines = [line[:_LONGEST_LINE] for line in lines if line.strip()]
    start = max(len(lines) - _SHOWN_LINES, 0)
    first = next((i for i, line in enumerate(lines[:start]) if _ERROR.search(line)), None)
    if first is None:
        return "\n".join(lines[start:])
    return "\n".join([*lines[first : min(first + 6, start)], "...", *lines[start:]])


class StepFailed(BuildError):
    reason = ""  # what the message says went wrong


class StepLog:
    def __init__(
        self,
        name: str,
        path: Path,
        progress: Progress,
        launcher: Sequence[str],
        *,
        hint: str = "",
        append: bool = False,
    ) -> None:
        self.name = name
        self.path = path
        self._progress = progress
        self._launcher = launcher
        self._hint = hint
        self._secrets = secret_values()
        self._started = time.monotonic()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if append else "wb") as file:
            self._start = file.tell()

    def hide(self, variables: Mapping[str, str]) -> None:
        """Keeps the secrets among a build's own variables out of the log."""
        self._secrets = [*self._secrets, *secret_values(variables)]

    def output(self) -> str:
        """What this attempt's commands printed."""
        text = self.path.read_bytes()[self._start :].decode(errors="replace")
        return _PHASE.sub("", text)

    def phase(self, doing: str) -> None:
        """Time-stamped, so that a log also shows where the time went."""
        self._progress.line(self.name, doing)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(
                redact(f"[{time.monotonic() - self._started:6.1f} s] {doing}\n", self._secrets)
            )

    def run(
        self, command: process.Command, *, env: Mapping[str, str], cwd: Path, doing: str = ""
    ) -> None:
        self.phase(doing or shlex.join(map(str, command)))
        with self.path.open("a", encoding="utf-8", buffering=1) as file:

            def record(line: str) -> None:
                # Makefiles and back ends pass over failed writes, and would leave files cut short.
                if os.strerror(errno.ENOSPC) in line or "Disk quota exceeded" in line:
                    raise OSError(errno.ENOSPC, line, str(cwd))
                line = redact(line, self._secrets)
                file.write(line + "\n")
                if line.strip():
                    self._progress.line(self.name, line)

            status = process.stream([*self._launcher, *command], record, env=env, cwd=cwd)
        if status:
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise self.failure(f"{doing or 'a command'} {ending}")

    def failure(self, reason: str, advice: str = "") -> StepFailed:
        """`advice` says what to do, and goes into the first line."""
        error = StepFailed(
            f"Building {self.name} failed: {reason}. {advice}".strip(),
            detail=telling_end(self.output().splitlines()),
            hint=f"{self._hint}\nThe whole log: {self.path}".strip(),
        )
        error.reason = reason
        return error
