"""Sharding is a partition, and the scheduler keeps its budget and never stalls."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from ci_toolkit.run.model import Case, Job
from ci_toolkit.run.scheduling.durations import Estimates
from ci_toolkit.run.scheduling.scheduler import DevicePool, Scheduler, make_units
from ci_toolkit.run.scheduling.shards import split, split_files
from ci_toolkit.run.session import affordable_workers

SHAPES = st.tuples(
    st.sampled_from("abc"), st.sampled_from(["", "", "db", "gpu"]), st.integers(1, 6)
)
CASES = st.lists(SHAPES, max_size=40).map(
    lambda shapes: [
        Case(f"t{number}", file=file, group=group, pinned=group == "gpu", weight=weight)
        for number, (file, group, weight) in enumerate(shapes)
    ]
)
# Stale: it lacks some tests, and names others that are gone.
DURATIONS = st.dictionaries(st.integers(0, 60).map("t{}".format), st.floats(0, 100), max_size=40)


@given(CASES, st.integers(1, 9), DURATIONS, st.randoms())
def test_shards_are_a_partition_in_any_order(cases, shards, durations, random):
    assigned = split(cases, shards, durations)
    assert assigned.keys() == {case.id for case in cases}
    assert set(assigned.values()) <= set(range(1, shards + 1))
    assert split(random.sample(cases, len(cases)), shards, durations) == assigned
    assert len({assigned[case.id] for case in cases if case.pinned}) <= 1


@given(st.lists(st.integers(1, 100), min_size=1, max_size=40), st.integers(1, 9))
def test_shards_differ_by_no_more_than_the_longest_test(seconds, shards):
    durations = {f"t{number}": value for number, value in enumerate(seconds)}
    loads = Counter(dict.fromkeys(range(1, shards + 1), 0))
    for test, shard in split(list(map(Case, durations)), shards, durations).items():
        loads[shard] += durations[test]
    assert max(loads.values()) - min(loads.values()) <= max(seconds)


def test_tests_that_share_a_fixture_share_a_shard():
    cases = [Case(f"{group}{number}", group=group) for group in "ab" for number in range(5)]
    assigned = split(cases, 2, {})
    assert {(case.group, assigned[case.id]) for case in cases} == {("a", 1), ("b", 2)}


SIZES = st.dictionaries(st.sampled_from("abcdefghijklmnop"), st.integers(0, 9999), min_size=1)
TIMES_BY_FILE = st.dictionaries(st.from_regex(r"[a-z]::\d", fullmatch=True), st.floats(0, 100))


@given(SIZES, st.integers(2, 5), TIMES_BY_FILE, st.randoms())
def test_each_file_has_shards_that_no_order_changes(sizes, shards, durations, random):
    plan = split_files(sizes, shards, durations)
    shuffled = [dict(random.sample(list(one.items()), len(one))) for one in (sizes, durations)]
    assert split_files(shuffled[0], shards, shuffled[1]) == plan
    if plan is None:
        assert len(sizes) < 3 * shards
    else:
        assert plan.keys() == sizes.keys()
        for owners in plan.values():
            assert 0 < len(owners) == len(set(owners) & set(range(1, shards + 1)))


def test_only_a_file_that_is_too_long_for_one_shard_is_collected_by_several():
    durations = {f"{file}::{test}": 1 for file in "abcd" for test in range(10)}
    durations |= {f"long::{test}": 1 for test in range(40)}
    plan = split_files(dict.fromkeys([*"abcd", "long"], 100), 4, durations)
    assert {file: len(owners) for file, owners in plan.items() if len(owners) > 1} == {"long": 2}


def test_shards_share_the_collecting_too():
    durations = {f"{file}::{test}": 0.01 for file in "ac" for test in range(1000)}
    durations |= {"b::slow": 10, "d::slow": 10}
    plan = split_files({"a": 9000, "b": 100, "c": 9000, "d": 100}, 2, durations)
    assert plan["a"] != plan["c"]


def scheduler_for(cases, budget, durations=None):
    scheduler = Scheduler(budget)
    estimates = Estimates(durations or {}, (case.id for case in cases))
    for unit in make_units([Job((case,), case.weight) for case in cases], estimates):
        scheduler.add(unit)
    return scheduler


@settings(max_examples=200)
@given(CASES, st.integers(1, 5), DURATIONS, st.randoms())
def test_every_job_runs_once_within_the_budget(cases, budget, durations, random):
    scheduler, running, started = scheduler_for(cases, budget, durations), [], []
    while not scheduler.is_done:
        for lane in scheduler.dispatch():
            running.append(lane)
            started.append(lane.running.name)
        assert running, scheduler.explain()
        weights = [lane.running.weight for lane in running]
        assert sum(weights) <= budget or len(weights) == 1
        lane = running.pop(random.randrange(len(running)))
        if random.random() < 0.5:
            scheduler.promise(lane)
        scheduler.timed(lane, lane.unit, random.random())
        scheduler.finish(lane, retire=random.random() < 0.3)
    assert sorted(started) == sorted(case.id for case in cases)


def order_of(scheduler):
    running, started = [], []
    while not scheduler.is_done:
        for lane in scheduler.dispatch():
            running.append(lane)
            started.append(lane.running.name)
        scheduler.finish(running.pop(0), retire=False)
    return started


def test_the_longest_goes_first():
    durations = {"short": 1, "longest": 9, "long": 5}
    scheduler = scheduler_for(list(map(Case, durations)), 1, durations)
    assert order_of(scheduler) == ["longest", "long", "short"]


def test_a_heavy_test_does_not_starve():
    durations = {"first": 9, "heavy": 8} | {f"light{number}": 1 for number in range(20)}
    cases = [Case(name, weight=4 if name == "heavy" else 1) for name in durations]
    assert order_of(scheduler_for(cases, 4, durations))[:2] == ["first", "heavy"]


def homes_started(durations, budget, start_seconds):
    """A test's name begins with its home."""
    scheduler, running, lanes = Scheduler(budget, start_seconds=start_seconds), [], {}
    jobs = [Job((Case(name, file=name),), home=name[0]) for name in durations]
    for unit in make_units(jobs, Estimates(durations, durations)):
        scheduler.add(unit)
    while not scheduler.is_done:
        running += scheduler.dispatch()
        lanes |= {lane: lane.home for lane in running}
        assert all(lane.running.home == lane.home for lane in running)
        scheduler.finish(running.pop(0), retire=False)
    return list(lanes.values())


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.floats(0, 4)), min_size=1, max_size=40))
def test_a_worker_that_is_dear_to_start_runs_all_of_its_home(tests):
    durations = {f"{home}{number}": seconds for number, (home, seconds) in enumerate(tests)}
    assert sorted(homes_started(durations, 1, 2)) == sorted(dict(tests))


def test_a_worker_makes_way_for_a_far_longer_test():
    assert homes_started({"a1": 90, "b1": 80, "a2": 1}, 1, 2) == ["a", "b", "a"]


def test_a_worker_gets_the_least_loaded_devices():
    pool = DevicePool(["0", "1", "2"], per_worker=2)
    first, second = pool.take(), pool.take()
    assert (first, second) == (["0", "1"], ["2", "0"])
    pool.give_back(first)
    assert pool.take()[0] == "1"


def test_memory_lowers_the_number_of_workers_but_never_to_none():
    gib = 1024**3
    assert [affordable_workers(free * gib, gib) for free in (0, 2, 10)] == [1, 1, 8]
