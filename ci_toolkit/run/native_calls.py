"""Reads what agent/calls.py wrote: the project's native operations, and which ran concurrently."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path

from ci_toolkit import events
from ci_toolkit.agent.explore_messages import Outcome
from ci_toolkit.agent.messages import CallNews
from ci_toolkit.run.catalog import Catalog


class NativeCalls:
    def __init__(self, folder: Path, catalog: Catalog) -> None:
        self.folder, self.catalog = folder, catalog
        self.modules: set[str] = set()  # those of the project that the tests imported
        self.in_trials: set[str] = set()
        self._followed: set[str] = set()
        self._concurrent: set[str] = set()
        self._reached: set[str] = set()
        folder.mkdir()

    def read(self) -> None:
        """The lines of all processes, without one that was killed halfway."""
        for path in self.folder.iterdir():
            for line in path.read_bytes().split(b"\n")[:-1]:
                news: CallNews = json.loads(line)
                self.catalog.add(news["operations"], news["names"])
                self.modules.update(news["modules"])
                self._followed.update(news["followed"])
                self._concurrent.update(news["concurrent"])

    def reach(self, keys: Iterable[str]) -> int:
        """Notes that a test called these. Gives how many of them none had called before."""
        before = len(self._reached)
        self._reached.update(keys)
        return len(self._reached) - before

    def explored(self, outcome: Outcome) -> None:
        self.catalog.add(outcome.get("operations", ()), {})
        self._concurrent.update(outcome.get("concurrent", ()))
        self.in_trials.update(outcome.get("entered", ()), outcome.get("concurrent", ()))

    def summary(self, named: Collection[str]) -> events.NativeCalls:
        """`named`: the calls that reports have in their stacks."""
        self.read()
        name = self.catalog.name
        followed = set(map(name, self._followed))
        concurrent = set(map(name, self._concurrent)) & followed
        return events.NativeCalls(
            concurrent=tuple(sorted(concurrent)),
            not_concurrent=tuple(sorted(followed - concurrent)),
            reached=tuple(sorted(set(map(name, self._reached)) & followed)),
            names={key: name(key) for key in sorted(named)},
        )
