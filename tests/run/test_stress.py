"""--threads, --repeat, weights and devices, with real workers."""

import pytest

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module")
def run(zoo):
    run = zoo("stress").test("--jobs", 2, "--threads", 4, "--repeat", 2, "--sched-debug")
    assert run.code == 1, run.output
    return run


def test_threads_show_a_race(run):
    assert run.functions("test_races") == {"count_calls"}


def test_the_runner_provokes_no_finding_of_its_own(run):
    assert {one["functions"][0] for one in run.report["findings"]} == {"count_calls", "bump"}


def test_repeat_says_how_often_each_finding_showed(run):
    assert run.finding("count_calls")["frequency"] == "2 of 2"
    assert run.finding("bump")["frequency"] == "1 of 2"


def test_shared_state_is_told_from_other_failures(run):
    alone = {name for name, test in run.tests.items() if test.get("passes_alone")}
    assert alone == {"test_shares_state"}
    assert run.outcomes["test_shares_state"] == run.outcomes["test_fails_anyway"] == "failed"
    assert "thread_unsafe" in run.output


def test_single_threaded_tests_are_listed_with_reasons(run):
    assert "monkeypatch" in run.tests["test_needs_one_thread"]["single_threaded_reason"]
    assert run.outcomes["test_needs_one_thread"] == "passed"
    assert "single_threaded_reason" not in run.tests["test_races"]


def test_sched_debug_says_what_runs_and_why_the_rest_waits(run):
    assert "running: tests/test_stress.py::test_races (4 threads, so all 2 slots)" in run.output
    assert "needs 1 slot, with 0 free" in run.output


def test_workers_see_one_device_each(zoo):
    run = zoo("devices").test("--jobs", 2)
    assert run.code == 0, run.output
    assert sorted(file.read_text() for file in run.scratch.iterdir()) == ["left", "right"]
