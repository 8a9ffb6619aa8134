"""Each binding tool's races are found from tests with no thread, and their twins are clean."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.e2e

MODULES = ("in_c", "in_cython", "in_pybind11", "in_nanobind")
RACES = [
    ("nothing", "racy_ticket", "racy_ticket"),
    ("nothing", "racy_lookup", "racy_lookup"),  # on first use, which the tests had got over with
    ("object", "RacyBox.tune", "RacyBox.level"),  # only with the arguments that a test passed
    ("object", "RacyBox.__setitem__", "RacyBox.__setitem__"),
    ("object", "RacyCursor.__next__", "RacyCursor.__next__"),
    ("object", "RacyCursor.__next__", "RacyBox.__setitem__"),
    ("argument", "racy_peek", "SafeBox.tune"),
    ("argument", "racy_count", "list.clear"),
]
THREADED = """\
import importlib
import threading
import time
from functools import partial
from operator import setitem
from threading import Barrier

import pytest


@pytest.mark.parametrize("name", {modules})
def test_it(name):
    module = importlib.import_module(name)
    box = module.SafeBox()
    cursor = iter(box)

    def work(call, barrier):
        barrier.wait()
        for _ in range(50):
            call()
            time.sleep(0.001)

    store, step = partial(setitem, box, 700, 1), partial(next, cursor, None)
    for call in (module.safe_ticket, partial(getattr, box, "level"), store, step):
        threads = [threading.Thread(target=work, args=(call, b)) for b in [Barrier(2)] * 2]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    box.tune("turbo", level=1)
    for _ in range(2):  # two threads, but one after the other
        thread = threading.Thread(target=module.safe_lookup)
        thread.start()
        thread.join()
"""


@pytest.fixture(scope="module")
def project(copy_of):
    return copy_of("bindings")


@pytest.fixture(scope="module")
def run(project):
    return project.test("--explore", "--explore-time", "20m")


def finding(run, module, sharing, *calls):
    wanted = sorted(one if one.startswith("list.") else f"{module}.{one}" for one in calls)
    found = [one for one in run.report["findings"] if sorted(one["calls"]) == wanted]
    assert {one["sharing"] for one in found} == {sharing}, run.output
    return found[0]


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("race", RACES, ids="-".join)
def test_the_race_is_found(run, module, race):
    assert finding(run, module, *race)["kind"] == "data race"


def test_no_twin_has_a_finding(run):
    assert run.code == 1
    assert [
        f["calls"] for f in run.report["findings"] if "racy" not in str(f["calls"]).lower()
    ] == []


def test_what_no_caller_can_avoid_comes_first(run):
    order = ["nothing", "object", "argument"]
    sharings = [one["sharing"] for one in run.report["findings"]]
    assert sharings == sorted(sharings, key=order.index)


@pytest.mark.parametrize("module", MODULES)
def test_one_missing_lock_is_one_bug(run, module):
    bugs = [finding(run, module, *race)["bug"] for race in RACES]
    ticket, lookup, *box, peek, count = bugs
    assert len(set(box)) == 1
    assert len({ticket, lookup, box[0], peek, count}) == 5
    titles = {bug["id"]: (bug["title"], bug["remedy"]) for bug in run.report["bugs"]}
    assert titles[ticket][0].startswith(f"`{module}.racy_ticket` races with itself on the global")
    assert titles[ticket][0].endswith("issued`") and "__pyx" not in str(titles)
    assert titles[box[0]][0].endswith("race on one `RacyBox`")
    assert [titles[bug][1] for bug in (ticket, lookup, box[0], count)] == [
        "atomic",
        "one-time-initialization",
        "critical-section",
        "strong-reference",
    ]


@pytest.mark.parametrize("module", MODULES)
def test_both_stacks_name_their_line_of_the_reproducer(run, module):
    found = finding(run, module, *RACES[2])
    lines = (run.folder / found["reproducer"]).read_text().splitlines()
    frames = [stack["python"][0] for stack in found["stacks"] if stack["role"] == "access"]
    assert {frame["file"] for frame in frames} == {found["reproducer"]}
    assert {frame["function"].rpartition(".")[2] for frame in frames} == {"first", "second"}
    assert {lines[frame["line"] - 1].split("(")[0].split()[-1] for frame in frames} == {
        "shared.level",
        "shared.tune",
    }


def test_each_reproducer_shows_its_race_without_exploring(project, run):
    files = {bug["reproducer"] for bug in run.report["bugs"]}
    assert len(files) == len(run.report["bugs"]) == len([*run.folder.glob("reproducers/*")])
    subprocess.run([sys.executable, "-m", "ruff", "check", *files], cwd=run.folder, check=True)
    shutil.copytree(run.folder / "reproducers", project.path / "tests/reproducers")
    again = project.test("--", "tests/reproducers")
    functions = {one["id"]: set(one["functions"]) for one in again.report["findings"]}
    shown = {file: [] for file in files}
    for test in again.report["tests"]:
        shown[test["id"].partition("::")[0].removeprefix("tests/")] += test["findings"]
    for one in run.report["findings"]:
        # A list's method writes a slot twice, and the sanitizer names whichever it meets first.
        if any(call.startswith("list.") for call in one["calls"]):
            assert any(functions[name] & {*one["functions"]} for name in shown[one["reproducer"]])
        else:
            assert one["id"] in shown[one["reproducer"]], one["calls"]


def test_the_twins_alone_are_clean(project, run):
    project.write({"ci-toolkit.yaml": 'name: bindings\nexplore: {skip: ["*racy_*", "*Racy*"]}'})
    clean = project.test("--explore", "--explore-time", "20m", "--", "tests/test_boxes.py")
    (project.path / "ci-toolkit.yaml").unlink()
    assert clean.code == 0, clean.output
    explored = clean.report["explored"]
    safe = {name for name in run.report["explored"]["operations"] if "safe" in name.lower()}
    # With fewer types to choose its arguments from, a guess may reach more.
    assert safe <= set(explored["operations"]) and "racy" not in str(explored["operations"]).lower()
    assert explored["operations_left_out"]["in_c.racy_ticket"] == "explore.skip names it"


def test_checked_tells_concurrent_calls_from_the_rest(project):
    project.write({"tests/test_threaded.py": THREADED.format(modules=MODULES)})
    run = project.test("--", "tests/test_threaded.py")
    names = ("safe_ticket", "SafeBox.__setitem__", "SafeBox.level", "SafeCursor.__next__")
    checked = run.report["checked"]
    assert set(checked["concurrent"]) == {f"{one}.{name}" for one in MODULES for name in names}
    rest = ("safe_lookup", "SafeBox.tune", "racy_ticket")
    assert set(checked["not_concurrent"]) >= {f"{one}.{name}" for one in MODULES for name in rest}
    assert "CLEAN: {raced} of {reached} native lines raced".format(**checked["lines"]) in run.output


def test_a_clean_run_with_no_thread_says_so_and_suggests_exploring(project):
    run = project.test("--", "tests/test_boxes.py")
    assert run.code == 0
    assert "no test ran a second thread (try --explore or --threads 4)" in run.output
