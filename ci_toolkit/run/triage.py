"""Runs failed tests again, alone and then without the sanitizer, to say why each one fails."""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from ci_toolkit import events
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Result
from ci_toolkit.run.scheduling.spreading import spread
from ci_toolkit.run.suites.base import Seat, Suite
from ci_toolkit.wording import counted

MOST_TESTS = 40
LEAST_SECONDS, PART_OF_THE_TESTS_TIME = 60.0, 0.25
# Without the sanitizer a test is several times faster, so one that only was slow ends by then.
_PART_OF_A_TIMEOUT = 0.5
_WALLTIME_RESERVE, _LAST_RESERVE = 10.0, 0.5
_MOST_OF_THE_WALLTIME, _STARTING_SECONDS = 0.1, 3.0
_Why = events.Fails | events.FailsInThreads | None


class Failure(NamedTuple):
    result: Result
    round: int  # which decides the seeds


def _is_of_threads(context: Context, case: Case, result: Result) -> bool:
    return result.outcome == "failed" and context.options.threads > 1 and case.weight > 1


def _can_compare(context: Context, suite: Suite) -> bool:
    environment = context.environment
    has_plain_python = environment.build_python != environment.python
    has_plain_python &= context.sanitizer.compares_threads
    return suite.can_run_apart and has_plain_python and context.options.replay.only is None


def seconds_to_keep(context: Context, suite: Suite, failed: Mapping[Case, Result]) -> float:
    """How early tests that will not all fit into --walltime should stop, for these to run again."""
    failures = itertools.islice(failed.values(), MOST_TESTS if _can_compare(context, suite) else 0)
    each = (2 * (failure.seconds + _STARTING_SECONDS) for failure in failures)
    most = (context.options.walltime or 0) * _MOST_OF_THE_WALLTIME
    return min(sum(each), most, LEAST_SECONDS)


class Triage:
    def __init__(self, context: Context, suite: Suite, failed: Mapping[Case, Failure]) -> None:
        self._context, self._suite, self._unsorted = context, suite, dict(failed)
        self._alone: dict[Case, events.Outcome] = {}  # in one thread, under the sanitizer

    async def run(self, tests_seconds: float, *, is_last: bool) -> None:
        """`is_last`: nothing follows, so it may take nearly all the time that is left."""
        context, unsorted = self._context, self._unsorted
        end = context.deadlines.tests - (_LAST_RESERVE if is_last else _WALLTIME_RESERVE)
        # All of these, since one that passes in one thread is listed apart from the failures.
        threaded = [one for one in unsorted if _is_of_threads(context, one, unsorted[one].result)]
        if self._suite.can_run_apart:
            await self._sort(threaded, self._try_one_thread, end - time.monotonic())
        if not _can_compare(context, self._suite):
            return
        seconds = max(LEAST_SECONDS, tests_seconds * PART_OF_THE_TESTS_TIME)
        seconds = min(seconds, end - time.monotonic())
        chosen = [job.cases[0] for job in spread(self._suite.jobs(list(unsorted)))[:MOST_TESTS]]
        chosen.sort(key=lambda case: unsorted[case].result.seconds)
        await self._sort(chosen, self._how_it_fails, seconds)
        if unsorted:
            context.recorder.note(
                f"{counted(len(unsorted), 'failed test')} could not be run again to see why: "
                f"that is done for {MOST_TESTS} at most, and within {max(seconds, 0):.0f} s."
            )

    async def _sort(
        self, cases: list[Case], question: Callable[[Case, int], Awaitable[_Why]], seconds: float
    ) -> None:
        recorder, waiting = self._context.recorder, iter(cases)

        async def work(seat: int) -> None:
            for case in waiting:
                if fails := await question(case, seat):
                    recorder.emit(events.Triaged(id=recorder.public_id(case.id), fails=fails))
                    del self._unsorted[case]

        if cases and seconds > 0:
            recorder.observer.stage("running the failed tests again")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds if seconds < math.inf else None):
                    await asyncio.gather(*map(work, range(self._context.budget)))

    async def _try_one_thread(self, case: Case, seat: int) -> _Why:
        self._alone[case] = await self._rerun(case, seat, sanitized=True)
        return "beside-its-copies" if self._alone[case] == "passed" else None

    async def _how_it_fails(self, case: Case, seat: int) -> _Why:
        patience = None
        if self._unsorted[case].result.outcome == "timeout":  # too dear to wait for a second time
            patience = self._context.timeout(case) * _PART_OF_A_TIMEOUT
        else:
            alone = self._alone.get(case) or await self._rerun(case, seat, sanitized=True)
            if alone in ("passed", "not-run"):
                return "beside-others" if alone == "passed" else None
        plain = await self._rerun(case, seat, sanitized=False, patience=patience)
        if plain == "not-run":
            return None
        return "under-the-sanitizer" if plain == "passed" else "anyway"

    async def _rerun(
        self, case: Case, number: int, *, sanitized: bool, patience: float | None = None
    ) -> events.Outcome:
        failed_in = self._unsorted[case].round
        seat = Seat(failed_in, number, sanitized=sanitized, timeout=patience, tests=[case])
        results = await self._suite.run_apart(seat, in_one_thread=True)
        return results[case].outcome if results else "not-run"
