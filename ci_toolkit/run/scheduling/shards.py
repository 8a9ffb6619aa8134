"""Splits a selection into shards that every machine computes alike."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ci_toolkit.cache.keys import digest_of
from ci_toolkit.run.model import Case
from ci_toolkit.run.scheduling.durations import Estimates


def digest(items: Iterable[object]) -> str:
    return digest_of(list(items))[:16]


def selection_digest(cases: Iterable[Case]) -> str:
    return digest(sorted(case.id for case in cases))


def split(cases: Sequence[Case], shards: int, durations: Mapping[str, float]) -> dict[str, int]:
    """Each test's shard, from 1. The order of `cases` makes no difference.

    The longest piece goes to the shard with the least work so far. Tests that share a fixture
    form one piece, unless that would take more than a shard's fair part.
    """
    ordered = sorted(cases, key=lambda case: case.id)
    estimates = Estimates(durations, (case.id for case in ordered))
    fair_part = sum(estimates.milliseconds(case.id) for case in ordered) // shards
    groups: dict[tuple[str, str], list[Case]] = {}
    for case in ordered:
        groups.setdefault((case.group, "" if case.group else case.id), []).append(case)
    pieces = [piece for group in groups.values() for piece in _pieces(group, estimates, fair_part)]
    pieces.sort(key=lambda piece: -piece[0])

    loads = [(0, shard) for shard in range(1, min(shards, len(pieces)) + 1)]
    assigned = {}
    for cost, tests in pieces:
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + cost, shard))
        assigned.update(dict.fromkeys(tests, shard))
    return assigned


def _pieces(group: list[Case], estimates: Estimates, most: int) -> Iterator[tuple[int, list[str]]]:
    cost, tests = 0, list[str]()
    for case in group:
        own = estimates.milliseconds(case.id)
        if tests and cost + own > most and not case.pinned:
            yield cost, tests
            cost, tests = 0, []
        cost += own
        tests.append(case.id)
    yield cost, tests
