"""Splits a selection into shards that every machine computes alike."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ci_toolkit.cache.keys import digest_of
from ci_toolkit.run.model import Case
from ci_toolkit.run.scheduling.durations import Estimates

# With no times to go by, fewer files than this for each shard would balance badly.
_LEAST_FILES_PER_SHARD = 3
_MOST_CUTS = 16
_TOLERATED_PERCENT = 105  # of a fair part
# How much an even share of collecting is worth, for each test. It is more than collecting costs,
# since a shard has little to run until it has collected.
_COLLECTING_MILLISECONDS = 40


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


class _Cost(NamedTuple):
    """Of a file, in whole numbers, which add up alike on any machine."""

    running: int
    collecting: int


def split_files(
    sizes: Mapping[str, int], shards: int, durations: Mapping[str, float]
) -> dict[str, list[int]] | None:
    """The shards that collect each file, or None if all should collect everything.

    A file that is too long for one shard goes to several, which `split` its tests.
    """
    costs = _costs(sizes, durations)
    if costs is None:
        if len(sizes) < _LEAST_FILES_PER_SHARD * shards:
            return None
        costs = {file: _Cost(max(size, 1), 0) for file, size in sizes.items()}
    total = sum(cost.running for cost in costs.values())
    pieces = dict.fromkeys(sorted(sizes), 1)
    for _ in range(_MOST_CUTS * shards):
        plan, longest = _place(costs, pieces, shards)
        uncut = [file for file, count in pieces.items() if count < shards]
        if 100 * longest * shards <= _TOLERATED_PERCENT * total or not uncut:
            break
        pieces[max(uncut, key=lambda file: costs[file].running // pieces[file])] += 1
    return plan


def _costs(sizes: Mapping[str, int], durations: Mapping[str, float]) -> dict[str, _Cost] | None:
    """Collecting goes by a file's size. So does running, for a file without a record."""
    estimates = Estimates(durations, durations)
    running, tests = Counter[str](), Counter[str]()
    for test in durations:
        if (file := test.partition("::")[0]) in sizes:
            running[file] += estimates.milliseconds(test)
            tests[file] += 1
    if not tests:
        return None
    each = min(_COLLECTING_MILLISECONDS, running.total() // tests.total())
    known_bytes = sum(sizes[file] for file in tests) or 1
    return {
        file: _Cost(
            running.get(file, running.total() * size // known_bytes),
            tests.total() * each * size // known_bytes,
        )
        for file, size in sizes.items()
    }


def _place(
    costs: Mapping[str, _Cost], pieces: Mapping[str, int], shards: int
) -> tuple[dict[str, list[int]], int]:
    """Puts each piece, the largest first, where it adds least to the sum of squared loads.

    Also returns the longest running time of a shard.
    """
    running, collecting = Counter[int](), Counter[int]()
    parts = {
        file: _Cost(costs[file].running // count, costs[file].collecting)
        for file, count in pieces.items()
    }
    plan = {}
    for file, part in sorted(parts.items(), key=lambda item: -sum(item[1])):
        growth = {
            shard: part.running * running[shard] + part.collecting * collecting[shard]
            for shard in range(1, shards + 1)
        }
        plan[file] = heapq.nsmallest(pieces[file], growth, key=growth.__getitem__)
        for shard in plan[file]:
            running[shard] += part.running
            collecting[shard] += part.collecting
    return plan, max(running.values())
