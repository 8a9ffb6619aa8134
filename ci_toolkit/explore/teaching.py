"""Runs tests only to learn their calls, so that no option makes exploring find less."""

import asyncio
import time
from collections.abc import Iterable, Iterator

from ci_toolkit.agent.explore.values import Lesson
from ci_toolkit.agent.messages import ExploreTask
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, WorkerLost
from ci_toolkit.run.native_calls import lines_in
from ci_toolkit.run.selection import Selection
from ci_toolkit.run.suites.base import Seat, Suite


def taught(context: Context) -> Iterator[Lesson]:
    return map(Lesson.load, lines_in(context.lessons))


async def learn_what_was_missed(
    suite: Suite, selection: Selection, task: ExploreTask, seconds: float
) -> None:
    context, options, end = suite.context, suite.context.options, time.monotonic() + seconds
    if not suite.can_run_apart:
        return
    missed = {
        one.test
        for one in taught(context)
        if one.missed_own_calls or (one.missed_others_calls and options.threads > 1)
    }
    try:
        async with asyncio.timeout(seconds):
            await _repeat(suite, (case for case in selection.mine if case.id in missed), task)
    except TimeoutError:
        context.recorder.note(
            "--walltime left too little time to learn the calls of all tests that ran in "
            "threads, so exploring may lack their arguments."
        )
    # Two calls that race may be taught in different shards, so one shard must know them all.
    if options.shard.total == 1 or options.shard.number > 1:
        return
    try:
        async with asyncio.timeout(min(options.explore_time, end - time.monotonic())):
            others = set(selection.known).difference(selection.mine)
            if files := selection.files_of_others:
                others.update(await suite.cases_in(files))
            await _repeat(suite, others, task)
    except (TimeoutError, WorkerLost):
        context.recorder.note(
            "The first shard could not learn the calls of all others within --explore-time, so "
            "some calls from the tests of different shards were not raced with each other."
        )


async def _repeat(suite: Suite, cases: Iterable[Case], task: ExploreTask) -> None:
    """In one thread, with a new process for each file."""
    by_file: dict[str, list[Case]] = {}
    for case in sorted(cases, key=lambda case: case.id):
        if case.skipped is None:
            by_file.setdefault(case.file, []).append(case)
    waiting = iter(by_file.items())

    async def work(number: int) -> None:
        for file, tests in waiting:
            seat = Seat(1, number, tests=tests, hold={"type": "", "task": task})
            if len(await suite.run_apart(seat, in_one_thread=True)) < len(tests):
                suite.context.recorder.note(f"Exploring may lack the arguments of {file}.")

    await asyncio.gather(*map(work, range(suite.context.budget)))
