"""Reads what agent/calls.py wrote: the project's native operations, and which ran concurrently."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ci_toolkit import events
from ci_toolkit.agent.messages import CallNews, Operation
from ci_toolkit.run.catalog import Catalog


def lines_in(folder: Path) -> Iterator[Any]:
    """Those of all processes, without one that was killed halfway."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            yield from (json.loads(line) for line in file if line.endswith(b"\n"))


class NativeCalls:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.operations: dict[str, Operation] = {}
        self.modules: set[str] = set()  # those of the project that the tests imported
        self._places = defaultdict[str, set[tuple[str, ...]]](set)
        self._followed: set[str] = set()
        self._concurrent: set[str] = set()
        self._reached: set[str] = set()
        folder.mkdir()

    def read(self) -> None:
        news: CallNews
        for news in lines_in(self.folder):
            self.add(news["operations"], news["names"])
            self.modules.update(news["modules"])
            self._followed.update(news["followed"])
            self._concurrent.update(news["concurrent"])

    def add(
        self, operations: Iterable[Operation], names: Mapping[str, Sequence[Sequence[str]]]
    ) -> None:
        self.operations.update((one["key"], one) for one in operations)
        for key, places in names.items():
            self._places[key].update(map(tuple, places))

    def reach(self, keys: Iterable[str]) -> int:
        """Notes that a test called these. Gives how many of them none had called before."""
        before = len(self._reached)
        self._reached.update(keys)
        return len(self._reached) - before

    def explored(self, keys: Collection[str]) -> None:
        """Two threads made each of these calls. An inherited one stands for its base's."""
        for one in (self.operations[key] for key in keys if key in self.operations):
            self._concurrent.add(one["definer"] + one["key"].removeprefix(one["owner"]))

    def catalog(self, skip: Sequence[str] = (), not_shared: Sequence[str] = ()) -> Catalog:
        places = {key: sorted(found) for key, found in self._places.items()}
        catalog = Catalog(places, skip=skip, not_shared=not_shared)
        catalog.add(self.operations.values())
        return catalog

    def summary(self, named: Collection[str]) -> events.NativeCalls:
        """`named`: the calls that reports have in their stacks."""
        self.read()
        catalog = self.catalog()
        names = {key: catalog.name(key) for key in catalog.operations}
        followed = {names.get(key, key.rstrip("=")) for key in self._followed}
        concurrent = {names.get(key, key.rstrip("=")) for key in self._concurrent} & followed
        return events.NativeCalls(
            concurrent=tuple(sorted(concurrent)),
            not_concurrent=tuple(sorted(followed - concurrent)),
            reached=tuple(sorted({names.get(k, k.rstrip("=")) for k in self._reached} & followed)),
            names={key: names.get(key, key.rstrip("=")) for key in sorted(named)},
        )
