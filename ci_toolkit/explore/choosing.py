"""Chooses the tests to run again, so that together they reach all code that any test does."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from statistics import median
from typing import NamedTuple, TypeVar

from ci_toolkit.run.lines.coverage import Coverage
from ci_toolkit.run.lines.tables import RANK_MASK, Flag, Table, ranks_of
from ci_toolkit.run.model import Case

T = TypeVar("T")

OUT_OF_TIME = "the time ran out"
_SLOW_SECONDS, _SLOW_FACTOR = 0.5, 10  # a slow test exceeds both; the factor is on the median


class Chosen(NamedTuple):
    case: Case
    rank: int  # its blocks have that as their owner
    blocks: int


class Chooser:
    def __init__(
        self, coverage: Coverage, cases: Iterable[Case], obstacles: Mapping[str, str]
    ) -> None:
        self._coverage, self._obstacles = coverage, obstacles
        self._cases = {rank: case for case in cases for rank in ranks_of(case.id)}
        self.finished: set[int] = set()  # ranks
        self._first_owners: dict[Table, list[int]] = {}
        coverage.explain = self._explain

    def _ranked(self, owned: Iterable[tuple[Table, int]]) -> list[Chosen]:
        """The owners of these blocks, each before those that add fewer lines to the earlier ones.

        A macro or a template gives one line many blocks, so their number says little.
        """
        blocks, lines = Counter[int](), defaultdict[int, set[tuple[Table, int]]](set)
        maps = cache(self._coverage.map_of)
        for table, block in owned:
            if (rank := table.owners[0][block]) in self._cases:
                blocks[rank] += 1
                if known := maps(table):
                    lines[rank].update((table, one) for one in known.line_indexes(block))
        waiting = [
            (-len(lines[rank]), -n, self._cases[rank].id, rank) for rank, n in blocks.items()
        ]
        chosen, covered = list[Chosen](), set[tuple[Table, int]]()
        heapq.heapify(waiting)
        while waiting:
            gain, size, name, rank = heapq.heappop(waiting)
            lines[rank] -= covered
            if len(lines[rank]) < -gain:
                heapq.heappush(waiting, (-len(lines[rank]), size, name, rank))
            else:
                covered |= lines[rank]
                chosen.append(Chosen(self._cases[rank], rank, blocks[rank]))
        return chosen

    def first_choice(self, slow: set[Case]) -> list[Chosen]:
        owned = []
        for table in self._coverage.tables.all():
            owners, others = table.owners
            for block in table.reached():
                owners[block] &= RANK_MASK
                other = self._cases.get(others[block])
                if self._cases.get(owners[block]) in slow and other and other not in slow:
                    owners[block] = others[block]
                owned.append((table, block))
            self._first_owners[table] = owners.tolist()
        return self._ranked(owned)

    def second_choice(self) -> list[Chosen]:
        """Other tests, for the lines that the first could not race."""
        owned = []
        for table, block in {one for own in self._coverage.not_raced().values() for one in own}:
            first, second = (owners[block] for owners in table.owners)
            if self._cases.get(first) != self._cases.get(second):
                table.owners[0][block] = second
                owned.append((table, block))
        return self._ranked(owned)

    def _explain(self, table: Table, block: int) -> str:
        flags, owners = table.flags[block], self._first_owners.get(table)
        if not owners or not (case := self._cases.get(owners[block])):
            return "only a test's own process ran it, which exploring does not follow"
        if owners[block] not in self.finished:
            return OUT_OF_TIME
        if not flags & Flag.SEEN_AGAIN:
            return "its test did not reach it when run again, alone"
        if flags & Flag.TRIED and flags & Flag.IN_THREADS:
            return "the threads that ran it had been ordered before, as by a lock in Python code"
        if flags & Flag.TRIED and case.id not in self._obstacles:
            return "only one of two calls reaches it, as on first use"
        return self._obstacles.get(case.id, "its call took another path when it was raced")


def slow_ones(seconds: Mapping[Case, float]) -> set[Case]:
    """Running one of these again and again would hold up all the rest, so they come last."""
    limit = max(_SLOW_SECONDS, _SLOW_FACTOR * median(seconds.values() or [0]))
    return {case for case, own in seconds.items() if own > limit}


def spread(cases: Sequence[Case]) -> list[Case]:
    """One test of each group before a second of any, and of each function before its variants."""
    groups: dict[str, dict[str, list[Case]]] = {}
    for case in sorted(cases, key=lambda case: case.id):
        groups.setdefault(case.file, {}).setdefault(case.id.partition("[")[0], []).append(case)
    return in_rounds(in_rounds(functions.values()) for functions in groups.values())


def in_rounds(lists: Iterable[list[T]]) -> list[T]:
    return [one for row in zip_longest(*lists) for one in row if one]
