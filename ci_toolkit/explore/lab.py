"""The processes that explore, and the orders that the host gives them."""

import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import psutil

from ci_toolkit import events
from ci_toolkit.agent.explore.trial_limits import BUSY_SECONDS, LONGEST_SECONDS
from ci_toolkit.agent.explore_messages import (
    Arrived,
    ExploreOrder,
    ExploreTask,
    Exploring,
    Mode,
    Outcome,
    Passed,
    Replayed,
    Spot,
    Surveyed,
    Trial,
    Tried,
)
from ci_toolkit.environment.model import NATIVE_MODULE
from ci_toolkit.findings.judge import Ruling
from ci_toolkit.findings.memory import Circumstances
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, WorkerLost
from ci_toolkit.run.processes.child import Child
from ci_toolkit.run.suites.base import Suite
from ci_toolkit.sanitizer.headings import REPORT_START
from ci_toolkit.sanitizer.model import Report
from ci_toolkit.sanitizer.parser import parse_text

# A station keeps a worker for the tests of each group of files: a few, or as many as are cheap.
_FEW_WORKERS, _MOST_WORKERS, _WORKERS_BYTES = 3, 24, 512 * 1024 * 1024
_MOST_LOSSES = 3  # in a row, of processes that never got ready
# Following a test's operations slows it, and so does a second thread.
_SLOWDOWN, _LEAST_SECONDS = 20, 20.0
_LARGEST_PART = 0.05  # of the budget, for waiting on one test

Purpose = Literal["scout", "scout-python", "describe", "transcribe", "visit"]


def trial(
    mode: Mode,
    *threads: Iterable[str],
    setup: Sequence[str] = (),
    modules: Iterable[str] = (),
    subjects: Sequence[str] = (),
    stops: Sequence[Spot] = (),
) -> Trial:
    return {
        "do": "try",
        "mode": mode,
        "modules": sorted(set(modules)),
        "setup": list(setup),
        "threads": list(map(list, threads)),
        "subjects": list(subjects),
        "stops": list(stops),
    }


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    ruled: Sequence[tuple[Report, Ruling]] = ()  # without those that are suppressed
    python: Mapping[int, events.PythonStack] = field(default_factory=dict)  # by the reports' tokens

    starts: Sequence[int] = ()  # of each report in the log

    def between(self, start: int, end: int) -> "Answer":
        """With only the reports in that part of its log."""
        ruled = [one for one, at in zip(self.ruled, self.starts, strict=True) if start <= at < end]
        return Answer(self.outcome, ruled, self.python)

    @property
    def faults(self) -> list[Report]:
        reports = (report for report, ruling in self.ruled if ruling.standing != "set aside")
        return [one for one in reports if one.is_crash or "use-after-free" in one.kind]

    @property
    def fault(self) -> str:
        """What went wrong that is no race. It completes "The call ..."."""
        for report in self.faults:
            return f"crashed ({report.kind})" if report.is_crash else "used freed memory"
        return self.outcome.get("cause", "")


Try = Callable[[Trial], Awaitable[Answer]]
OnArrival = Callable[[Arrived, Try], Awaitable[None]]


class _Lost(Exception):
    """The process has died or hung. That costs what it was doing."""


class _Process:
    def __init__(self, context: Context, child: Child, hits: Counter[str]) -> None:
        self._context, self.child, self._hits = context, child, hits
        self._inherited_hits: Counter[str] = Counter()

    async def check(self) -> Exploring:
        """With a planted fault, so that a fork which sees nothing cannot pass for clean."""
        ready: Exploring = await self.receive(self._context.collection_timeout, "exploring")
        if self._context.environment.is_sanitized:
            before = self._hits.copy()
            sanitizer = self._context.sanitizer
            plant = sanitizer.plants[-1]
            name = "planted_turn" if sanitizer.compares_threads else plant["call"]
            call = f"{NATIVE_MODULE}.{name}()"
            answer = await self.run(trial("turns", [call], [call], modules=[NATIVE_MODULE]))
            self._inherited_hits = self._hits - before
            self._hits.subtract(self._inherited_hits)
            if not any(report.kind == plant["kind"] for report, _ in answer.ruled):
                parts = (answer.fault, answer.outcome.get("log"), answer.outcome.get("output"))
                detail = "\n".join(filter(None, parts))
                raise WorkerLost(
                    f"The {plant['fault']} that was planted for exploring was not caught.", detail
                )
        return ready

    async def receive(self, seconds: float, *events: str) -> Any:
        end = time.monotonic() + seconds
        while True:
            try:
                message = await self.child.receive(end)
            except TimeoutError:
                raise _Lost from None
            if message is None:
                raise _Lost
            if message["event"] in events:
                return message
            if message["event"] != "prepared":
                raise self.child.reject(message)

    async def run(self, order: ExploreOrder, seconds: float = 0) -> Answer:
        self.child.send(order)
        tried: Tried = await self.receive(seconds + 5 * LONGEST_SECONDS, "tried")
        outcome, context = tried["outcome"], self._context
        context.native_calls.explored(outcome)
        if not (log := outcome.get("log")):
            return Answer(outcome)
        parsed = parse_text(log.encode("latin-1").decode(errors="replace"))
        self._hits.update(Counter(parsed.hits) - self._inherited_hits)
        seen, ruled = Circumstances(context.python_stacks.of(parsed.reports)), []
        every, starts = (found.start() for found in REPORT_START.finditer(log)), []
        for pid in {report.pid for report in parsed.reports if report.pid}:
            context.python_stacks.remove(pid)
        for report in parsed.reports:
            ruling, start = context.recorder.judge.rule_on(report, seen), next(every, len(log))
            if ruling.standing == "suppressed":
                self._hits[ruling.reason] += 1
            else:
                ruled.append((report, ruling))
                starts.append(start)
        return Answer(outcome, ruled, seen.python, starts)


def _private_bytes(child: Child) -> int:
    """Without what a fork shares with its collector, and with its symbolizer."""
    with contextlib.suppress(psutil.Error):
        if not child.is_closed:
            return sum(one.memory_full_info().uss for one in child.tree())
    return 0


class Station:
    """What one core works with: a process that has only the project, and workers with its tests."""

    def __init__(self, suite: Suite, task: ExploreTask, number: int) -> None:
        self._suite, self._context, self._task, self._number = suite, suite.context, task, number
        self._processes: dict[str | None, _Process] = {}  # by home, the last used last
        self._hits: Counter[str] = Counter()
        self._losses = 0
        self.ready: Exploring | None = None

    async def _process(self, case: Case | None) -> _Process:
        home = self._suite.jobs([case])[0].home if case else None
        found = self._processes.pop(home, None)
        if found and found.child.is_closed:
            found = None
        if not found:
            self._make_room()
        self._processes[home] = found or await self._start(case)
        return self._processes[home]

    def _make_room(self) -> None:
        homes, used = [one for one in reversed(self._processes) if one is not None], 0
        for count, home in enumerate(homes if len(homes) >= _FEW_WORKERS else (), start=2):
            used += _private_bytes(self._processes[home].child)
            if count > (_MOST_WORKERS if used < _WORKERS_BYTES else _FEW_WORKERS):
                self._processes.pop(home).child.close()

    async def _start(self, case: Case | None) -> _Process:
        context, child = self._context, None
        try:
            if case:
                child = await self._suite.lend_worker(case, self._number)
                child.send({"do": "explore", "task": {**self._task, "imports": []}})
            else:
                child = Child(context, context.new_worker_name(), None)
                self._suite.agents.spawn(child, self._task, {})
            process = _Process(context, child, self._hits)
            ready = await process.check()
        except BaseException as error:
            output = child.close() if child else ""
            if not isinstance(error, (_Lost, WorkerLost)):
                raise
            self._losses += 1
            if self._losses < _MOST_LOSSES:
                raise _Lost from None
            if isinstance(error, WorkerLost):
                raise
            raise WorkerLost(
                "The processes that explore keep ending as they start.", output
            ) from None
        self._losses, self.ready = 0, self.ready if case and self.ready else ready
        return process

    async def _run(self, case: Case | None, order: ExploreOrder, seconds: float = 0) -> Answer:
        process = None
        try:
            process = await self._process(case)
            return await process.run(order, seconds)
        except _Lost:
            if process:
                process.child.close()
            return Answer({"calls": [], "fault": "crashed", "cause": "ended its process"})

    async def run(self, order: Trial) -> Answer:
        """In the process that has only the project."""
        return await self._run(None, order)

    async def survey(self) -> Surveyed:
        while True:
            try:
                process = await self._process(None)
            except _Lost:
                continue
            try:
                process.child.send({"do": "survey"})
                surveyed: Surveyed = await process.receive(LONGEST_SECONDS, "surveyed")
            except _Lost:
                detail = process.child.close()
                raise WorkerLost(
                    "Listing what the project has ended its process.", detail
                ) from None
            return surveyed

    def _seconds_for(self, case: Case) -> float:
        recorder, options = self._context.recorder, self._context.options
        seconds = recorder.seconds.get(recorder.public_id(case.id), 1) * _SLOWDOWN
        return min(seconds, options.explore_time * _LARGEST_PART)

    async def twin(self, case: Case, spots: list[Spot]) -> Answer:
        seconds, seed = BUSY_SECONDS + self._seconds_for(case), self._context.options.seed
        order: ExploreOrder = {
            "do": "twin",
            "test": case.id,
            "seed": seed,
            "spots": spots,
            "seconds": seconds,
        }
        return await self._run(case, order, seconds * len(spots))

    async def replay(
        self,
        case: Case,
        purpose: Purpose,
        *,
        spots: Sequence[Spot] = (),
        on_arrival: OnArrival | None = None,
        rank: int = 0,
        wanted: int = 0,
    ) -> list[Passed]:
        """Nothing, if the test crashed or hung this time."""
        process, patience = None, _LEAST_SECONDS + self._seconds_for(case)
        try:
            process = await self._process(case)
            process.child.send(
                {
                    "do": "replay",
                    "test": case.id,
                    "seed": self._context.options.seed,
                    "purpose": purpose,
                    "rank": rank,
                    "wanted": wanted,
                    "spots": list(spots),
                }
            )
            while True:
                message: Arrived | Replayed = await process.receive(patience, "arrived", "replayed")
                if message["event"] == "replayed":
                    process.child.take_output()
                    return message["passed"]
                self._context.native_calls.catalog.add(message["operations"], {})
                assert on_arrival
                await on_arrival(message, process.run)
                if purpose == "visit":
                    process.child.send({"do": "go-on"})
        except _Lost:
            if process:
                process.child.close()
            return []

    def close(self) -> None:
        for process in self._processes.values():
            process.child.close()
        if hits := +self._hits:
            self._context.recorder.emit(events.SuppressionHits(hits=dict(hits)))
