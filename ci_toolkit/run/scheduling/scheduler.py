"""Decides which job runs next, and where. It starts nothing and never reads a clock.

Jobs wait in units: runs of jobs that one worker should take in order. A lane is one worker's
place in the schedule. It claims the longest waiting unit, and when none is left, half of what
another lane has not reached yet. Lanes get slots in the order in which they asked.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ci_toolkit.run.model import Job
from ci_toolkit.run.scheduling.durations import Estimates

# A test that is known to take this long is placed by itself, so that it can start early.
LONG_SECONDS = 0.2
# A fixture that is set up faster than this is not worth keeping its tests together for.
CHEAP_SETUP_SECONDS = 0.25


@dataclass(eq=False)
class Unit:
    jobs: deque[Job]
    seconds_per_job: float
    setup_seconds: float | None = 0  # of its shared fixtures; None until that has been seen
    pinned: bool = False
    timed_jobs: int = 0

    @property
    def seconds(self) -> float:
        return self.seconds_per_job * len(self.jobs)


@dataclass(eq=False)
class Lane:
    seat: int  # the lowest number that no other lane has
    home: str
    unit: Unit
    running: Job | None = None
    promised: bool = False  # its worker was told what comes next, so that job stays
    last: bool = False  # takes nothing further
    setup_seconds: float = field(default=0, repr=False)  # within the running job


def _is_long(job: Job, estimates: Estimates) -> bool:
    return estimates.recorded.get(job.cases[0].id, 0) >= LONG_SECONDS


def make_units(jobs: Iterable[Job], estimates: Estimates) -> list[Unit]:
    """Tests that share a fixture form a unit, as do the quick tests of a file."""
    runs: dict[object, list[Job]] = {}
    for number, job in enumerate(jobs):
        case = job.cases[0]
        if job.alone or (not case.group and _is_long(job, estimates)):
            key: object = number
        elif case.pinned:
            key = (job.home, case.group)
        else:
            key = (job.home, job.weight, case.group, "" if case.group else case.file)
        runs.setdefault(key, []).append(job)
    units = []
    for run in runs.values():
        seconds = sum(estimates[case.id] for job in run for case in job.cases)
        first = run[0].cases[0]
        units.append(Unit(deque(run), seconds / len(run), None if first.group else 0, first.pinned))
    return units


def in_given_order(jobs: Sequence[Job]) -> list[Unit]:
    return [Unit(deque(jobs), 1, pinned=True)] if jobs else []


class Scheduler:
    def __init__(
        self, budget: int, *, start_seconds: float = 0, longest_first: bool = True
    ) -> None:
        self.budget = budget
        self.lanes: list[Lane] = []
        self.most_lanes = budget  # fewer where memory is short
        self.start_seconds = start_seconds  # what a new worker costs
        self.is_stopped = False  # gives out no job that a worker has not been promised
        self._longest_first = longest_first
        self._free = budget
        self._queues: dict[int, list[tuple[float, int, Unit]]] = {}  # heaps, by slots needed
        self._waiting: deque[Lane] = deque()
        self._arrivals = itertools.count()
        self._under_way = False
        # Asked when no unit waits: for a lane of that home, or with None for a new lane.
        self.source: Callable[[str | None], Unit | None] = lambda home: None

    def slots(self, job: Job) -> int:
        """A job heavier than the budget takes all of it, and so runs alone."""
        return min(job.weight, self.budget)

    @property
    def is_done(self) -> bool:
        return not self.lanes and not self._refilled_heads(None)

    def add(self, unit: Unit, *, urgent: bool = False) -> None:
        rank = float("-inf") if urgent else -unit.seconds if self._longest_first else 0
        queue = self._queues.setdefault(self.slots(unit.jobs[0]), [])
        heapq.heappush(queue, (rank, next(self._arrivals), unit))

    def withdraw(self) -> list[Job]:
        """Takes back the jobs that may run anywhere, in any order."""
        jobs: list[Job] = []
        queued = [unit for queue in self._queues.values() for *_, unit in sorted(queue)]
        self._queues = {}
        for unit in queued:
            if unit.pinned:
                self.add(unit)
            else:
                jobs += unit.jobs
        for lane in (lane for lane in self.lanes if not lane.unit.pinned):
            own = list(lane.unit.jobs)
            lane.unit.jobs = deque(own[:1])  # its worker may have been told of that one
            jobs += own[1:]
        return jobs

    def _heads(self) -> list[tuple[int, Unit]]:
        """The first unit of each weight, with its slots, the most pressing first."""
        ranked = sorted((queue[0][:2], slots) for slots, queue in self._queues.items())
        return [(slots, self._queues[slots][0][2]) for _, slots in ranked]

    def _refilled_heads(self, home: str | None) -> list[tuple[int, Unit]]:
        if not self._queues and (unit := self.source(home)):
            self.add(unit)
        return self._heads()

    def _take(self, slots: int) -> Unit:
        unit = heapq.heappop(self._queues[slots])[2]
        if not self._queues[slots]:
            del self._queues[slots]
        return unit

    def _take_at_home(self, home: str, slots: int, head: Unit) -> Unit | None:
        """None if the worker should rather make way for a new one, which takes `head`."""
        if head.jobs[0].alone:
            return None
        if head.jobs[0].home == home:
            return self._take(slots)
        queue = self._queues[slots]
        own = (one for one in queue if (job := one[2].jobs[0]).home == home and not job.alone)
        first = min(own, default=None)
        # A long test should start early. But that costs two starts: this home needs one again.
        if not first or head.seconds_per_job - first[2].seconds_per_job > 2 * self.start_seconds:
            return None
        queue.remove(first)
        heapq.heapify(queue)
        return first[2]

    def dispatch(self) -> list[Lane]:
        """Gives out the free slots. Returns the lanes, old or new, that now have a job to run."""
        started = []
        while self._waiting and self.slots(self._waiting[0].unit.jobs[0]) <= self._free:
            started.append(self._start(self._waiting.popleft()))
        while not self._waiting and self._free and (unit := self._unit_for_new_lane()):
            seats = {lane.seat for lane in self.lanes}
            seat = next(number for number in itertools.count() if number not in seats)
            self.lanes.append(Lane(seat, unit.jobs[0].home, unit, last=unit.jobs[0].alone))
            started.append(self._start(self.lanes[-1]))
        return started

    def _start(self, lane: Lane) -> Lane:
        lane.running, lane.promised, lane.setup_seconds = lane.unit.jobs.popleft(), False, 0
        self._free -= self.slots(lane.running)
        return lane

    def _unit_for_new_lane(self) -> Unit | None:
        if self.is_stopped or len(self.lanes) >= self.most_lanes:
            return None
        heads = self._refilled_heads(None)
        if not heads:
            # Workers that start together cost no more time than one does.
            return self._steal(None, self.start_seconds if self._under_way else 0)
        heaviest_running = max(
            (self.slots(one.running) for one in self.lanes if one.running), default=0
        )
        for slots, _ in heads:
            if slots <= self._free:
                return self._take(slots)
            # Lighter jobs may pass only while jobs as heavy as this one are being served.
            if slots > heaviest_running:
                break
        return None

    def _steal(self, thief: Lane | None, start_seconds: float) -> Unit | None:
        victims = [
            lane
            for lane in self.lanes
            if lane is not thief
            and self._worth_splitting(lane, start_seconds)
            and (lane.home == thief.home if thief else self.slots(lane.unit.jobs[-1]) <= self._free)
        ]
        if not victims:
            return None
        victim = max(victims, key=lambda lane: lane.unit.seconds)
        unit = victim.unit
        count = (len(unit.jobs) - victim.promised + 1) // 2
        taken = deque(reversed([unit.jobs.pop() for _ in range(count)]))
        return Unit(taken, unit.seconds_per_job, unit.setup_seconds, timed_jobs=unit.timed_jobs)

    @staticmethod
    def _worth_splitting(lane: Lane, start_seconds: float) -> bool:
        unit = lane.unit
        if unit.pinned or unit.setup_seconds is None or len(unit.jobs) <= lane.promised:
            return False
        cost = unit.setup_seconds + start_seconds
        if cost < CHEAP_SETUP_SECONDS:
            return True
        # Setting up twice must save clearly more than it costs, by times that were really seen.
        return unit.timed_jobs > 0 and unit.seconds / 2 > 2 * cost

    def promise(self, lane: Lane) -> Job | None:
        """The job that this lane will run next. After None it takes no other."""
        lane.last |= self.is_stopped and not lane.promised
        if not lane.unit.jobs and not lane.last:
            heads = self._refilled_heads(lane.home)
            if not heads:
                lane.unit = self._steal(lane, 0) or lane.unit
            else:
                lane.unit = self._take_at_home(lane.home, *heads[0]) or lane.unit
        lane.last = lane.last or not lane.unit.jobs
        lane.promised = not lane.last
        return None if lane.last else lane.unit.jobs[0]

    def prepared(self, lane: Lane, seconds: float) -> None:
        """The lane's running job spent this long on fixtures that it shares."""
        lane.setup_seconds = seconds
        lane.unit.setup_seconds = max(lane.unit.setup_seconds or 0, seconds)

    def timed(self, lane: Lane, unit: Unit, seconds: float) -> None:
        """The lane's running job, from `unit`, took this long."""
        unit.timed_jobs += 1
        own = max(seconds - lane.setup_seconds, 0)
        unit.seconds_per_job += (own - unit.seconds_per_job) / unit.timed_jobs
        unit.setup_seconds = unit.setup_seconds or 0

    def finish(self, lane: Lane, *, retire: bool) -> bool:
        """Frees the lane's slots. True if it now waits for its next job, False if it is closed."""
        assert lane.running is not None
        self._under_way = True
        self._free += self.slots(lane.running)
        lane.running = None
        if not retire and self.promise(lane):
            self._waiting.append(lane)
            return True
        self.lanes.remove(lane)
        if lane.unit.jobs:
            self.add(lane.unit, urgent=True)
        return False

    def explain(self) -> str:
        """What is running, what waits, and why."""
        lines = [f"{self.budget - self._free} of {self.budget} slots in use"]
        for lane in self.lanes:
            if lane.running:
                lines.append(f"  running: {lane.running.name} ({self._needs(lane.running)})")
        for place, lane in enumerate(self._waiting):
            job = lane.unit.jobs[0]
            why = "is behind a heavier test" if place else self._lacks(job)
            lines.append(f"  waiting: {job.name} {why}")
        for lane in self.lanes:
            if count := len(lane.unit.jobs) - (lane.running is None):
                shared = lane.unit.jobs[0].cases[0].group
                why = f"share the fixtures of {shared}" if shared else "are next in their file"
                lines.append(f"  waiting: {count} in seat {lane.seat}, which {why}")
        for slots, unit in self._heads():
            job, behind = unit.jobs[0], len(self._queues[slots]) - 1
            why = self._lacks(job) if slots > self._free else "is behind a heavier test"
            lines.append(f"  waiting: {job.name} {why}; {behind} more groups follow it")
        return "\n".join(lines)

    def _needs(self, job: Job) -> str:
        if job.weight > self.budget:
            return f"{job.weight} threads, so all {self.budget} slots"
        return f"{job.weight} slot{'s' * (job.weight > 1)}"

    def _lacks(self, job: Job) -> str:
        return f"needs {self._needs(job)}, with {self._free} free"


class DevicePool:
    """Gives each worker the devices that the fewest other workers hold."""

    def __init__(self, names: Iterable[str], per_worker: int) -> None:
        self._holders = dict.fromkeys(names, 0)
        self._per_worker = per_worker

    def take(self) -> list[str]:
        names = sorted(self._holders, key=self._holders.__getitem__)[: self._per_worker]
        for name in names:
            self._holders[name] += 1
        return names

    def give_back(self, names: Iterable[str]) -> None:
        for name in names:
            self._holders[name] -= 1
