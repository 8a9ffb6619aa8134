"""A suite that does not fit into --walltime reaches as much as it can."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_toolkit.run.model import Case, Job, Result
from ci_toolkit.run.scheduling.durations import Estimates
from ci_toolkit.run.scheduling.scheduler import Scheduler, make_units
from ci_toolkit.run.scheduling.spreading import Spreader, spread

SUITES = st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=4), min_size=1, max_size=4)
FAILS_ONCE = """\
import clock, pathlib

def test_fails_once():
    mark = pathlib.Path("failed-before")
    existed = mark.exists()
    mark.touch()
    clock.spend(10)
    assert existed

"""
LONG_TAIL = """\
import clock, pytest, zoo

@pytest.mark.parametrize("number", range(400))
def test_long(number):
    zoo.count_calls()
    clock.spend(10)

def test_last():
    zoo.probe_with_a_signal()
"""


def jobs_of(files):
    """Each file is a list of its functions' numbers of parameters."""
    return [
        Job((Case(f"{file}.py::test_{function}[{number}]", f"{file}.py"),))
        for file, functions in enumerate(files)
        for function, count in enumerate(functions)
        for number in range(count)
    ]


def spreader_for(jobs, recorded=(), workers=1, start_seconds=0):
    spreader = Spreader(dict(recorded), workers=workers, end=60, start_seconds=start_seconds)
    spreader.add(jobs)
    return spreader


def in_homes(jobs, count):
    return [replace(job, home=str(int(job.cases[0].file[0]) % count)) for job in jobs]


@given(SUITES)
def test_every_function_comes_once_before_any_comes_again(files):
    order = [job.cases[0].id.partition("[")[0] for job in spread(jobs_of(files))]
    count = sum(map(len, files))
    assert (len(set(order[:count])), len(order)) == (count, sum(map(sum, files)))


@given(SUITES, st.integers(1, 3), st.integers(1, 4), st.integers(0, 10), st.randoms())
def test_every_test_runs_once_whenever_spreading_begins(files, budget, homes, begins, random):
    jobs, scheduler, ran = in_homes(jobs_of(files), homes), Scheduler(budget), []
    for unit in make_units(jobs, Estimates({}, ())):
        scheduler.add(unit)

    def source(home):
        return spreader.next_unit(home, 9 * len(ran), {lane.home for lane in scheduler.lanes})

    running, spreader = scheduler.dispatch(), None
    while running:
        lane = running.pop(random.randrange(len(running)))
        promised = scheduler.promise(lane)
        if len(ran) == begins:
            spreader, scheduler.source = spreader_for(scheduler.withdraw(), workers=budget), source
        ran.append(job := lane.running)
        assert job.home == lane.home
        if spreader:
            result = Result("passed", random.random(), newly_reached=random.randrange(2))
            spreader.note(job, job.cases[0], result)
        assert scheduler.finish(lane, retire=False) == bool(promised)
        assert not promised or lane.unit.jobs[0] == promised
        running += scheduler.dispatch()
    assert scheduler.is_done
    assert sorted(job.name for job in ran) == sorted(job.name for job in jobs)


def test_a_file_that_reaches_new_code_gets_more_turns():
    spreader, turns = spreader_for(jobs_of([[90], [90]])), []
    for _ in range(20):
        job = spreader.next_unit("", 0, ()).jobs[0]
        turns.append(file := job.cases[0].file)
        spreader.note(job, job.cases[0], Result("passed", 1, newly_reached=file == "1.py"))
    assert turns.count("1.py") > 3 * turns.count("0.py") > 0


def test_tests_that_are_remembered_as_long_wait():
    jobs = jobs_of([[1, 1, 1], [1]])
    longest, long = jobs[0].name, jobs[3].name
    spreader = spreader_for(jobs, {longest: 30, long: 5})
    order = [spreader.next_unit("", 0, ()).jobs[0].name for _ in jobs]
    assert order[2:] == [long, longest]


@pytest.mark.parametrize(
    ("workers", "start_seconds", "ends"), [(1, 0, [21, 41]), (1, 15, [31]), (3, 0, [])]
)
def test_homes_that_outnumber_the_workers_share_the_time(workers, start_seconds, ends):
    spreader = spreader_for(in_homes(jobs_of([[99]] * 3), 3), (), workers, start_seconds)
    home, visited, ended = None, set(), []
    for now in range(60):
        if not (unit := spreader.next_unit(home, now, {home})):
            ended.append(now)
            unit = spreader.next_unit(None, now, ())
        visited.add(home := unit.jobs[0].home)
    assert (ended, len(visited)) == (ends, len(ends) + 1)


@pytest.mark.e2e
def test_a_run_that_is_cut_short_has_reached_the_end_of_its_files(zoo):
    project = zoo(files={"tests/test_it.py": LONG_TAIL}).stop_clock()
    run = project.test("--jobs", 1, "--walltime", 600)
    assert (run.code, run.outcomes["test_last"]) == (3, "passed"), run.output
    assert "The tests may take" in run.output
    assert "that ran reached 2 of" in run.notes


@pytest.mark.e2e
def test_a_run_that_is_cut_short_still_says_why_a_test_failed(zoo):
    project = zoo(files={"tests/test_it.py": FAILS_ONCE + LONG_TAIL}).stop_clock()
    run = project.test("--jobs", 1, "--walltime", 600)
    assert run.tests["test_fails_once"]["fails"] == "beside-others", run.output
    assert (run.code, run.problems.count("--walltime ran out")) == (3, 1)
    assert "not-run" in run.outcomes.values()


@pytest.mark.e2e
def test_fresh_workers_that_each_know_one_file_spread_too(zoo):
    first = LONG_TAIL.replace("probe_with_a_signal", "count_calls")
    project = zoo(files={"tests/test_a.py": first, "tests/test_b.py": LONG_TAIL})
    run = project.stop_clock().test("--jobs", 1, "--isolation", "fresh", "--walltime", 600)
    assert (run.code, "that ran reached 2 of" in run.notes) == (3, True), run.output
