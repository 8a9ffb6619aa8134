"""The suite `bazel` under a real Bazel, in a workspace whose one test rule needs no network."""

import os

import pytest

from tests.executors.components import KEPT, program

pytestmark = [pytest.mark.e2e, pytest.mark.slow]


@pytest.fixture(scope="module")
def bazel(zoo):
    programs = KEPT / "bazel" / "bin"
    program("bazel", only_in=programs)
    project = zoo("bazel")
    path = os.pathsep.join([os.environ["PATH"], str(programs)])
    variables = {"PATH": path, "JAVA_HOME": str(programs.parent / "lib" / "jvm")}
    return lambda *args: project.test(*args, env=variables)


def test_each_target_gets_its_outcome_and_its_races(bazel):
    run = bazel("--timeout", 15, "--", "//tests:all", "--test_tag_filters=-gpu")
    assert run.code == 1, run.output
    assert run.outcomes == {
        "//tests:clean": "passed",
        "//tests:race": "failed",
        "//tests:suppressed": "passed",
        "//tests:second_shard_races": "failed",
        "//tests:crash": "failed",
        "//tests:hang": "timeout",
        "//tests:filtered": "skipped",
    }
    assert run.functions("//tests:race") == {"bump"}
    assert run.functions("//tests:second_shard_races") == {"clear_left"}
    assert run.hits["race:known_noise"] > 0


def test_clean_targets_are_green_and_run_every_time(bazel):
    for _ in range(2):
        run = bazel("--", "//tests:clean")
        assert run.code == 0, run.output
        assert "(cached)" not in (run.folder / "logs" / "bazel.txt").read_text()


def test_a_target_that_checked_nothing_is_never_green(bazel):
    run = bazel("--", "//tests:uninstrumented", "//tests:unbuildable", "//tests:clean")
    assert run.code == 3, run.output
    assert run.outcomes["//tests:clean"] == "passed"
    assert run.outcomes["//tests:unbuildable"] == "not-run"
    assert "//tests:uninstrumented did not run under ThreadSanitizer." in run.problems


def test_a_mistyped_option_is_no_fault_to_retry(bazel):
    run = bazel("--", "//tests:clean", "--no_such_option")
    assert run.code == 3, run.output
    assert "Bazel refused its arguments." in run.problems
    assert "Trying again" not in run.output
