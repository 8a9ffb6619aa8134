"""Repeats the tests that threads kept from teaching their calls, so that no option finds less."""

import asyncio
from collections.abc import Iterator, Sequence

from ci_toolkit.agent.explore.values import Lesson
from ci_toolkit.agent.messages import ExploreTask
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case
from ci_toolkit.run.native_calls import lines_in
from ci_toolkit.run.suites.base import Seat, Suite


def taught(context: Context) -> Iterator[Lesson]:
    return map(Lesson.load, lines_in(context.lessons))


async def learn_what_was_missed(
    suite: Suite, cases: Sequence[Case], task: ExploreTask, seconds: float
) -> None:
    context, by_file = suite.context, dict[str, list[Case]]()
    had_copies = context.options.threads > 1
    missed = {
        one.test
        for one in taught(context)
        if one.missed_own_calls or (one.missed_others_calls and had_copies)
    }
    for case in sorted(cases, key=lambda case: case.id):
        if case.id in missed and suite.can_run_apart:
            by_file.setdefault(case.file, []).append(case)
    waiting = iter(by_file.items())

    async def repeat(number: int) -> None:
        for file, tests in waiting:
            seat = Seat(1, number, tests=tests, hold={"type": "", "task": task})
            if len(await suite.run_apart(seat, in_one_thread=True)) < len(tests):
                context.recorder.note(
                    f"Exploring may lack the arguments of {file}: its tests could not be repeated."
                )

    try:
        async with asyncio.timeout(seconds):
            await asyncio.gather(*map(repeat, range(context.budget)))
    except TimeoutError:
        context.recorder.note(
            "--walltime left too little time to learn the calls of all tests that ran in "
            "threads, so exploring may lack their arguments."
        )
