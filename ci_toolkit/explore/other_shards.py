"""Runs the other shards' tests in the first, since two calls that race may be in different ones."""

import asyncio
from collections.abc import Iterable

from ci_toolkit.run.model import Case, WorkerLost
from ci_toolkit.run.selection import Selection
from ci_toolkit.run.suites.base import Seat, Suite


async def reach_of_others(suite: Suite, selection: Selection, seconds: float) -> list[Case]:
    """The tests whose blocks are now counted too. No result is recorded."""
    context, shard, others = suite.context, suite.context.options.shard, set[Case]()
    if not suite.can_run_apart or shard.total == 1 or shard.number > 1:
        return []
    try:
        async with asyncio.timeout(seconds):
            others.update(set(selection.known).difference(selection.mine))
            if files := selection.files_of_others:
                others.update(await suite.cases_in(files))
            if context.environment.is_sanitized:
                await _run(suite, others)
    except (TimeoutError, WorkerLost):
        context.recorder.note(
            "The first shard could not learn the calls of all others within --explore-time, so "
            "some calls from the tests of different shards were not raced with each other."
        )
    return sorted(others, key=lambda case: case.id)


async def _run(suite: Suite, cases: Iterable[Case]) -> None:
    by_file: dict[str, list[Case]] = {}
    for case in sorted(cases, key=lambda case: case.id):
        if case.skipped is None:
            by_file.setdefault(case.file, []).append(case)
    waiting = iter(by_file.items())

    async def work(number: int) -> None:
        for file, tests in waiting:
            seat = Seat(1, number, tests=tests, explores=True)
            if len(await suite.run_apart(seat, in_one_thread=True)) < len(tests):
                suite.context.recorder.note(f"Exploring may lack the calls of {file}.")

    await asyncio.gather(*map(work, range(suite.context.budget)))
