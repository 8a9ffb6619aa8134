"""The processes that run exploring's trials, and the queue that gives them the likeliest first."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from ci_toolkit import events
from ci_toolkit.agent.explore.trial_limits import LONGEST_SECONDS, PENALTIES
from ci_toolkit.agent.messages import Batch, Mode, Outcome, Surveyed, Tried, is_a
from ci_toolkit.environment.model import NATIVE_MODULE
from ci_toolkit.explore.lab import CHECKING, Answer, Request, request
from ci_toolkit.explore.source import Source
from ci_toolkit.findings.memory import Circumstances
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import WorkerLost
from ci_toolkit.run.processes import postmortem
from ci_toolkit.run.processes.child import Child
from ci_toolkit.sanitizer.parser import parse_text

# Trials that share a fork, or else an order. Never by the number of cores: what a trial shows may
# depend on those before it.
_BATCH_SIZES: dict[str, int] = {"overlap": 25, "apart": 10}
_BATCH_SIZE = 120
_PLANT = f"{NATIVE_MODULE}.planted_turn()"
_PLANTED = request(Source([], [], _PLANT, _PLANT, {NATIVE_MODULE}), "")
_UNTRIED: Outcome = {"untried": True}

# Makes an explorer of the child. The flag says whether only its forks may import the project.
Starter = Callable[[Child, bool], Awaitable[Surveyed]]


@dataclass
class Clock:
    """On the monotonic clock."""

    end: float = float("inf")
    end_of_checks: float = float("inf")  # what has raced by `end` still gets its reproducer


@dataclass(order=True)
class _Waiting:
    rank: tuple[int, int]
    number: int
    batch: Batch = field(compare=False)
    answers: asyncio.Future[list[Answer]] = field(compare=False)


class _Explorer:
    def __init__(self, context: Context, start: Starter) -> None:
        self._context, self._start = context, start
        self._child: Child | None = None
        self._import_in_forks = False
        self._inherited_hits: Counter[str] = Counter()
        self.hits: Counter[str] = Counter()

    async def open(self) -> Surveyed:
        """With a planted race, since a fork beside a thread that an import left sees nothing."""
        while True:
            self.close()
            self._child = Child(self._context, self._context.new_worker_name(), None)
            found = await self._start(self._child, self._import_in_forks)
            self._inherited_hits, earlier_hits = Counter(), self.hits.copy()
            (answer,) = await self._exchange(_batch("turns", [_PLANTED], seconds=LONGEST_SECONDS))
            self._inherited_hits, self.hits = self.hits - earlier_hits, earlier_hits
            if any(report.kind == "data race" for report in answer.reports):
                return found
            if self._import_in_forks:
                detail = answer.outcome.get("log", "") + answer.outcome.get("output", "")
                raise WorkerLost("A race that was planted for exploring was not caught.", detail)
            self._import_in_forks = True

    async def run(self, batch: Batch) -> list[Answer]:
        for attempts_left in reversed(range(self._context.options.infrastructure_attempts + 1)):
            try:
                if self._child is None:
                    await self.open()
                answers = await self._exchange(batch)
            except WorkerLost as lost:
                self.close()
                if attempts_left <= 1:
                    raise
                self._context.recorder.retry(lost.message, None)
                continue
            if not any("multi-threaded fork" in one.outcome.get("log", "") for one in answers):
                return answers
            self._import_in_forks = True  # a module that the arguments need has started a thread
            self.close()
        raise WorkerLost("The forks that explore could not start threads.")

    async def _exchange(self, batch: Batch) -> list[Answer]:
        child = self._child
        assert child is not None
        child.send(batch)
        patience = batch["seconds"] + LONGEST_SECONDS + self._context.collection_timeout
        try:
            message = await child.receive(time.monotonic() + patience)
        except TimeoutError:
            stacks = await postmortem.stacks(child, is_agent=False)
            raise WorkerLost("A process that explores hung.", stacks) from None
        if message is None:
            output = child.close()
            cause = postmortem.cause_of_death(child, output)
            raise WorkerLost(f"A process that explores {cause}.", output)
        if not is_a(message, Tried):
            raise child.reject(message)
        numbers = map(str, range(len(batch["trials"])))
        answers = [self._answer(message["outcomes"].get(number, {})) for number in numbers]
        for pid in {report.pid for answer in answers for report in answer.reports if report.pid}:
            self._context.python_stacks.remove(pid)
        return answers

    def _answer(self, outcome: Outcome) -> Answer:
        if "log" not in outcome:
            return Answer(outcome)
        parsed, context = parse_text(outcome["log"]), self._context
        self.hits += Counter(parsed.hits) - self._inherited_hits
        seen, ruled = Circumstances(context.python_stacks.of(parsed.reports)), []
        for report in parsed.reports:
            ruling = context.recorder.judge.rule_on(report, seen)
            if ruling.standing == "suppressed":
                self.hits[ruling.reason] += 1
            else:
                ruled.append((report, ruling))
        return Answer(outcome, ruled, seen.python)

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None


def _batch(mode: Mode, requests: Sequence[Request], *, seconds: float = 0) -> Batch:
    return {
        "do": "try",
        "mode": mode,
        "trials": [one.trial for one in requests],
        "modules": sorted({module for one in requests for module in one.modules}),
        "seconds": seconds,
        "apart": False,
        "penalties": {},
    }


class Explorers:
    """A `Lab`. `always_apart` is for an object that only a new fork has as it was."""

    def __init__(
        self,
        context: Context,
        start: Starter,
        clock: Clock,
        count: int,
        *,
        always_apart: bool = False,
    ) -> None:
        self._context, self._clock, self._always_apart = context, clock, always_apart
        self._explorers = [_Explorer(context, start) for _ in range(count)]
        self._queue: asyncio.PriorityQueue[_Waiting] = asyncio.PriorityQueue()
        self._numbers = itertools.count()
        self.set_aside: Counter[str] = Counter()
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self) -> Surveyed:
        found, *_ = await asyncio.gather(*(explorer.open() for explorer in self._explorers))
        self._tasks = [asyncio.create_task(self._serve(one)) for one in self._explorers]
        return found

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._clock.end

    async def run(
        self,
        mode: Mode,
        requests: Sequence[Request],
        rank: tuple[int, int],
        *,
        apart: bool = False,
        penalties: Counter[str] | None = None,
    ) -> list[Answer]:
        apart |= self._always_apart
        size = _BATCH_SIZES.get("apart" if apart else mode, _BATCH_SIZE)
        futures = []
        for start in range(0, len(requests), size):
            batch = _batch(mode, requests[start : start + size])
            batch.update({"apart": apart, "penalties": dict(penalties or {})})
            futures.append(asyncio.get_running_loop().create_future())
            self._queue.put_nowait(_Waiting(rank, next(self._numbers), batch, futures[-1]))
        answers = [answer for part in await asyncio.gather(*futures) for answer in part]
        for one, answer in zip(requests, answers, strict=True):
            if penalties is not None and (fault := answer.outcome.get("fault")):
                penalties[one.trial["suspect"]] += PENALTIES[fault]
        return answers

    async def _serve(self, explorer: _Explorer) -> None:
        while True:
            waiting = await self._queue.get()
            batch, clock = waiting.batch, self._clock
            end = clock.end_of_checks if waiting.rank == CHECKING else clock.end
            batch["seconds"] = end - time.monotonic()
            try:
                if batch["seconds"] > 0:
                    answers = await explorer.run(batch)
                else:
                    answers = [Answer(_UNTRIED)] * len(batch["trials"])
            except Exception as error:  # for whoever waits, who would otherwise wait for ever
                waiting.answers.set_exception(error)
                return
            waiting.answers.set_result(answers)
            await asyncio.sleep(0)  # lets what follows from them join the queue

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for explorer in self._explorers:
            explorer.close()
        if hits := sum((explorer.hits for explorer in self._explorers), Counter[str]()):
            self._context.recorder.emit(events.SuppressionHits(hits=dict(hits)))
        if self.set_aside:
            self._context.recorder.emit(events.SetAside(counts=self.set_aside))
