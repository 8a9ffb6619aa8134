"""Runs failed tests again, alone and then without the sanitizer, to say why each one fails."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ci_toolkit import events
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Result, WorkerLost
from ci_toolkit.run.scheduling.spreading import spread
from ci_toolkit.run.suites.base import Seat, Suite
from ci_toolkit.wording import counted

MOST_TESTS = 40
LEAST_SECONDS, PART_OF_THE_TESTS_TIME = 60.0, 0.25
# Without the sanitizer a test is several times faster, so one that only was slow ends by then.
_PART_OF_A_TIMEOUT = 0.5
_WALLTIME_RESERVE, _LAST_RESERVE = 10.0, 0.5
_MOST_OF_THE_WALLTIME, _STARTING_SECONDS = 0.1, 3.0


class Failure(NamedTuple):
    result: Result
    round: int  # which decides the seeds


def can_run_again(context: Context, suite: Suite, failed: Mapping[Case, object]) -> bool:
    environment = context.environment
    can_compare = environment.build_python != environment.python
    is_replay = context.options.replay.only is not None
    return can_compare and not is_replay and bool(suite.lone_jobs(list(failed)))


def seconds_to_keep(context: Context, failures: Iterable[Result]) -> float:
    """How early tests that will not all fit into --walltime should stop, for these to run again."""
    each = (2 * (failure.seconds + _STARTING_SECONDS) for failure in failures)
    most = (context.options.walltime or 0) * _MOST_OF_THE_WALLTIME
    return min(sum(each), most, LEAST_SECONDS)


class _Rerun:
    """Listens to one test, which no other follows."""

    outcome: events.Outcome = "not-run"

    def result(self, case: Case, result: Result) -> None:
        self.outcome = result.outcome

    def prepared(self, seconds: float) -> None:
        pass

    def next_test(self) -> None:
        return None


class Triage:
    def __init__(self, context: Context, suite: Suite, failed: Mapping[Case, Failure]) -> None:
        self._context, self._suite, self._failed = context, suite, failed
        self._sorted = 0

    async def run(self, tests_seconds: float, *, is_last: bool) -> None:
        """`is_last`: nothing follows, so it may take nearly all the time that is left."""
        context = self._context
        context.recorder.observer.stage("running the failed tests again")
        seconds = max(LEAST_SECONDS, tests_seconds * PART_OF_THE_TESTS_TIME)
        reserve = _LAST_RESERVE if is_last else _WALLTIME_RESERVE
        seconds = min(seconds, context.deadline - reserve - time.monotonic())
        chosen = spread(self._suite.lone_jobs(list(self._failed)))[:MOST_TESTS]
        chosen.sort(key=lambda job: self._failed[job.cases[0]].result.seconds)
        cases = (job.cases[0] for job in chosen)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(*(self._sort(cases, seat) for seat in range(context.budget)))
        if rest := len(self._failed) - self._sorted:
            context.recorder.note(
                f"{counted(rest, 'failed test')} could not be run again to see why: "
                f"that is done for {MOST_TESTS} at most, and within {max(seconds, 0):.0f} s."
            )

    async def _sort(self, cases: Iterator[Case], seat: int) -> None:
        recorder = self._context.recorder
        for case in cases:
            if fails := await self._how_it_fails(case, seat):
                recorder.emit(events.Triaged(id=recorder.public_id(case.id), fails=fails))
                self._sorted += 1

    async def _how_it_fails(self, case: Case, seat: int) -> events.Fails | None:
        patience = None
        if self._failed[case].result.outcome == "timeout":  # too dear to wait for a second time
            patience = self._context.timeout(case) * _PART_OF_A_TIMEOUT
        elif (alone := await self._rerun(case, seat, sanitized=True)) == "passed":
            return "beside-others"
        elif alone == "not-run":
            return None
        plain = await self._rerun(case, seat, sanitized=False, patience=patience)
        if plain == "not-run":
            return None
        return "under-the-sanitizer" if plain == "passed" else "anyway"

    async def _rerun(
        self, case: Case, number: int, *, sanitized: bool, patience: float | None = None
    ) -> events.Outcome:
        context, listener = self._context, _Rerun()
        (job,) = self._suite.lone_jobs([case])
        pool = context.suite.devices
        devices = {pool.variable: ",".join(pool.pool[: pool.per_worker])} if pool else {}
        name, failed_in = context.new_worker_name(), self._failed[case].round
        seat = Seat(name, number, job.home, failed_in, devices, sanitized, patience)
        worker = self._suite.worker(seat)
        try:
            with contextlib.suppress(WorkerLost):
                await worker.run(job, listener)
        finally:
            worker.close()
        return listener.outcome
