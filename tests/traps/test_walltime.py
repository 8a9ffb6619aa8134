"""What --walltime leaves to the tests that are running, and to exploring."""

import pytest

from tests.run.runs import is_running

pytestmark = pytest.mark.e2e

USES_IT_UP = """
import os, pathlib, time
import ext

def test_before():
    ext.{function}()

def test_last_to_start():
    pathlib.Path(os.environ["CLOCK"] + ".pid").write_text(str(os.getpid()))
    os.truncate(os.environ["CLOCK"], {seconds})
    time.sleep(1000)

def test_after():
    pass
"""
# Of these 1,000 s, 50 are kept for the report and 5 for reading stacks.
OPTIONS = ("--jobs", 1, "--timeout", 9999, "--walltime", 1000)


def test_a_test_that_is_still_running_is_a_time_out(trap):
    files = {"tests/test_it.py": USES_IT_UP.format(function="take", seconds=945)}
    run = trap(files).stop_clock().test(*OPTIONS)
    assert (run.code, run.problems.count("--walltime ran out")) == (3, 1), run.output
    assert run.outcomes == {
        "test_before": "passed",
        "test_last_to_start": "timeout",
        "test_after": "not-run",
    }
    late = run.tests["test_last_to_start"]
    assert late["message"].endswith("s, when --walltime ran out.")
    assert "in test_last_to_start" in late["detail"] + late.get("output", "")
    assert not is_running(int((run.scratch / "clock.pid").read_text()))


@pytest.mark.parametrize(("function", "other"), [("take", "take_safely"), ("take_safely", "take")])
def test_exploring_keeps_its_share(trap, function, other):
    files = {
        "tests/test_it.py": USES_IT_UP.format(function=function, seconds=870),
        "ci-toolkit.yaml": f"explore: {{skip: ['ext.[!t]*', 'ext.*_from', ext.{other}]}}",
    }
    run = trap(files).stop_clock().test(*OPTIONS, "--explore", "--explore-time", 60)
    assert (run.code, run.outcomes["test_last_to_start"]) == (3, "timeout"), run.output
    assert run.report["explored"]["pairs"] > 0
    assert bool(run.report["findings"]) == (function == "take")
    assert "--explore" not in run.output
