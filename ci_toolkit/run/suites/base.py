"""What the supervisor needs from a kind of suite."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ci_toolkit.agent.messages import Collected, Holding
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Inventory, Job, Result, WorkerLost
from ci_toolkit.run.processes.agents import Agents
from ci_toolkit.run.processes.child import Child
from ci_toolkit.run.recorder import Blame


class Listener(Protocol):
    """The supervisor's side of one running job."""

    def result(self, case: Case, result: Result) -> None: ...

    def prepared(self, seconds: float) -> None:
        """The test has set up the fixtures that it shares with others."""

    def next_test(self) -> str | None:
        """Which test this worker gets next. After None it gets no other."""


@dataclass(frozen=True)
class Seat:
    """Where and for what a worker is started."""

    name: str
    number: int
    home: str
    round: int
    variables: Mapping[str, str]  # its devices
    sanitized: bool = True  # or else on the interpreter that detects nothing
    timeout: float | None = None  # in place of each test's own


class Worker(ABC):
    reusable = False

    def __init__(self, context: Context, seat: Seat, blame: Blame | None) -> None:
        self._context, self._seat = context, seat
        self._child = Child(context, seat.name, blame)

    @abstractmethod
    async def run(self, job: Job, listener: Listener) -> None:
        """Gives a result for at least one of the job's tests, or raises WorkerLost."""

    async def retire(self) -> None:  # noqa: B027 (optional)
        """Lets the worker end in good order."""

    def close(self) -> str:
        """Ends whatever is left of it, at once. Returns the output that no test has claimed."""
        return self._child.close()


class Suite(ABC):
    checks_gil = True  # after importing the tests and after each one
    sees_loaded_modules = True
    start_seconds = 0.0  # what a new worker costs

    def __init__(self, context: Context, agents: Agents) -> None:
        self.context = context
        self.agents = agents

    @abstractmethod
    async def collect(self) -> Inventory:
        """Raises RunStopped if there is nothing to go on with."""

    @abstractmethod
    def jobs(self, cases: Sequence[Case]) -> list[Job]: ...

    @abstractmethod
    def worker(self, seat: Seat) -> Worker: ...

    def lone_jobs(self, cases: Sequence[Case]) -> list[Job]:
        """For running failed tests again, each in a new worker. None where that is not done."""
        return []

    def record_collection(self, found: Collected) -> list[Case]:
        """Records what an agent noticed while it imported these tests."""
        for error in found["errors"]:
            self.context.recorder.problem(**error)
        if found["gil"]:
            self.context.recorder.gil_came_on("after importing the tests")
        return [Case(**fields) for fields in found["cases"]]

    def spawn_holding(self, child: Child, test: str, hold: Holding) -> None:
        """A new worker that can run this test, and that explores an object of the test's."""
        raise WorkerLost("Only a test of a pytest suite can give one.")

    async def finish(self) -> None:  # noqa: B027 (optional)
        """After the last test of a run that was not cut short."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Ends what `collect` left running."""


def expand(patterns: Sequence[str], folder: Path) -> list[str]:
    """Wildcards as a shell treats them: a pattern that matches nothing stays as it is."""
    return [
        match
        for pattern in patterns
        for match in sorted(glob.glob(pattern, root_dir=folder, recursive=True)) or [pattern]
    ]
