"""What the supervisor needs from a kind of suite."""

import glob
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from ci_toolkit.agent.messages import Collected
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Job, Result, WorkerLost
from ci_toolkit.run.processes import postmortem
from ci_toolkit.run.processes.agents import Agents
from ci_toolkit.run.processes.child import Child
from ci_toolkit.run.recorder import Blame
from ci_toolkit.run.selection import Selection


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

    round: int
    number: int = 0
    name: str = ""
    home: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)  # its devices
    sanitized: bool = True  # or else on the interpreter that detects nothing
    timeout: float | None = None  # in place of each test's own
    tests: Sequence[Case] = ()  # all that it will run, if that is known: it needs only their files
    imports_all: bool = False  # every file of the suite, as plain pytest does
    explores: bool = False  # it runs for exploring's sake, and its own reports do not count
    is_sole: bool = False  # it has a session of pytest's to itself, with all of the run's tests


class Worker(ABC):
    reusable = False

    def __init__(self, context: Context, seat: Seat, blame: Blame | None) -> None:
        self._context, self._seat = context, seat
        self._child = Child(context, seat.name, blame)

    @abstractmethod
    async def run(self, job: Job, listener: Listener) -> None:
        """Gives a result for at least one of the job's tests, or raises WorkerLost."""

    def _deadline_for(self, own: float) -> float:
        """A test that is run apart is cancelled instead, since it has its result already."""
        return own if self._seat.tests else min(own, self._context.deadlines.running_tests)

    async def _stacks(self, *, is_agent: bool) -> str:
        left = self._context.deadlines.tests - time.monotonic()
        return await postmortem.stacks(self._child, is_agent=is_agent, within=left)

    def _still_running(self, case: Case, seconds: float) -> str:
        if seconds < (limit := self._context.timeout(case)):
            return f"Still running after {seconds:.0f} s, when --walltime ran out."
        return f"Still running after {limit:g} s."

    async def lend(self) -> Child:
        """Its process, ready for orders. The caller closes it."""
        raise WorkerLost("This kind of suite cannot run a test for exploring.")

    async def retire(self) -> None:  # noqa: B027 (optional)
        """Lets the worker end in good order."""

    def close(self) -> str:
        """Ends whatever is left of it, at once. Returns the output that no test has claimed."""
        return self._child.close()


class _InOrder:
    """Listens to tests that one worker after another runs in their order."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self.waiting = deque(cases)
        self.results: dict[Case, Result] = {}

    def result(self, case: Case, result: Result) -> None:
        self.results[case] = result

    def prepared(self, seconds: float) -> None:
        pass

    def next_test(self) -> str | None:
        return self.waiting[0].id if self.waiting else None


class Suite(ABC):
    checks_gil = True  # after importing the tests and after each one
    sees_loaded_modules = True
    can_run_apart = False  # any test, with or without the sanitizer
    start_seconds = 0.0  # what a new worker costs

    def __init__(self, context: Context, agents: Agents) -> None:
        self.context = context
        self.agents = agents

    @abstractmethod
    async def collect(self, selection: Selection) -> None:
        """Adds the tests as it finds them. Raises RunStopped if there is nothing to go on with."""

    @abstractmethod
    def jobs(self, cases: Sequence[Case]) -> list[Job]: ...

    @abstractmethod
    def worker(self, seat: Seat) -> Worker: ...

    async def run_apart(self, seat: Seat, *, in_one_thread: bool = False) -> dict[Case, Result]:
        """Runs the seat's tests once more, and records no result. Some may have none."""
        listener, devices = _InOrder(seat.tests), self._devices()
        jobs = {job.cases[0]: job for job in self.jobs(seat.tests)}
        try:
            while listener.waiting:
                name, home = self.context.new_worker_name(), jobs[listener.waiting[0]].home
                worker = self.worker(replace(seat, name=name, home=home, variables=devices))
                try:
                    while listener.waiting and worker.reusable:
                        job = jobs[listener.waiting.popleft()]
                        await worker.run(replace(job, in_one_thread=in_one_thread), listener)
                    if seat.is_sole:
                        await worker.retire()
                finally:
                    worker.close()
        except WorkerLost as lost:
            self.context.recorder.note(f"Tests could not be run again. {lost.message}")
        return listener.results

    async def cases_in(self, files: list[str]) -> list[Case]:
        """Collects files of other shards, so that their tests can be run apart."""
        return []

    def imported_all(self, case: Case) -> bool:
        """Whether this test's worker had imported all that the suite's own runner would."""
        return True

    def record_collection(self, found: Collected) -> list[Case]:
        """Records what an agent noticed while it imported these tests."""
        for error in found["errors"]:
            self.context.recorder.problem(**error)
        if found["gil"]:
            self.context.recorder.gil_came_on("after importing the tests")
        return [Case(**fields) for fields in found["cases"]]

    async def lend_worker(self, case: Case, number: int) -> Child:
        """A new process that can run this test, and the others of its home."""
        (job,), name = self.jobs([case]), self.context.new_worker_name()
        return await self.worker(
            Seat(1, number, name, job.home, self._devices(), explores=True)
        ).lend()

    def _devices(self) -> dict[str, str]:
        pool = self.context.suite.devices
        return {pool.variable: ",".join(pool.pool[: pool.per_worker])} if pool else {}

    async def finish(self, cases: Sequence[Case]) -> None:  # noqa: B027 (optional)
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
