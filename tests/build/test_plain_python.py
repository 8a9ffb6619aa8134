"""`--explore` on pure Python: the interpreter from conda-forge, on a machine with no compiler."""

import json
import shutil

import pytest

from ci_toolkit.cache.trees import remove_tree
from tests.conftest import Toolkit
from tests.repositories import write_files
from tests.servers import free_port

pytestmark = pytest.mark.e2e

EXPLORE = ("test", "--explore", "--explore-time", "1s", "--json", "--out", "../out")
SHOP = {
    "setup.py": "from setuptools import setup\nsetup(name='shop', py_modules=['shop'])",
    "shop.py": "def total(prices):\n    return sum(prices)\n",
    "tests/test_shop.py": """
import ctypes, os, ssl, sys, zoneinfo
import shop

def test_total():
    assert shop.total([1, 2]) == 3

def test_the_interpreter():
    assert not sys._is_gil_enabled()
    assert ctypes.CDLL(None).getpid() == os.getpid()
    assert not hasattr(ctypes.CDLL(None), "__tsan_init")
    assert ssl.create_default_context().get_ca_certs() and zoneinfo.ZoneInfo("Asia/Tokyo")
""",
}
# Where its source lies, only the build shows that there is an extension.
HIDDEN_EXTENSION = {
    "setup.py": """
from setuptools import Extension, setup
fast = Extension("fast", ["tools/fast.c"], optional=True)
setup(name="shop", py_modules=["shop"], ext_modules=[fast])
""",
    "tools/fast.c": """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast(void) { return PyModuleDef_Init(&module); }
""",
    "tests/test_shop.py": "def test_it_imports():\n    import fast",
}
NO_FETCHING = ("--toolchain", "system")  # so that taking the sanitizer is an error
FRESH_WORKERS = "Workers are fresh processes"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A cache that starts empty, and a PATH without any tool for building."""
    folder = tmp_path_factory.mktemp("machine")
    (folder / "bin").mkdir()
    for name in ("sh", "git", "dirname", "realpath"):
        (folder / "bin" / name).symlink_to(shutil.which(name))
    return folder


@pytest.fixture
def run(machine, tmp_path):
    def run(files, *args, env=None, cache=machine / "cache", command=EXPLORE):
        (tmp_path / "shop").mkdir(exist_ok=True)
        toolkit = Toolkit(cache, write_files(tmp_path / "shop", files))
        return toolkit(*command, *args, env={"PATH": str(machine / "bin"), **(env or {})})

    return run


@pytest.fixture
def unreachable():
    return f"http://127.0.0.1:{free_port()}"


def outcomes(result):
    tests = (test for test in result.json["tests"] if test["id"].startswith("tests/"))
    return {test["id"].rpartition("::")[2]: test["outcome"] for test in tests}


def problems(result):
    return " ".join(result.json["problems"])


def test_a_pure_project_runs_without_a_compiler_and_then_without_a_network(run, unreachable):
    first = run(SHOP)
    assert outcomes(first) == {"test_total": "passed", "test_the_interpreter": "passed"}
    environment, notes = first.json["environment"], first.json["notes"]
    assert (environment["is_sanitized"], environment["compiler"]) == (False, "")
    assert sum("No sanitizer ran" in note for note in notes) == 1
    assert FRESH_WORKERS not in str(notes) and "planted race" not in problems(first)

    again = run(SHOP, env={"CONDA_CHANNEL_ALIAS": unreachable, "UV_OFFLINE": "1"})
    assert (outcomes(again), again.json["environment"]) == (outcomes(first), environment)
    assert "shop: cached" in again.stderr


def test_without_exploring_it_still_takes_the_sanitizer(run):
    assert "This machine lacks clang" in problems(
        run(SHOP, *NO_FETCHING, command=("test", "--json"))
    )


def test_shards_agree_and_the_lock_holds_the_interpreter(run, tmp_path, unreachable):
    sharded = run(SHOP, "--shards", "2", "--lock", "../lock.json")
    assert set(outcomes(sharded).values()) == {"passed"} and len(sharded.json["runs"]) == 2
    assert "has another" not in problems(sharded)
    key = sharded.json["environment"]["libraries"][0]["key"]

    elsewhere = {"cache": tmp_path / "empty", "env": {"CONDA_CHANNEL_ALIAS": unreachable}}
    planned = run(SHOP, "--dry-run", "--lock", "../lock.json", **elsewhere)
    assert planned.json["steps"][0]["key"] == key


def test_threads_time_outs_and_crashes_work_as_under_the_sanitizer(run):
    tests = """
import ctypes, threading, time, pytest
together = threading.Barrier(3)

def test_in_three_threads():
    together.wait()

@pytest.mark.thread_unsafe
def test_hangs():
    time.sleep(1000)

@pytest.mark.thread_unsafe
def test_crashes():
    ctypes.string_at(8)
"""
    result = run({"tests/test_all.py": tests}, "--threads", "3", "--timeout", "3")
    assert outcomes(result) == {
        "test_in_three_threads": "passed",
        "test_hangs": "timeout",
        "test_crashes": "crashed",
    }


def test_a_thread_from_an_import_is_not_lost_in_a_fork(run):
    tests = """
import threading
helper = threading.Thread(target=threading.Event().wait, daemon=True)
helper.start()

def test_it_lives():
    assert helper.is_alive()
"""
    result = run({"tests/test_helper.py": tests})
    assert outcomes(result) == {"test_it_lives": "passed"}
    assert FRESH_WORKERS in str(result.json["notes"])


@pytest.mark.parametrize("suite", ["kind: unittest", "kind: absltest, requires: absl-py"])
def test_other_kinds_of_suite(run, suite):
    tests = """
import unittest

class Sums(unittest.TestCase):
    def test_right(self):
        self.assertEqual(1 + 1, 2)

    def test_wrong(self):
        self.assertEqual(1 + 1, 3)

if __name__ == "__main__":
    from absl.testing import absltest
    absltest.main()
"""
    recipe = f"suites: {{default: {{{suite}, tests: tests/test_sums.py}}}}"
    result = run({"tests/test_sums.py": tests, "ci-toolkit.yaml": recipe})
    assert sorted(outcomes(result).values()) == ["failed", "passed"]


def test_a_change_to_an_outside_file_builds_again(run, tmp_path):
    version = tmp_path / "version.txt"
    script = f"setup(name='shop', py_modules=['shop'], version=open({str(version)!r}).read())"
    for text in ("1.0", "2.0"):
        version.write_text(text)
        result = run({**SHOP, "setup.py": f"from setuptools import setup\n{script}"})
        assert result.json["environment"]["packages"]["shop"] == text


def test_a_build_that_calls_a_compiler_gets_the_sanitizer(run, toolkit, tmp_path):
    refused = problems(run(SHOP | HIDDEN_EXTENSION, *NO_FETCHING))
    assert "lacks clang" in refused and "because shop has native code" in refused

    result = toolkit(*EXPLORE, cwd=tmp_path / "shop")
    assert outcomes(result) == {"test_it_imports": "passed"}
    modules = result.json["environment"]["modules"]
    assert [one["instrumented"] for one in modules if one["import_name"] == "fast"] == [True]


def test_a_failed_fetch_leaves_no_entry_and_the_lock_keeps_the_fallback(
    run, toolkit, tmp_path, unreachable
):
    lock, down = ("--lock", "../lock.json"), {"CONDA_CHANNEL_ALIAS": unreachable}
    run(SHOP, "--dry-run", *lock)
    result = run(SHOP, *lock, "--max-attempts", "1", cache=tmp_path / "empty", env=down)
    assert "because no plain Python could be fetched" in problems(result)
    assert not [*tmp_path.glob("empty/entries/*cpython*"), *tmp_path.glob("empty/partial/*")]

    def interpreter(*args, **more):
        command = (*EXPLORE, "--dry-run", "--lock", "../other.json", *args)
        return toolkit(*command, cwd=tmp_path / "shop", expect=0, **more).json["steps"][0]["key"]

    instrumented = toolkit("test", "--dry-run", "--json", cwd=tmp_path / "shop").json["steps"][0]
    assert interpreter("--refresh", "--max-attempts", "1", env=down) == instrumented["key"]
    assert interpreter() == instrumented["key"]
    assert interpreter("--refresh") == interpreter() != instrumented["key"]


@pytest.mark.parametrize("optional", [True, False])
def test_a_requirement_takes_the_sanitizer_only_if_it_cannot_do_without(run, tmp_path, optional):
    script = HIDDEN_EXTENSION["setup.py"].replace("shop", "part").replace("True", str(optional))
    archive = tmp_path / "part-0.0.0.tar.gz"
    files = {"setup.py": script, "part.py": "", "tools/fast.c": HIDDEN_EXTENSION["tools/fast.c"]}
    shutil.make_archive(tmp_path / "part-0.0.0", "gztar", write_files(tmp_path / "part", files))
    tests = {"tests/test_part.py": "def test_it_imports():\n    import part"}
    result = run(tests, "--with", f"part @ {archive.as_uri()}", *NO_FETCHING)
    assert outcomes(result) == ({"test_it_imports": "passed"} if optional else {})
    assert ("because part has no wheel" in problems(result)) != optional


def test_a_report_is_repeated_on_the_interpreter_that_it_came_from(run, tmp_path):
    crashes = {"tests/test_it.py": "import os\n\ndef test_crashes():\n    os.abort()"}
    assert outcomes(run(crashes)) == {"test_crashes": "crashed"}
    repeated = run({}, "../out", "--out", "../again", command=("repro",))
    assert repeated.code == 1, repeated.output
    assert not json.loads((tmp_path / "again/report.json").read_text())["environment"][
        "is_sanitized"
    ]


def test_the_workflow_builds_all_that_a_shard_needs(run, machine, tmp_path, unreachable):
    write_files(tmp_path / "project", SHOP)
    (machine / "cache").mkdir(exist_ok=True)
    # A job's cache never holds one, and a build that found one would not use its layers.
    for environment in machine.glob("cache/entries/*-environment-*"):
        remove_tree(environment)
    (tmp_path / "ci-toolkit-cache").symlink_to(machine / "cache")
    job = dict.fromkeys(("GITHUB_WORKSPACE", "RUNNER_TEMP"), str(tmp_path)) | {
        "CI_TOOLKIT_INPUTS": json.dumps({"explore": True, "explore-time": "1s"}),
        "CI_TOOLKIT_CACHE_KEY": "some-key",
        "GITHUB_OUTPUT": str(tmp_path / "outputs"),
    }
    for step in ("plan", "build"):
        done = run({}, step, command=("workflow",), env=job)
        assert done.code == 0, done.output
    offline = {"CONDA_CHANNEL_ALIAS": unreachable, "UV_OFFLINE": "1"}
    shard = run({}, "test", "--shard", "1", command=("workflow",), env=job | offline)
    assert "shop: cached" in shard.stderr and "CLEAN" in shard.output, shard.output
