"""The runner's units: a case is a test, a job is what a worker is handed, a result comes back."""

from dataclasses import dataclass, field

from ci_toolkit.events import Outcome

AGENT_PACKAGE = "_ci_toolkit_agent"  # a name of its own, so that tests can import any ci_toolkit


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    file: str = ""
    group: str = ""  # tests that share a fixture have the same
    pinned: bool = False  # the group must stay in one worker
    own_worker: bool = False  # its file shares a worker with no other
    weight: int = 1  # how many threads it keeps busy
    single_threaded_reason: str = ""
    declared_timeout: float = 0  # the project's own limit, meant for a faster interpreter
    skipped: str | None = None  # why, if its recipe skips it, or its file did when imported
    threaded_file: bool = False  # its file runs several tests at once


@dataclass(frozen=True, slots=True)
class Job:
    cases: tuple[Case, ...]  # more than one only where a process runs tests at the same time
    weight: int = 1
    home: str = ""  # a worker takes only jobs of the home that it was started for
    alone: bool = False  # gets a new worker, which then takes nothing else
    attempt: int = 1
    faults: int = 0  # of the infrastructure, so far
    in_one_thread: bool = False  # even under --threads

    @property
    def name(self) -> str:
        more = len(self.cases) - 1
        return self.cases[0].id + (f" and {more} more" if more else "")


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    seconds: float = 0
    message: str = ""
    detail: str = ""
    output: str = ""
    threaded: bool = False
    called: bool = True
    by_report: bool = False  # as in `events.TestFinished`
    newly_reached: int = 0  # native operations that no test had called before

    @property
    def is_failure(self) -> bool:
        return self.outcome in ("failed", "crashed", "timeout")


@dataclass(frozen=True)
class Inventory:
    """What collection found, in some or all of a suite's files."""

    cases: list[Case]
    files: list[str] = field(default_factory=list)  # that were read, even if they hold no test
    deselected: dict[str, dict[str, int]] = field(default_factory=dict)  # by file, then by reason
    max_failures: int = 0  # the project's -x or --maxfail
    worker_memory: int = 0  # bytes that a process held once it had imported the tests


@dataclass(eq=False)
class RunStopped(Exception):
    """The run cannot go on, and is incomplete for this reason."""

    message: str
    detail: str = ""


class TestsStopped(RunStopped):
    """The remaining tests are not run, but exploring still is."""

    __test__ = False  # not a class of tests, whatever pytest makes of the name


@dataclass(eq=False)
class WorkerLost(RunStopped):
    """A worker ended, or never answered, while no test was running in it."""

    file: str = ""  # the one that it was collecting, if any
