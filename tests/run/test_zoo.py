"""The answers in the zoo's README."""

import pytest

pytestmark = pytest.mark.e2e

RACES = {
    "test_counter": {"bump"},
    "test_counter_again": {"bump"},
    "test_write_then_read": {"publish", "peek"},
    "test_read_then_write": {"publish", "peek"},
    "test_clear_left": {"clear_left"},
    "test_clear_right": {"clear_right"},
    "test_race_in_child_process": {"bump_in_child"},
    "test_lock_order": {"lock_both_ways"},
    "test_real_race_at_the_same_address": {"set_noise", "get_noise"},
}
OUTCOMES = {
    **dict.fromkeys(RACES, "failed"),
    "test_gil_is_off": "passed",
    "test_locked_twin": "passed",
    "test_suppressed": "passed",
    "test_skipped": "skipped",
    "test_suppressed_first": "passed",
    "test_exception_in_thread": "failed",
    "test_assertion": "failed",
    "test_segfault": "crashed",
    "test_exits_with_zero": "crashed",
    "test_hang": "timeout",
    "test_after_the_faults": "passed",
    "test_racy_only_in_threads": "passed",
}
FUNCTIONS = {**{name: set() for name in OUTCOMES}, **RACES, "test_segfault": {"write_to_null"}}
TIMEOUT = 10


def check(run):
    assert run.code == 1, run.output
    assert run.outcomes == OUTCOMES
    assert {name: run.functions(name) for name in run.tests} == FUNCTIONS
    assert len(run.report["findings"]) == 8
    assert run.hits["race:known_noise"] > 0
    assert run.hits["race:function_that_was_removed"] == 0


@pytest.fixture(scope="module")
def whole(zoo):
    return zoo().test("--jobs", 2, "--timeout", TIMEOUT)


def test_every_outcome_and_finding(whole):
    check(whole)


def test_ids_are_relative_to_the_project(whole):
    assert whole.tests["test_counter"]["id"] == "tests/test_races.py::test_counter"


def test_crashes_name_their_cause(whole):
    segfault = whole.tests["test_segfault"]
    assert "SIGSEGV" in segfault["message"]
    assert "write_to_null" in segfault["message"]
    assert "in test_segfault" in segfault["output"]
    assert "status 0" in whole.tests["test_exits_with_zero"]["message"]


def test_a_hang_has_python_and_native_stacks(whole):
    stacks = whole.tests["test_hang"]["detail"]
    assert "in test_hang" in stacks
    assert "zoo.c" in stacks
    assert "pluggy" not in stacks


def test_progress_gives_done_total_and_bugs(whole):
    assert "21/21 tests, 5 failed, 8 bugs" in whole.output


def test_three_shards_with_one_job_give_the_same_findings(zoo, whole):
    project = zoo()
    files = ("tests/test_clean.py", "tests/test_masked.py", "tests/test_races.py")
    options = ("--jobs", 1, "--durations", whole.folder / "report.json", "--", *files)
    shards = [project.test("--shard", f"{n}/3", *options, out=f"s{n}") for n in (1, 2, 3)]
    merged = project.report(*(shard.folder for shard in shards))
    assert merged.code == 1, merged.output
    assert sum(len(shard.tests) for shard in shards) == len(merged.tests) == 14
    for name, test in merged.tests.items():
        assert (test["outcome"], test["findings"]) == (
            OUTCOMES[name],
            whole.tests[name]["findings"],
        )
    assert project.report(shards[0].folder).code == 3


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("attempt", range(10))
def test_ten_runs_out_of_ten(zoo, jobs, attempt):
    project = zoo()
    check(project.test("--jobs", jobs, "--timeout", TIMEOUT))
    threaded = project.test("--jobs", jobs, "--threads", 4, "--", "tests/test_stress.py")
    assert threaded.outcomes == {"test_racy_only_in_threads": "failed"}
    assert [finding["functions"] for finding in threaded.report["findings"]] == [
        ["count_calls"] * 2
    ]


def test_different_races_are_different_bugs(whole):
    findings = whole.report["findings"]
    assert len(whole.report["bugs"]) == len({one["bug"] for one in findings}) == len(findings)
