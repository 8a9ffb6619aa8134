"""Nothing gives exit 0 with nothing checked."""

import pytest

pytestmark = pytest.mark.e2e

TRIVIAL = {"tests/test_it.py": "import zoo\ndef test_it(): pass\n"}


@pytest.mark.parametrize("rule", ["race:ci_toolkit_planted_race", "race:thread_run"])
def test_a_suppression_that_hides_the_planted_race(zoo, rule):
    run = zoo(files={**TRIVIAL, "suppressions.txt": f"{rule}\n"}).test()
    assert run.code == 3, run.output
    assert f"hidden by the suppression {rule}" in run.problems


def test_options_that_blind_the_sanitizer_are_refused(zoo):
    run = zoo(files=TRIVIAL).test(env={"TSAN_OPTIONS": "report_bugs=0"})
    assert run.code == 2
    assert "report_bugs=0" in run.output


def test_another_sanitizers_options_do_not_reach_the_runtime(zoo):
    run = zoo(files=TRIVIAL).test(env={"UBSAN_OPTIONS": "suppressions=/no/such/file"})
    assert run.code == 0, run.output


def test_a_gil_that_is_on(zoo):
    run = zoo(files=TRIVIAL).test("--env", "PYTHON_GIL=1")
    assert run.code == 3, run.output
    assert "GIL was not off" in run.problems


def test_an_extension_that_asks_for_the_gil_is_tested_without_it(zoo):
    project = zoo()
    source = project.project / "zoo.c"
    source.write_text(source.read_text().replace("Py_MOD_GIL_NOT_USED", "Py_MOD_GIL_USED"))
    run = project.test("--", "-k", "gil_is_off or clear_left")
    assert run.outcomes == {"test_gil_is_off": "passed", "test_clear_left": "failed"}
    assert "Py_mod_gil" in run.notes


def test_a_selection_with_no_tests(zoo):
    run = zoo(files=TRIVIAL).test("--", "-k", "nothing")
    assert run.code == 3, run.output
    assert "selection is empty" in run.problems


def test_an_option_that_pytest_refuses(zoo):
    run = zoo(files=TRIVIAL).test("--", "--no-such-option")
    assert run.code == 3, run.output
    assert "unrecognized arguments: --no-such-option" in run.problems


def test_an_extension_that_no_test_loads(zoo):
    run = zoo(files={"tests/test_it.py": "def test_it(): pass\n"}).test()
    assert run.code == 3, run.output
    assert "No test loaded the native code of zoo" in run.problems


def test_an_empty_slice_of_a_selection_is_clean(zoo):
    run = zoo(files=TRIVIAL).test("--shard", "2/2")
    assert (run.code, run.tests) == (0, {}), run.output
