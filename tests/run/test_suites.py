"""The kinds of suite other than pytest and Bazel."""

import pytest

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module")
def absltest(zoo):
    run = zoo("scripts").test("--suite", "absltest", "--jobs", 2, "--", "--level=3")
    assert run.code == 1, run.output
    return run


def test_an_absltest_script_is_followed_test_by_test(absltest):
    plain = {name: outcome for name, outcome in absltest.outcomes.items() if "Plain" in name}
    assert plain == {
        "PlainTest.test_flag0": "passed",
        "PlainTest.test_flag1": "passed",
        "PlainTest.test_race": "failed",
        "PlainTest.test_segfault": "crashed",
        "PlainTest.test_skip": "skipped",
        "PlainTest.test_wrong": "failed",
    }
    assert absltest.finding("bump")["tests"] == ["tests/plain_test.py::PlainTest.test_race"]


def test_a_race_between_two_tests_that_run_at_once_names_both(absltest):
    finding = absltest.finding("clear_left")
    assert {*finding["tests"], *finding["possible_tests"]} == {
        "tests/threaded_test.py::ThreadedTest.test_one",
        "tests/threaded_test.py::ThreadedTest.test_other",
    }


def test_a_command_is_called_once_for_each_test(zoo):
    run = zoo("scripts").test("--suite", "command", "--jobs", 2, "--timeout", 10)
    assert run.code == 1, run.output
    assert run.outcomes == {
        "clean": "passed",
        "race": "failed",
        "fail": "failed",
        "skip": "skipped",
        "crash": "crashed",
        "hang": "timeout",
    }
    assert run.functions("race") == {"bump"}
    assert "in wait_forever" in run.tests["hang"]["detail"]


def test_regrtest_selects_by_module_and_pattern(toolkit, tmp_path):
    selection = ("test_thread", "-m", "LockTests.test_acquire*", "-m", "*LockTests.test_with")
    done = toolkit("test", "cpython", "--out", "out", "--json", "--", *selection, expect=0)
    outcomes = {test["id"]: test["outcome"] for test in done.json["tests"]}
    assert outcomes["test_thread::LockTests.test_with"] == "passed"
    assert all("LockTests" in name for name in outcomes)
