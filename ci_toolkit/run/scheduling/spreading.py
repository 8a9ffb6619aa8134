"""The order for a suite that will not fit into --walltime: as much native code as early as can be.

Files take turns. One whose tests keep reaching new native functions, and do so quickly, gets more.
Tests that are remembered as long wait.
"""

import heapq
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from ci_toolkit.run.model import Case, Job, Result
from ci_toolkit.run.scheduling.scheduler import LONG_SECONDS, Unit

_JOBS_FOR_A_FIXTURE = 3  # in one turn, so that a shared fixture is not set up for each
_REPEAT_FACTOR = 10  # a test function seldom reaches anything new with other parameters
_LEAST_SECONDS = 0.05  # what a test is charged before its time is known


def _scattered(count: int) -> list[int]:
    """0 to count - 1, in an order whose every start is spread evenly: first, middle, quarters."""
    width = max(count - 1, 1).bit_length()
    return sorted(range(count), key=lambda place: f"{place:0{width}b}"[::-1])


def _function_of(job: Job) -> str:
    return job.cases[0].id.partition("[")[0]


def _grouped(jobs: Iterable[Job], key: Callable[[Job], str]) -> dict[str, list[Job]]:
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return groups


def spread(jobs: Sequence[Job]) -> list[Job]:
    """Every test function once, before any with a second of its parameters."""
    groups = list(_grouped(jobs, _function_of).values())
    turns = (
        (turn, place, groups[number][index])
        for place, number in enumerate(_scattered(len(groups)))
        for turn, index in enumerate(_scattered(len(groups[number])))
    )
    return [job for _, _, job in sorted(turns, key=lambda one: one[:2])]


class _File:
    """Its waiting jobs, and what its tests have cost and gained so far."""

    def __init__(self, jobs: Sequence[Job], recorded: Mapping[str, float]) -> None:
        self._recorded = recorded
        self.waiting = deque(sorted(spread(jobs), key=self._seconds_if_long))
        self.spent, self.gained = 0.0, 0
        self._begun: set[str] = set()

    def _seconds_if_long(self, job: Job) -> float:
        seconds = sum(self._recorded.get(case.id, 0) for case in job.cases)
        return seconds if seconds >= LONG_SECONDS else 0

    @property
    def cost(self) -> float:
        """Of its next job: seconds for each function that its tests have been first to reach."""
        job = self.waiting[0]
        cost = (self.spent + self._seconds_if_long(job)) / (1 + self.gained)
        return cost * _REPEAT_FACTOR if _function_of(job) in self._begun else cost

    def take_turn(self) -> Unit:
        count = _JOBS_FOR_A_FIXTURE if self.waiting[0].cases[0].group else 1
        taken = deque(self.waiting.popleft() for _ in range(min(count, len(self.waiting))))
        self._begun.update(map(_function_of, taken))
        self.spent += _LEAST_SECONDS * len(taken)
        return Unit(taken, _LEAST_SECONDS)


class _Home:
    """The files that one worker can run, which take turns."""

    def __init__(self, jobs: Iterable[Job], recorded: Mapping[str, float]) -> None:
        by_name = _grouped(jobs, lambda job: job.cases[0].file)
        # Neighbours by name tend to test the same code.
        names = sorted(by_name)
        self._places = {names[index]: place for place, index in enumerate(_scattered(len(names)))}
        self._files = [_File(by_name[name], recorded) for name in self._places]
        self._turns: list[tuple[float, int]] = []  # a heap, with outdated entries
        for place in self._places.values():
            self._line_up(place)

    def __len__(self) -> int:
        return len(self._files)

    @property
    def has_jobs(self) -> bool:
        return any(file.waiting for file in self._files)

    def _line_up(self, place: int) -> None:
        if self._files[place].waiting:
            heapq.heappush(self._turns, (self._files[place].cost, place))

    def note(self, case: Case, result: Result) -> None:
        if (place := self._places.get(case.file)) is not None:
            self._files[place].spent += result.seconds
            self._files[place].gained += result.newly_reached
            self._line_up(place)

    def next_unit(self) -> Unit | None:
        while self._turns:
            cost, place = heapq.heappop(self._turns)
            if (file := self._files[place]).waiting and cost == file.cost:
                unit = file.take_turn()
                self._line_up(place)
                return unit
        return None


class Spreader:
    """A worker keeps to its home. With more homes than workers, each gets a part of the time."""

    def __init__(
        self, recorded: Mapping[str, float], *, workers: int, end: float, start_seconds: float
    ) -> None:
        self._recorded, self._workers = recorded, workers
        self._end, self._start_seconds = end, start_seconds
        self._homes: dict[str, _Home] = {}
        self._stays_until: dict[str, float] = {}  # for each home that a worker has entered

    def add(self, jobs: Iterable[Job]) -> None:
        """Of homes that it has not had yet."""
        for home, own in _grouped(jobs, lambda job: job.home).items():
            self._homes[home] = _Home(own, self._recorded)

    def note(self, job: Job, case: Case, result: Result) -> None:
        if job.home in self._homes:
            self._homes[job.home].note(case, result)

    def next_unit(self, home: str | None, now: float, occupied: Container[str]) -> Unit | None:
        """For a worker of that home, or with None for a new one. No unit ends the worker."""
        entered = self._stays_until
        unseen = {name: len(one) for name, one in self._homes.items() if name not in entered}
        if home is None:
            open_homes = (name for name, one in self._homes.items() if one.has_jobs)
            home = min(
                open_homes, key=lambda name: (name in occupied, name in entered), default=None
            )
        elif now > entered.get(home, now) and any(name not in occupied for name in unseen):
            return None
        if home not in self._homes:
            return None
        if home in unseen:
            stay = (self._end - now) * self._workers * unseen[home] / sum(unseen.values())
            # At most half of the time goes into starting workers.
            entered[home] = now + max(stay, 2 * self._start_seconds)
        return self._homes[home].next_unit()
