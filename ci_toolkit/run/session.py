"""One run from its checks to its last test: check, collect, select, schedule."""

import asyncio
import contextlib
import importlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ci_toolkit import events
from ci_toolkit.machine import usable_memory
from ci_toolkit.run.checks import canary
from ci_toolkit.run.checks.loaded import Loaded
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Inventory, RunStopped
from ci_toolkit.run.processes.agents import Agents
from ci_toolkit.run.scheduling import durations, shards
from ci_toolkit.run.suites.base import Suite
from ci_toolkit.run.supervisor import Supervisor
from ci_toolkit.run.triage import Failure, Triage, can_run_again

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
WALLTIME_PROBLEM = "--walltime ran out, so the remaining tests were not run."


def affordable_workers(memory: int, worker_memory: int) -> int:
    return max(1, memory // (max(worker_memory, SMALLEST_WORKER) + LEAST_GROWTH))


def run_session(context: Context, while_collecting: Callable[[], None]) -> bool:
    """Runs until done, or until its deadline. True if it was interrupted."""
    with _handlers_restored():
        return asyncio.run(_guarded(context, while_collecting))


@contextlib.contextmanager
def _handlers_restored() -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)


async def _guarded(context: Context, while_collecting: Callable[[], None]) -> bool:
    loop = asyncio.get_running_loop()
    work = asyncio.create_task(_run(context, while_collecting))
    interrupted = loop.create_future()
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                loop.add_signal_handler(number, interrupted.cancel)
    patience = max(context.deadline - time.monotonic(), 0) if context.options.walltime else None
    await asyncio.wait([work, interrupted], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
    if not work.done() and not interrupted.done():
        context.recorder.problem(WALLTIME_PROBLEM)
    work.cancel()
    try:
        await work
    except RunStopped as stop:
        context.recorder.problem(stop.message, stop.detail)
    except asyncio.CancelledError:
        pass
    return interrupted.done()


async def _run(context: Context, while_collecting: Callable[[], None]) -> None:
    module, name = _KINDS[context.suite.kind].split(":")
    kind = getattr(importlib.import_module(f"ci_toolkit.run.suites.{module}"), name)
    agents = Agents(context)
    suite: Suite = kind(context, agents)
    try:
        context.recorder.observer.stage("collecting")
        inventory = await _check_and_collect(context, suite, while_collecting)
        cases = _select(context, inventory)
        _fit_to_memory(context, inventory)
        await _run_rounds(context, suite, cases, inventory.max_failures)
        if not context.options.explore:
            context.recorder.observer.stage("finishing")
        await suite.finish()
        loaded = Loaded(context.environment, context.journal)
        loaded.name_blind_spots(context.recorder)
        # An empty shard speaks too, since the problem counts only if every shard has it.
        if inventory.cases and suite.sees_loaded_modules and not context.recorder.cut_short:
            loaded.require_target(context.recorder, is_whole=context.options.shard.total == 1)
        if context.options.explore:
            from ci_toolkit.run.exploring import Exploring

            await Exploring(context, suite).run()
    finally:
        suite.close()
        context.recorder.emit(context.native_calls.summary(context.recorder.calls_named))


async def _check_and_collect(
    context: Context, suite: Suite, meanwhile: Callable[[], None]
) -> Inventory:
    """Side by side, since collection keeps only one core busy. A failed check comes first."""
    collecting = asyncio.create_task(suite.collect())
    asyncio.get_running_loop().call_soon(meanwhile)  # when both processes have been started
    try:
        await canary.check_interpreter(context, suite.agents, import_target=not suite.checks_gil)
        return await collecting
    finally:
        collecting.cancel()
        with contextlib.suppress(asyncio.CancelledError, RunStopped):
            await collecting


def _select(context: Context, inventory: Inventory) -> list[Case]:
    options, recorder = context.options, context.recorder
    selection = inventory.cases
    recorder.name_tests(case.id for case in selection)
    if options.replay.only is not None:
        known = {recorder.public_id(case.id): case for case in selection}
        for test in options.replay.only:
            if test not in known and not test.startswith(events.EXPLORED_PREFIX):
                recorder.problem(f"The test {test} was not collected.")
        selection = [known[test] for test in dict.fromkeys(options.replay.only) if test in known]
    if options.threads > 1 and context.suite.kind != "pytest":
        reason = f"--threads applies to pytest suites, and this is {context.suite.kind}"
        selection = [replace(case, single_threaded_reason=reason) for case in selection]
    elif options.threads == 1:
        selection = [
            replace(case, single_threaded_reason="") if case.single_threaded_reason else case
            for case in selection
        ]
    mine, partition = selection, ""
    if options.shard.total > 1:
        # Never by remembered durations: those differ from one machine to the next.
        assigned = shards.split(selection, options.shard.total, context.inputs.durations or {})
        mine = [case for case in selection if assigned[case.id] == options.shard.number]
        partition = shards.digest(sorted(assigned.items()))
    recorder.emit(
        events.Collected(
            tests=tuple(recorder.public_id(case.id) for case in mine),
            selected=len(selection),
            selection_digest=shards.selection_digest(selection),
            partition_digest=partition,
            deselected={recorder.public_id(why): n for why, n in inventory.deselected.items()},
        )
    )
    return mine


def _fit_to_memory(context: Context, inventory: Inventory) -> None:
    memory = usable_memory()
    affordable = affordable_workers(memory, inventory.worker_memory)
    if context.options.replay.in_order:
        context.budget = 1
    elif affordable < context.budget:
        holds = f"{memory // _MIB:,} MiB of free memory is enough for about {affordable}"
        if context.options.jobs:
            context.recorder.note(f"--jobs {context.budget} may run out of memory: {holds}.")
        else:
            context.recorder.note(f"Fewer workers ran than there are cores: {holds}.")
            context.budget = affordable
    room = memory // context.budget - inventory.worker_memory
    context.memory_growth_limit = min(max(room, LEAST_GROWTH), MOST_GROWTH)


async def _run_rounds(
    context: Context, suite: Suite, cases: Sequence[Case], max_failures: int
) -> None:
    environment, recorder = context.environment, context.recorder
    suite_of = [environment.recipe.name, str(environment.project), environment.suite_name]
    identity = shards.digest([*suite_of, context.options.threads])
    memory = environment.scratch / "durations" / f"{identity}.json"
    tests = [case.id for case in cases]
    given = context.inputs.durations
    estimates = durations.Estimates(durations.recall(memory) if given is None else given, tests)
    recorder.expect(cases, estimates, context.options.repeat)
    recorder.observer.stage("testing")
    began, failed = time.monotonic(), dict[Case, Failure]()
    stopped_early = False
    try:
        for number in range(1, context.options.repeat + 1):
            supervisor = Supervisor(context, suite, estimates, number, max_failures)
            await supervisor.run(cases)
            latest = {case: Failure(result, number) for case, result in supervisor.failed.items()}
            failed = latest | failed
            if stopped_early := supervisor.stopped_early:
                break
    finally:
        durations.remember(memory, recorder.seconds)
    if can_run_again(context, suite, failed):
        await Triage(context, suite, failed).run(time.monotonic() - began, is_last=stopped_early)
    if stopped_early:
        raise RunStopped(WALLTIME_PROBLEM)
