"""No rule, baseline or early exit hides a race of the project's."""

import json
import shutil

import pytest

pytestmark = pytest.mark.e2e


def calling(*names):
    """A test for each word, in which two threads call the functions that `+` joins."""
    lines = ["import ext", "from both import both"]
    for name in names:
        lines.append(f"def test_{name.replace('+', '_')}():")
        lines += [f"    both(ext.{function})" for function in name.split("+")]
    return {"tests/test_it.py": "\n".join(lines)}


def test_cpythons_rules_leave_the_projects_functions_alone(trap):
    run = trap(calling("ws_sock_close", "sock_close", "ws_sock_close_safely")).test(expect=1)
    assert {name: run.functions(name) for name in run.tests} == {
        "test_ws_sock_close": {"ws_sock_close"},
        "test_sock_close": {"sock_close"},
        "test_ws_sock_close_safely": set(),
    }


def test_what_threads_provoke_in_cpython_is_no_finding(trap):
    tests = """
        import ext, pytest, tempfile

        def test_temporary_folder():
            tempfile.TemporaryDirectory().cleanup()

        def test_wrong_arguments():
            with pytest.raises(TypeError):
                bytearray.clear(bytearray(), 1)

        def test_eval():
            for _ in range(200):
                eval("1")
    """
    run = trap({"tests/test_it.py": tests}).test("--threads", 4, expect=0)
    if run.report["environment"]["python"].startswith("3.13."):
        assert run.hits["race_top:^run_eval_code_obj$"]


@pytest.fixture(scope="module")
def baselined(trap):
    project = trap(calling("old", "in_a", "in_b", "old+fresh"))
    first = project.test("--", "-k", "not in_b and not fresh", expect=1)
    return project, first.folder, project.test("--baseline", first.folder, expect=1)


def statuses(report):
    return {one["locations"][0]["path"]: one["status"] for one in report["findings"]}


def test_a_namesake_in_another_file_is_new(baselined):
    _, first, run = baselined
    assert statuses(run.report) == {"a.c": "known", "b.c": "new", "ext.c": "known"}
    known = {one["id"] for one in json.loads((first / "report.json").read_text())["findings"]}
    assert {one["id"] for one in run.report["findings"] if one["status"] == "known"} == known


def test_a_baseline_with_both_namesakes_knows_both(baselined):
    project, _, run = baselined
    again = project.toolkit("report", run.folder, "--baseline", run.folder, "--json", expect=0)
    assert set(statuses(again.json).values()) == {"known"}


def test_repro_finds_a_namesake_under_its_own_id(baselined):
    project, _, run = baselined
    (new,) = [one["id"] for one in run.report["findings"] if one["status"] == "new"]
    done = project.toolkit("repro", run.folder, new, "--json", expect=1)
    assert (done.json["findings"][0]["shown"], done.json["other_findings"]) == (1, [])


def test_a_known_race_stays_known_when_its_file_is_renamed(trap, baselined):
    project = trap(calling("in_a"))
    shutil.move(project.project / "a.c", project.project / "alpha.c")
    run = project.test("--baseline", baselined[1], expect=0)
    assert statuses(run.report) == {"alpha.c": "known"}


def test_a_test_with_a_known_race_is_not_called_fully_checked(baselined):
    (note,) = [note for note in baselined[2].report["notes"] if "Not fully checked" in note]
    assert "test_old_fresh" in note
    assert "test_in_b" not in note


AT_EXIT = """
    import atexit, ext

    atexit.register(ext.by_atexit)
    {twin}

    def test_start():
        ext.start()
"""


@pytest.mark.parametrize("isolation", ["auto", "fresh"])
def test_every_kind_of_exit_handler_is_reached(trap, isolation):
    project = trap({"tests/test_it.py": AT_EXIT.format(twin="")})
    run = project.test("--isolation", isolation, expect=1)
    handlers = {name for one in run.report["findings"] for name in one["functions"]} - {"watch"}
    assert handlers == {"by_atexit", "by_py_atexit", "by_m_free", "by_destructor"}


def test_a_thread_that_is_stopped_at_exit_is_clean(trap):
    project = trap({"tests/test_it.py": AT_EXIT.format(twin="atexit.register(ext.stop)")})
    assert project.test(expect=0).report["findings"] == []


def test_a_crash_at_exit_is_not_green(trap):
    run = trap({"tests/test_it.py": "import ext\ndef test_it(): ext.break_at_exit()"}).test()
    assert run.code == 3, run.output
    assert "SIGABRT" in run.problems
    assert "while exiting" in run.problems


def test_a_suites_suppressions_hide_nothing_in_another_suite(trap):
    files = {
        "tests/test_it.py": "import ext\nfrom both import both\ndef test_it(): both(ext.fresh)",
        "on-purpose.txt": "race:^fresh$",
        "ci-toolkit.yaml": "suites: {default: {}, rough: {suppressions: on-purpose.txt}}",
    }
    project = trap(files)
    assert project.test("--suite", "rough", expect=0).hits["race:^fresh$"] > 0
    assert project.test(expect=1).functions("test_it") == {"fresh"}
