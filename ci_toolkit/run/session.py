"""One run from its checks to its last test: check, collect, select, schedule."""

import asyncio
import contextlib
import importlib
import math
import signal
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from ci_toolkit.machine import usable_memory
from ci_toolkit.run import all_imports, walltime
from ci_toolkit.run.checks import canary
from ci_toolkit.run.checks.loaded import Loaded
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, RunStopped, TestsStopped
from ci_toolkit.run.processes.agents import Agents
from ci_toolkit.run.scheduling import durations, shards
from ci_toolkit.run.selection import Selection
from ci_toolkit.run.suites.base import Suite
from ci_toolkit.run.supervisor import Supervisor
from ci_toolkit.run.triage import Failure, Triage

_KINDS = {
    "pytest": "pytest:PytestSuite",
    "absltest": "unittest:AbsltestSuite",
    "regrtest": "unittest:RegrtestSuite",
    "bazel": "bazel:BazelSuite",
    "command": "command:CommandSuite",
}
_MIB = 1024 * 1024
SMALLEST_WORKER = 256 * _MIB
# A worker that has grown by this much is replaced. The room is at least the first figure.
LEAST_GROWTH, MOST_GROWTH = 256 * _MIB, 1024 * _MIB
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
Stage = Callable[[Suite, Selection], Awaitable[None]]


def affordable_workers(memory: int, worker_memory: int) -> int:
    return max(1, memory // (max(worker_memory, SMALLEST_WORKER) + LEAST_GROWTH))


def run_session(
    context: Context, while_collecting: Callable[[], None], after_tests: Stage | None
) -> bool:
    """Runs until done, or until its deadline. True if it was interrupted."""
    with _handlers_restored():
        return asyncio.run(_guarded(context, while_collecting, after_tests))


@contextlib.contextmanager
def _handlers_restored() -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _patience(deadline: float) -> float | None:
    return max(deadline - time.monotonic(), 0) if deadline < math.inf else None


async def _guarded(
    context: Context, while_collecting: Callable[[], None], after_tests: Stage | None
) -> bool:
    loop = asyncio.get_running_loop()
    work = asyncio.create_task(_run(context, while_collecting, after_tests))
    interrupted = loop.create_future()
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                loop.add_signal_handler(number, interrupted.cancel)
    patience = _patience(context.deadlines.run)
    await asyncio.wait([work, interrupted], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
    if not work.done() and not interrupted.done():
        context.recorder.problem(walltime.RAN_OUT)
    work.cancel()
    try:
        await work
    except RunStopped as stop:
        context.recorder.problem(stop.message, stop.detail)
    except asyncio.CancelledError:
        pass
    return interrupted.done()


async def _run(
    context: Context, while_collecting: Callable[[], None], after_tests: Stage | None
) -> None:
    module, name = _KINDS[context.suite.kind].split(":")
    kind = getattr(importlib.import_module(f"ci_toolkit.run.suites.{module}"), name)
    agents = Agents(context)
    suite: Suite = kind(context, agents)
    recorder, selection = context.recorder, Selection(context)
    try:
        is_whole, loaded = True, None
        try:
            await _test(context, suite, selection, while_collecting)
        except TestsStopped as stop:
            recorder.problem(stop.message)
            is_whole, recorder.cut_short = False, True
        if after_tests:
            # Before exploring imports more, and while the suite's session is still open.
            loaded = Loaded(context.environment, context.journal)
            await after_tests(suite, selection)
        if is_whole:
            recorder.observer.stage("finishing")
            await suite.finish(selection.mine)
        suite.close()
        loaded = loaded or Loaded(context.environment, context.journal)
        loaded.name_blind_spots(recorder)
        # An empty shard speaks too, since the problem counts only if every shard has it.
        if not selection.is_empty and suite.sees_loaded_modules and not recorder.cut_short:
            loaded.require_target(recorder, is_whole=context.options.shard.total == 1)
    finally:
        suite.close()
        context.recorder.emit(context.native_calls.summary(context.recorder.calls_named))
        if context.sanitizer.compares_threads:
            context.recorder.emit(context.coverage.summary(recorder.secrets))
        context.coverage.close()


async def _test(
    context: Context, suite: Suite, selection: Selection, while_collecting: Callable[[], None]
) -> None:
    """Collection goes on beside the check of the interpreter, and beside the first tests."""
    context.recorder.observer.stage("collecting")
    collecting = asyncio.create_task(suite.collect(selection))
    asyncio.get_running_loop().call_soon(while_collecting)  # once both processes have been started
    try:
        async with asyncio.timeout(_patience(context.deadlines.tests)):
            await canary.check_interpreter(
                context, suite.agents, import_target=not suite.checks_gil
            )
            await _run_rounds(context, suite, selection, selection.batches(collecting))
    except TimeoutError:
        raise TestsStopped(walltime.RAN_OUT) from None
    finally:
        collecting.cancel()
        with contextlib.suppress(asyncio.CancelledError, RunStopped):
            await collecting


def _fit_to_memory(context: Context, memory: int, worker_memory: int) -> None:
    affordable = affordable_workers(memory, worker_memory)
    if context.options.replay.in_order:
        context.budget = 1
    elif affordable < context.budget:
        holds = f"{memory // _MIB:,} MiB of free memory is not enough"
        if context.options.jobs:
            context.recorder.note(f"--jobs {context.budget} may run out of memory: {holds}.")
        else:
            context.recorder.note(f"Fewer workers ran than there are cores: {holds}.")
            context.budget = affordable
    room = memory // context.budget - worker_memory
    context.memory_growth_limit = min(max(room, LEAST_GROWTH), MOST_GROWTH)


async def _run_rounds(
    context: Context, suite: Suite, selection: Selection, batches: AsyncIterator[list[Case]]
) -> None:
    environment, recorder, rounds = context.environment, context.recorder, context.options.repeat
    suite_of = [environment.recipe.name, str(environment.project), environment.suite_name]
    identity = shards.digest([*suite_of, context.options.threads])
    remembered = environment.scratch / "durations" / f"{identity}.json"
    given = context.inputs.durations
    estimates = durations.Estimates(durations.recall(remembered) if given is None else given)
    memory = usable_memory()

    async def tests_of(round: int) -> AsyncIterator[list[Case]]:
        if round > 1:
            yield selection.mine
            return
        async for cases in batches:
            _fit_to_memory(context, memory, selection.worker_memory)
            estimates.select(case.id for case in cases)
            recorder.expect(cases, estimates, rounds, is_all=selection.is_complete)
            if len(cases) == len(selection.mine):
                recorder.observer.stage("testing")
            yield cases

    began, failed = time.monotonic(), dict[Case, Failure]()
    try:
        for number in range(1, rounds + 1):
            supervisor = Supervisor(context, suite, selection, estimates, number)
            if is_whole := await supervisor.run(tests_of(number)):
                await all_imports.retry(context, suite, supervisor.failed, number)
            latest = {case: Failure(result, number) for case, result in supervisor.failed.items()}
            failed = latest | failed
            if not is_whole:
                break
    finally:
        durations.remember(remembered, recorder.seconds)
    await Triage(context, suite, failed).run(time.monotonic() - began, is_last=not is_whole)
    if not is_whole:
        raise TestsStopped(walltime.RAN_OUT)
