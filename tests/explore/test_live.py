"""Races that only a test's real call reaches, the lines that were raced, and what stays intact."""

import pytest

pytestmark = pytest.mark.e2e

GLOBALS = {
    "by_name": "second_names",
    "by_document": "documents",
    "by_file": "magic_files",
    "by_callback": "accepted",
    "by_raising": "refusals",
    "by_ctypes": "foreign_calls",
    "by_subclass": "overrides",
    "by_destructor": "freed",
    "by_libc": "strtok_state",
    "serials": "lazy.yielded",
    "fetch": "lazy.awaited",
}
IN_THREADS = """
import threading, live

def test_ordered():
    for _ in range(2):
        thread = threading.Thread(target=live.by_name, args=("zstandard",))
        thread.start()
        thread.join()
"""


def run_with_marks(project, *args):
    marks = project.folder / "marks"
    marks.unlink(missing_ok=True)
    return project.test("--env", f"LIVE_MARKS={marks}", *args)


@pytest.fixture(scope="module")
def project(copy_of):
    return copy_of("live")


@pytest.fixture(scope="module")
def run(project):
    return run_with_marks(project, "--explore", "--explore-time", "20m")


@pytest.mark.parametrize("function", GLOBALS)
def test_the_race_is_found(run, function):
    (bug,) = [one for one in run.report["bugs"] if f"`{GLOBALS[function]}`" in one["title"]]
    assert (bug["exposure"], bug["owner"]) == ("any-caller", "live")


def test_a_call_that_a_helper_expects_to_raise_is_raced_as_itself(run):
    (found,) = [one for one in run.report["findings"] if "by_raising" in one["functions"]]
    text = (run.folder / found["reproducer"]).read_text()
    assert "live.by_raising('forbidden')" in text.replace('"', "'")


def test_late_state_and_an_unready_iterator_are_one_bug_of_their_object(run):
    *others, last = run.report["bugs"]
    assert (len(others), last["exposure"]) == (len(GLOBALS), "shared-object")
    faces = [one["functions"] for one in run.report["findings"] if one["bug"] == last["id"]]
    assert {name for one in faces for name in one} == {"by_state", "by_unready_type"}


def test_no_fork_reaches_a_tests_file_socket_or_mapping(project, run):
    assert set((project.folder / "marks").read_text().splitlines()) == {"1 1 1"}
    tests = [one for one in run.report["tests"] if one["id"].startswith("tests/")]
    assert {one["outcome"] for one in tests} == {"passed"}


def test_the_twin_is_clean_with_every_line_raced(copy_of):
    run = run_with_marks(copy_of("live").corrected("count.h"), "--explore", "--explore-time", "20m")
    lines = run.report["checked"]["lines"]
    assert (run.code, run.report["checked"]["not_raced"]) == (0, []), run.output
    assert lines["raced"] == lines["reached"] > 50


def test_threads_race_lines_only_if_nothing_orders_them(project, run):
    project.write({"tests/test_threads.py": IN_THREADS})
    ordered = run_with_marks(project, "--", "tests/test_threads.py").report["checked"]
    (rest,) = ordered["not_raced"]
    assert (ordered["lines"]["raced"], rest["file"], rest["function"]) == (0, "live.c", "by_name")
    assert "were ordered" in rest["reason"] and len(rest["lines"]) == ordered["lines"]["reached"]

    selection = ("--", "tests/test_live.py", "-k", "test_names")
    together = run_with_marks(project, "--threads", 2, *selection).report["checked"]
    assert together["lines"]["raced"] == together["lines"]["reached"] > 0


def test_cython_is_counted_by_its_own_lines(project, run):
    alone = run_with_marks(project, "--", "tests/test_live.py::test_generator").report["checked"]
    lines = (project.path / "lazy.pyx").read_text().splitlines()
    assert {one["file"] for one in alone["not_raced"]} == {"lazy.pyx"}
    reached = {lines[number - 1].strip() for one in alone["not_raced"] for number in one["lines"]}
    assert "yield COUNT(yielded)" in reached and "return COUNT(awaited)" not in reached


@pytest.mark.parametrize("is_corrected", [False, True])
def test_a_ufunc_on_a_large_array(copy_of, is_corrected):
    """The wheel's BLAS starts threads as it is loaded, which must not hang either."""
    project = copy_of("ufunc").corrected(*["halves.c"] * is_corrected)
    run = project.test("--explore", "--prebuilt", "numpy", "--timeout", 60)
    functions = {name for one in run.report["findings"] for name in one["functions"]}
    assert (run.code, functions) == ((0, set()) if is_corrected else (1, {"halve_many"}))


def test_a_project_without_tests_is_explored_by_guesses(copy_of):
    project = copy_of("hazards")
    (project.path / "tests/test_hazards.py").unlink()
    limits = (
        "name: hazards\nexplore: {skip: [hazards.Vandal.*, hazards.Latch.*, hazards.Account.*]}"
    )
    run = project.write({"ci-toolkit.yaml": limits}).test("--explore", "--explore-time", "20m")
    assert (run.code, run.finding("confined_bump")["sharing"]) == (1, "object")


def test_bytes_that_two_objects_export_are_the_callers_and_those_of_one_are_not(copy_of):
    (found,) = copy_of("views").test("--explore").report["findings"]
    assert found["calls"] == ["views.Page.stamp"] * 2

    twin = copy_of("views").corrected("views.c").test("--explore")
    assert twin.code == 0 and "shared a raw buffer" in str(twin.report["set_aside"]), twin.output


def test_an_access_between_two_locked_parts_races_with_no_schedule(copy_of):
    (found,) = copy_of("parts").test("--explore").report["findings"]
    assert (sorted(found["functions"]), found["schedule"]) == (["audit", "post"], [])
    twin = copy_of("parts").corrected("parts.c").test("--explore")
    assert (twin.code, twin.report["checked"]["not_raced"]) == (0, []), "its end is no test's line"
