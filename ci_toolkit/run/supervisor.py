"""Runs one round: a task for each worker, fed by the scheduler, with retries where they apply."""

import asyncio
import math
import time
from collections.abc import AsyncIterable, Sequence
from dataclasses import replace
from functools import partial

from ci_toolkit.run import triage
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Job, Result, RunStopped, TestsStopped, WorkerLost
from ci_toolkit.run.scheduling.durations import Estimates
from ci_toolkit.run.scheduling.scheduler import (
    DevicePool,
    Lane,
    Scheduler,
    Unit,
    in_given_order,
    make_units,
)
from ci_toolkit.run.scheduling.spreading import Spreader
from ci_toolkit.run.selection import Selection
from ci_toolkit.run.suites.base import Seat, Suite, Worker
from ci_toolkit.wording import hours_and_minutes

# When this many tests in a row could not even be started, the rest will not start either.
MAX_GIVEN_UP_IN_A_ROW = 3
# The pace is believed after this long, or after this part of the time that is left.
_SETTLING_SECONDS, _SETTLING_PART = 10.0, 0.03


class _Assignment:
    """Listens to one job in one lane."""

    def __init__(self, supervisor: "Supervisor", lane: Lane, worker: str) -> None:
        assert lane.running is not None
        self.job = lane.running
        self.unfinished = {case.id: case for case in self.job.cases}
        self._supervisor, self._lane, self._unit, self._worker = supervisor, lane, lane.unit, worker

    def result(self, case: Case, result: Result) -> None:
        del self.unfinished[case.id]
        self._supervisor.scheduler.timed(self._lane, self._unit, result.seconds)
        self._supervisor.settle(self.job, case, result, self._worker)

    def prepared(self, seconds: float) -> None:
        self._supervisor.scheduler.prepared(self._lane, seconds)
        self._supervisor.dispatch()

    def next_test(self) -> str | None:
        self._supervisor.watch_clock()
        job = self._supervisor.scheduler.promise(self._lane)
        return job.cases[0].id if job else None


class Supervisor:
    def __init__(
        self, context: Context, suite: Suite, selection: Selection, estimates: Estimates, round: int
    ) -> None:
        # One worker gains nothing from another order, unless the times were given for that.
        by_time = context.budget > 1 or context.inputs.durations is not None
        self._ordering = estimates if by_time else Estimates({})
        self.scheduler = Scheduler(context.budget, longest_first=by_time)
        self._context, self._suite, self._estimates = context, suite, estimates
        self._round, self._selection = round, selection
        self._has_deadline = context.deadlines.run < math.inf
        devices = context.suite.devices
        self._devices = (
            DevicePool(devices.pool, devices.per_worker) if devices else DevicePool((), 0)
        )
        self._turns: dict[Lane, asyncio.Event] = {}
        self._tasks = asyncio.TaskGroup()
        self._feeding: asyncio.Task[None] | None = None
        self._recorded_slot_seconds = 0.0
        self._has_cut_one = False
        self._given_up_in_a_row = 0
        self._explanation = ""
        self._first_result_at: float | None = None
        self._spreader: Spreader | None = None
        self.failed: dict[Case, Result] = {}

    async def run(self, batches: AsyncIterable[Sequence[Case]]) -> bool:
        """False if --walltime has left tests over."""
        try:
            async with self._tasks:
                self._feeding = self._tasks.create_task(self._feed(batches))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        return self._selection.is_complete and self.scheduler.is_done and not self._has_cut_one

    async def _feed(self, batches: AsyncIterable[Sequence[Case]]) -> None:
        async for cases in batches:
            self.scheduler.start_seconds = self._suite.start_seconds
            self.scheduler.most_lanes = self._context.budget
            self._add(cases)
            self.dispatch()

    def _add(self, cases: Sequence[Case]) -> None:
        for case in cases:
            if case.skipped is not None:
                skipped = Result("skipped", message=case.skipped)
                self._context.recorder.result(case, skipped, round=self._round)
        jobs = self._suite.jobs([case for case in cases if case.skipped is None])
        if self._context.options.isolation == "each":
            jobs = [replace(job, alone=True) for job in jobs]
        if self._context.options.replay.in_order:
            runs = [[job] for job in jobs] if len({job.home for job in jobs}) > 1 else [jobs]
            units = [unit for run in runs for unit in in_given_order(run)]
        else:
            units = make_units(jobs, self._ordering)
        for unit in units:
            if unit.pinned or not self._spreader:
                self.scheduler.add(unit)
        if self._spreader:
            self._spreader.add(job for unit in units if not unit.pinned for job in unit.jobs)
        self._check_recorded_times(jobs)

    def watch_clock(self) -> None:
        """Stops handing out tests in time for the failed ones to run again."""
        if self._has_deadline:
            context = self._context
            kept = triage.seconds_to_keep(context, self._suite, self.failed)
            left = context.deadlines.starting_tests - time.monotonic()
            self.scheduler.is_stopped |= left < min(kept, context.recorder.seconds_left or 0)

    def dispatch(self) -> None:
        self.watch_clock()
        if self._feeding and self.scheduler.is_stopped:
            self._feeding.cancel()
        for lane in self.scheduler.dispatch():
            if lane in self._turns:
                self._turns[lane].set()
            else:
                self._turns[lane] = asyncio.Event()
                self._tasks.create_task(self._drive(lane))
        observer = self._context.recorder.observer
        if observer.wants_schedule and (text := self.scheduler.explain()) != self._explanation:
            self._explanation = text
            observer.schedule(text)

    async def _drive(self, lane: Lane) -> None:
        """One worker's life."""
        context = self._context
        devices = self._devices.take()
        pool = context.suite.devices
        variables = {pool.variable: ",".join(devices)} if pool else {}
        seat = Seat(self._round, lane.seat, context.new_worker_name(), lane.home, variables)
        worker = self._suite.worker(seat)
        try:
            while await self._run_job(lane, worker, seat.name):
                self.dispatch()
                await self._turns[lane].wait()
                self._turns[lane].clear()
            del self._turns[lane]
            self._devices.give_back(devices)
            self.dispatch()
            await worker.retire()
        finally:
            worker.close()

    async def _run_job(self, lane: Lane, worker: Worker, name: str) -> bool:
        """True if the worker stays for another."""
        assignment = _Assignment(self, lane, name)
        job = assignment.job
        try:
            await worker.run(job, assignment)
        except WorkerLost as lost:
            if assignment.unfinished:
                self._after_fault(replace(job, cases=tuple(assignment.unfinished.values())), lost)
        else:
            self._given_up_in_a_row = 0
            if assignment.unfinished:
                self._queue(replace(job, cases=tuple(assignment.unfinished.values())))
        failures = self._context.recorder.failures
        self.watch_clock()
        stays = self.scheduler.finish(lane, retire=not worker.reusable)
        if 0 < self._selection.max_failures <= failures and not self.scheduler.is_done:
            raise TestsStopped(f"Stopped after {failures} failed, as -x or --maxfail asks.")
        return stays

    @property
    def _may_spread(self) -> bool:
        is_shared = self._context.options.isolation != "each"
        return self._has_deadline and is_shared and not self._spreader

    def _check_recorded_times(self, jobs: Sequence[Job]) -> None:
        """Before the longest tests have taken the workers."""
        if self._may_spread and jobs and self._estimates.recorded:
            budget, slots = self._context.budget, self.scheduler.slots
            self._recorded_slot_seconds += sum(
                self._estimates[case.id] * slots(job) for job in jobs for case in job.cases
            )
            self._spread_if_late(self._recorded_slot_seconds / budget, budget // slots(jobs[0]))

    def _check_pace(self) -> None:
        if not self._may_spread:
            return
        now = time.monotonic()
        self._first_result_at = self._first_result_at or now
        left = self._context.deadlines.starting_tests - now
        if now - self._first_result_at > min(_SETTLING_SECONDS, left * _SETTLING_PART):
            needed = self._context.recorder.seconds_left or 0
            self._spread_if_late(needed, len(self.scheduler.lanes))

    def _spread_if_late(self, needed: float, workers: int) -> None:
        end = self._context.deadlines.starting_tests
        if needed > (left := end - time.monotonic()) > 0:
            recorded, start_seconds = self._estimates.recorded, self._suite.start_seconds
            self._spreader = Spreader(
                recorded, workers=workers, end=end, start_seconds=start_seconds
            )
            self._spreader.add(self.scheduler.withdraw())
            self.scheduler.source = partial(self._next_spread, self._spreader)
            self._context.recorder.observer.note(
                f"The tests may take longer than the {hours_and_minutes(left)} that are left. "
                "From here on they are spread, to reach the most native code."
            )

    def _next_spread(self, spreader: Spreader, home: str | None) -> Unit | None:
        occupied = {lane.home for lane in self.scheduler.lanes}
        return spreader.next_unit(home, time.monotonic(), occupied)

    def _queue(self, job: Job) -> None:
        (unit,) = in_given_order([job])
        self.scheduler.add(unit, urgent=True)

    def _after_fault(self, job: Job, lost: WorkerLost) -> None:
        recorder = self._context.recorder
        if job.faults + 1 < self._context.options.infrastructure_attempts:
            recorder.retry(lost.message, job.cases[0].id)
            self._queue(replace(job, faults=job.faults + 1))
            return
        recorder.problem(lost.message, lost.detail)
        for case in job.cases:
            self.settle(job, case, Result("not-run", message=lost.message), "")
        self._given_up_in_a_row += 1
        if self._given_up_in_a_row >= MAX_GIVEN_UP_IN_A_ROW:
            raise RunStopped("Workers keep failing to start, so the remaining tests were not run.")

    def settle(self, job: Job, case: Case, result: Result, worker: str) -> None:
        """Records a result, and queues whatever further run it calls for."""
        options, recorder = self._context.options, self._context.recorder
        if self._spreader:
            self._spreader.note(job, case, result)
        is_late = time.monotonic() >= self._context.deadlines.running_tests
        self._has_cut_one |= is_late and result.outcome == "timeout"
        retry = result.is_failure and job.attempt < options.test_attempts and not is_late
        recorder.result(
            case, result, round=self._round, worker=worker, attempt=job.attempt, final=not retry
        )
        if retry:
            self._queue(replace(job, cases=(case,), alone=True, faults=0, attempt=job.attempt + 1))
        elif result.is_failure:
            self.failed[case] = result
        self._check_pace()
