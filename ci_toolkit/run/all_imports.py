"""Gives a second run to tests that fail only because their worker had not imported every file.

Plain pytest imports all test files first, so a test can rely on what another file's import did.
"""

import asyncio

from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Result
from ci_toolkit.run.suites.base import Seat, Suite
from ci_toolkit.wording import listed


async def retry(context: Context, suite: Suite, failed: dict[Case, Result], round: int) -> None:
    """Takes those out of `failed` that then pass under the sanitizer."""
    by_file: dict[str, list[Case]] = {}
    for case, result in failed.items():
        if result.outcome == "failed" and not suite.imported_all(case):
            by_file.setdefault(case.file, []).append(case)
    waiting, steady = iter(by_file.values()), list[Case]()

    # Both comparisons are without the sanitizer and in one thread, so that the imports are the only
    # difference. A failure that comes by chance, or from a race, must stand.
    async def try_with_own_file(number: int) -> None:
        for cases in waiting:
            seat = Seat(round, number, sanitized=False, tests=cases)
            results = await suite.run_apart(seat, in_one_thread=True)
            steady.extend(case for case, one in results.items() if one.outcome == "failed")

    await asyncio.gather(*map(try_with_own_file, range(context.budget)))
    seat = Seat(round, sanitized=False, tests=steady, imports_all=True)
    results = await suite.run_apart(seat, in_one_thread=True)
    cured = [case for case, result in results.items() if not result.is_failure]
    results = await suite.run_apart(Seat(round, tests=cured, imports_all=True))
    passed = {case: result for case, result in results.items() if result.outcome == "passed"}
    for case, result in passed.items():
        attempt = context.options.test_attempts + 1
        context.recorder.result(case, result, round=round, attempt=attempt, final=False)
        del failed[case]
    if passed:
        context.recorder.note(
            "These pass only once other test files have been imported, and ran again that way: "
            f"{listed([case.id for case in passed])}."
        )
