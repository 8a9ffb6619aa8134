"""Scouts tests in growing batches, and interleaves the calls that run new lines of Python."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ci_toolkit.explore.budget import Budget
from ci_toolkit.explore.lab import Station
from ci_toolkit.explore.live import Live, Studied
from ci_toolkit.run.model import Case

_FIRST_TESTS, _MOST_TESTS = 16, 128
_QUIET_TESTS = 100


class PythonCode:
    def __init__(
        self, budget: Budget, live: Live, cases: Sequence[Case], *, gives_up: bool
    ) -> None:
        """If it `gives_up`, a long row of tests with no new line ends the search."""
        self._budget, self._live, self._cases, self._gives_up = budget, live, deque(cases), gives_up
        self._seen: set[int] = set()
        self._keys: set[str] = set()
        self._unvisited: deque[Studied] = deque()
        self._batch: dict[Case, Studied] = {}
        self._size, self._quiet = _FIRST_TESTS, 0
        self.studied: list[Studied] = []

    async def run(self, share: float) -> None:
        while True:
            await self._budget.each(
                self._unvisited, partial(self._live.visit, task="python"), share
            )
            if (
                self._unvisited
                or not self._cases
                or (self._gives_up and self._quiet >= _QUIET_TESTS)
            ):
                return
            cases = [self._cases.popleft() for _ in range(min(self._size, len(self._cases)))]
            self._size, waiting = min(2 * self._size, _MOST_TESTS), deque(cases)
            await self._budget.each(waiting, self._study, share)
            for case in cases[: len(cases) - len(waiting)]:  # in their order, whichever came first
                self._take(self._batch.pop(case))
            if waiting:
                self._cases.extendleft(reversed(waiting))
                return

    async def _study(self, station: Station, case: Case) -> None:
        scouted = await station.replay(case, "scout-python")
        fresh = [one for one in scouted if not self._seen.issuperset(one["news"])]
        self._batch[case] = await self._live.describe(station, case, fresh)

    def _take(self, studied: Studied) -> None:
        sites = []
        for site, news in zip(studied.sites, studied.news, strict=True):
            if site.key and not site.is_nested and not self._seen.issuperset(news):
                self._seen.update(news)
                sites.append(replace(site, is_first=site.key not in self._keys))
                self._keys.add(site.key)
        studied.sites, self._quiet = sites, 0 if sites else self._quiet + 1
        if sites:
            self._unvisited.append(studied)
            self.studied.append(studied)
