"""Tests start while collection goes on, and a shard imports only its own files."""

import json

import pytest

pytestmark = pytest.mark.e2e

NOTES_ITS_IMPORT = """\
import os, pathlib, pytest, clock, zoo
with pathlib.Path(os.environ["SCRATCH"], "imports").open("a") as imports:
    print(__name__, os.getpid(), file=imports)
"""
PLAIN = "@pytest.mark.parametrize('n', range(3))\ndef test_it(n): zoo.count_calls()\n"
SAYS_IT_RAN = "def test_early(): clock.mark('ran')\n"
SEES_ALL = """\
def pytest_collection_modifyitems(items):
    del items[len(items) // 2 :]
"""


def suite(**files):
    return {f"tests/test_{name}.py": NOTES_ITS_IMPORT + text for name, text in files.items()}


def imports_of(run):
    """Each file's importers since the last call."""
    record, found = run.scratch / "imports", {}
    for name, pid in map(str.split, record.read_text().splitlines()):
        found.setdefault(name.removeprefix("test_"), []).append(pid)
    record.unlink()
    return found


def test_a_test_runs_before_a_later_file_has_been_imported(zoo):
    files = suite(a="clock.spend(2)\n" + SAYS_IT_RAN, b="clock.wait_for('ran')\n" + PLAIN, c=PLAIN)
    run = zoo(files=files).stop_clock().test("--jobs", 2, "--repeat", 2)
    assert (run.code, run.report["outcomes"]) == (0, {"passed": 7}), run.output
    assert [len(pids) for pids in imports_of(run).values()] == [1, 1, 1]
    assert len(run.events("test")) == 14


def test_a_second_collector_takes_over_from_one_that_a_file_holds_up(zoo):
    stuck = "clock.spend(4)\nclock.wait_for('ran')\n" + PLAIN
    run = zoo(files=suite(a=SAYS_IT_RAN, b=stuck, c=PLAIN)).stop_clock().test("--jobs", 2)
    assert (run.code, run.report["outcomes"]) == (0, {"passed": 7}), run.output
    imports = imports_of(run)
    assert imports["b"] != imports["c"]
    assert len(run.events("test")) == 7


def test_a_crash_at_import_spares_the_tests_that_are_under_way(zoo):
    early = (
        "clock.spend(2)\ndef test_early():\n    clock.mark('ran')\n    clock.wait_for('again')\n"
    )
    crash = "clock.wait_for('ran')\nzoo.write_to_null()\n"
    files = suite(a=early, b=PLAIN, c=crash, d="clock.mark('again')\n" + PLAIN)
    run = zoo(files=files).stop_clock().test("--jobs", 2)
    assert (run.code, run.report["outcomes"]) == (3, {"passed": 7}), run.output
    assert "while collecting tests/test_c.py" in run.problems


def test_a_hook_that_looks_at_all_tests_sees_them_all(zoo):
    files = suite(a="clock.spend(2)\n" + PLAIN, b=PLAIN) | {"tests/conftest.py": SEES_ALL}
    run = zoo(files=files).stop_clock().test("--jobs", 2)
    assert [test["id"].partition("::")[0] for test in run.report["tests"]] == [
        "tests/test_a.py"
    ] * 3


@pytest.fixture(scope="module")
def sharded(zoo):
    """Six files, of which a test of `a` needs `f` imported."""
    project = zoo(
        files=suite(
            a="def test_needs_a_later_file(): assert zoo.last\n",
            b=PLAIN,
            c=PLAIN + "def test_slow(): pass\n",
            d=PLAIN + "def test_slow(): pass\n",
            e="pytest.skip('not here', allow_module_level=True)\n",
            f="zoo.last = 1\n" + PLAIN,
        )
    ).stop_clock()

    def run_shards(seconds):
        durations = project.scratch / "durations.json"
        durations.write_text(json.dumps({f"tests/test_{f}.py::t": n for f, n in seconds.items()}))
        for number in (1, 2):
            options = ("--shard", f"{number}/2", "--durations", durations, "--jobs", 1)
            run = project.test(*options, "--", "-k", "not slow", out=f"shard-{number}")
            yield run, imports_of(run)

    return project, run_shards


def test_shards_import_their_own_files_and_add_up(sharded):
    project, run_shards = sharded
    (first, here), (second, there) = run_shards({"a": 4, "b": 5, "c": 3, "d": 1, "e": 1, "f": 2})
    assert (first.code, second.code) == (0, 0), first.output + second.output
    assert (set(here), set(there)) == (set("bef"), set("abcdef"))  # the second, for that one test
    merged = project.report(first.folder, second.folder)
    assert (merged.code, merged.report["outcomes"]) == (0, {"passed": 13, "skipped": 1})
    assert merged.report["deselected"] == {"-k not slow": 2}
    assert "only once other test files have been imported" in merged.notes


@pytest.mark.parametrize(("needed", "code"), [("first", 0), ("nothing", 3)])
def test_a_file_that_needs_the_import_of_another_shards_file(zoo, needed, code):
    files = suite(**dict.fromkeys("abcde", "zoo.first = 1\n" + PLAIN))
    files |= {"tests/test_z.py": f"import zoo\nzoo.{needed}\ndef test_z(): pass\n"}
    project = zoo(files=files).stop_clock()
    (project.scratch / "times.json").write_text(
        json.dumps({f"tests/test_{file}.py::t": 5 if file == "z" else 1 for file in "abcdez"})
    )
    run = project.test("--shard", "1/2", "--durations", project.scratch / "times.json")
    assert run.code == code, run.output
    assert ("Collecting tests/test_z.py failed" in run.problems) == bool(code)
    assert run.outcomes == ({} if code else {"test_z": "passed"})


LEAVES_STATE = """\
@pytest.fixture(scope="session")
def shared(): pass

def test_first(shared): zoo.steps = [1]
def test_second(): zoo.steps.append(2)
def test_third(shared): assert zoo.steps == [1, 2]
def test_never(): assert 0
"""


@pytest.mark.parametrize(("settings", "code"), [(", in-order: '*/test_a.py'", 0), ("", 1)])
def test_a_recipe_can_skip_a_test_and_keep_a_file_in_order_and_apart(zoo, settings, code):
    recipe = f"suites: {{default: {{skip: {{'*::test_never': not here}}{settings}}}}}"
    later = "def test_clean(): assert not hasattr(zoo, 'steps')\n"
    run = zoo(files=suite(a=LEAVES_STATE, b=later) | {"ci-toolkit.yaml": recipe}).test("--jobs", 1)
    assert (run.code, run.report["skipped"]) == (code, {"not here": 1}), run.output
