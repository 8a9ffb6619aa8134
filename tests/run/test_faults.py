"""No test can take the run down."""

import signal

import pytest

from ci_toolkit.run.output import CAP_BYTES
from tests.run.runs import is_running, wait_until

pytestmark = pytest.mark.e2e

SECRET = "correct-horse-battery"


@pytest.fixture(scope="module")
def run(zoo):
    options = ("--jobs", 1, "--timeout", 15, "--env", "SERVICE_TOKEN")
    secrets = {"SERVICE_TOKEN": SECRET, "OTHER_TOKEN": "another-secret"}
    run = zoo("faults").stop_clock().test(*options, "--", "-k", "not deselected", env=secrets)
    assert run.code == 1, run.output
    return run


@pytest.mark.parametrize(
    ("test", "outcome", "cause"),
    [
        ("test_abort", "crashed", "SIGABRT (Aborted)"),
        ("test_fatal_error", "crashed", "SIGABRT (Fatal Python error: the stack is corrupt)"),
        ("test_failed_assertion", "crashed", "box.c:12: take: Assertion `size > 0' failed)"),
        ("test_uncaught_exception", "crashed", "SIGABRT (terminate called without an active"),
        ("test_segfault_in_a_thread", "crashed", "SIGSEGV"),
        ("test_exit_status", "crashed", "status 7"),
        ("test_sigkill", "crashed", "SIGKILL"),
        ("test_kills_its_group", "crashed", "SIGTERM"),
        ("test_closes_every_file", "crashed", "status 1"),
        ("test_sys_exit", "failed", "SystemExit"),
        ("test_pytest_exit", "failed", "enough"),
        ("test_keyboard_interrupt", "failed", "KeyboardInterrupt"),
        ("test_hangs_with_a_daemon", "timeout", "15 s"),
        ("test_hangs_in_teardown", "timeout", "15 s"),
    ],
)
def test_a_fault_is_the_outcome_of_its_test(run, test, outcome, cause):
    assert run.outcomes[test] == outcome
    assert cause in run.tests[test]["message"]


def test_the_other_tests_run(run):
    for name in ("test_changes_directory", "test_replaces_standard_output", "test_last"):
        assert run.outcomes[name] == "passed"


def test_a_hang_shows_every_thread_and_ends_its_whole_tree(run):
    stacks = run.tests["test_hangs_with_a_daemon"]["detail"]
    for frame in ("in test_hangs_with_a_daemon", "in stuck_in_a_thread", "in wait_forever"):
        assert frame in stacks
    assert "in never_ends" in run.tests["test_hangs_in_teardown"]["detail"]
    assert not is_running(int((run.scratch / "daemon").read_text()))


def test_output_survives_a_crash_and_has_a_cap(run):
    assert "last words" in run.tests["test_abort"]["output"]
    assert "pipe to the runner was closed" in run.tests["test_closes_every_file"]["output"]
    flood = run.tests["test_flood"]["output"]
    assert flood.startswith("first line")
    assert flood.endswith("last line\n")
    assert f"the cap is {CAP_BYTES:,}" in flood
    assert len(flood) < CAP_BYTES + 100


def test_secrets_are_passed_only_when_asked_and_never_written(run):
    assert run.outcomes["test_gets_no_secret_unasked"] == "passed"
    assert "***" in run.tests["test_prints_a_secret"]["message"]
    assert SECRET not in run.output
    for file in run.folder.rglob("*"):
        assert not file.is_file() or SECRET.encode() not in file.read_bytes(), file


def test_skipped_and_deselected_tests_are_counted_with_reasons(run):
    assert run.report["skipped"] == {"not today": 1}
    assert run.report["deselected"] == {"-k not deselected": 1}


def test_a_hang_in_collection_has_stacks(zoo):
    files = {"tests/test_stuck.py": "import clock, zoo\nclock.run_away()\nzoo.wait_forever()\n"}
    run = zoo(files=files).stop_clock().test("--jobs", 1)
    assert run.code == 3, run.output
    assert "while collecting tests/test_stuck.py" in run.problems
    assert "in wait_forever" in "".join(run.report["problem_details"].values())


def test_a_file_that_cannot_be_imported_costs_only_its_own_tests(zoo):
    files = {
        "tests/test_broken.py": "import missing\n",
        "tests/test_crashing.py": "import zoo\nzoo.write_to_null()\n",
        "tests/test_fine.py": "import zoo\ndef test_fine(): pass\n",
    }
    run = zoo(files=files).test()
    assert run.code == 3, run.output
    assert "tests/test_broken.py" in run.problems
    assert (
        "SIGSEGV (Segmentation fault) in write_to_null while collecting tests/test_crashing.py"
        in run.problems
    )
    assert run.outcomes == {"test_fine": "passed"}


def stuck(project, *options):
    """Starts a run, and returns it with its processes once its second test hangs."""
    started, pids = project.start("--jobs", 1, *options), project.scratch / "pids"
    wait_until(lambda: pids.exists() or started.poll() is not None)
    return started, [int(pid) for pid in pids.read_text().split()]


STOPPED = {"test_before": "passed", "test_stuck": "not-run", "test_after": "not-run"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_with_a_report(zoo, number):
    project = zoo("stopping")
    started, pids = stuck(project)
    started.send_signal(number)
    run = project.finish(started)
    assert run.code == 130, run.output
    assert run.outcomes == STOPPED
    assert run.functions("test_stuck") == {"bump"}
    assert not any(map(is_running, pids))


def test_a_killed_run_leaves_no_process_and_can_be_reported(zoo):
    project = zoo("stopping")
    started, pids = stuck(project)
    started.kill()
    killed = project.finish(started)
    wait_until(lambda: not any(map(is_running, pids)))
    run = project.report(killed.folder)
    assert run.code == 3, run.output
    assert run.outcomes == STOPPED
    assert run.finding("bump")


def test_retries_tell_tests_from_infrastructure_and_erase_no_race(zoo):
    run = zoo("retries").test("--jobs", 1, "--max-attempts", 2)
    assert run.code == 1, run.output
    seen = {
        name: (test["outcome"], test.get("flaky", False), test.get("attempts", 1))
        for name, test in run.tests.items()
    }
    assert seen == {
        "test_steady": ("passed", False, 1),
        "test_fails_once": ("passed", True, 2),
        "test_crashes_once": ("passed", True, 2),
        "test_races_and_fails_once": ("failed", False, 2),
        "test_always_fails": ("failed", False, 2),
    }
    assert run.functions("test_races_and_fails_once") == {"bump"}
    (retry,) = run.report["infrastructure_retries"]
    assert "SIGKILL" in retry["cause"]
