"""Memory errors and undefined behaviour, from the same command as races."""

import json
import shutil
import subprocess

import pytest

from tests.conftest import PROJECTS
from tests.traps.conftest import Trap

pytestmark = pytest.mark.e2e

CHECKED = ("--sanitizer", "address,undefined")
FIXED = ("--build-env", "CFLAGS=-O2 -DFIXED=1")
FAULTS = {
    "heap_overrun": "heap-buffer-overflow",
    "stack_overrun": "stack-buffer-overflow",
    "borrowed": "heap-use-after-free",
    "double_free": "double-free",
    "overflow": "signed integer overflow",
    "misaligned": "load of misaligned address",
}
SOURCES = {"in_c": "in_c.c", "in_cython": "in_cython.pyx"}


def project_of(name, cache, folder):
    trap = Trap(cache, folder)
    shutil.rmtree(trap.project)
    shutil.copytree(PROJECTS / name, trap.project)
    return trap


@pytest.fixture(scope="module")
def errors(shared_cache, tmp_path_factory):
    return project_of("errors", shared_cache, tmp_path_factory.mktemp("errors"))


@pytest.fixture(scope="module")
def faulty(errors):
    return errors.test(*CHECKED, "-j1", expect=1)


def finding_of(run, fault, module):
    (found,) = (
        one
        for one in run.report["findings"]
        if one["kind"].startswith(FAULTS[fault]) and one["tests"][0].endswith(f"{module}]")
    )
    return found


@pytest.mark.parametrize("module", SOURCES)
@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_at_its_line_and_in_its_test(errors, faulty, fault, module):
    found = finding_of(faulty, fault, module)
    lines = (errors.project / SOURCES[module]).read_text().splitlines()
    place = next(one for one in found["stacks"][0]["frames"] if one["path"] == SOURCES[module])
    assert lines[place["line"] - 1].removesuffix(" */").endswith(f" {fault}")
    assert all(f"::test_{fault}[" in test for test in found["tests"])
    assert found["stacks"][0]["python"][0]["function"] == f"test_{fault}"
    assert found["owner"] == "errors"


def test_each_is_one_bug_and_the_other_tests_run(faulty):
    assert len(faulty.report["bugs"]) == len(FAULTS) * len(SOURCES)
    passed = [one["id"] for one in faulty.report["tests"] if one["outcome"] == "passed"]
    assert len(passed) == 2 and all("test_nothing_wrong" in test for test in passed)
    assert faulty.report["problems"] == []


def test_every_test_that_reaches_undefined_behaviour_is_named(faulty):
    assert len(finding_of(faulty, "overflow", "in_c")["tests"]) == 3


def test_undefined_behaviour_at_import_silences_no_test_and_keeps_forks(errors):
    text = "import in_c\nin_c.overflow(2**31 - 1)\n"
    text += "def test_a(): in_c.overflow(2**31 - 1)\ndef test_b(): in_c.overflow(2**31 - 1)\n"
    run = errors.lay({"other/test_early.py": text}).test(*CHECKED, "-j1", "--", "other", expect=1)
    shutil.rmtree(errors.project / "other")
    assert run.outcomes == {"test_a": "failed", "test_b": "failed"}
    assert "fresh processes" not in run.notes


def test_python_frames_tell_of_the_release_and_the_allocation(faulty):
    stacks = finding_of(faulty, "borrowed", "in_c")["stacks"]
    assert [one["python"][0]["function"] for one in stacks] == ["test_borrowed", "drop", "make"]


def test_the_corrected_twin_is_clean(errors):
    run = errors.test(*CHECKED, *FIXED, expect=0)
    assert run.report["outcomes"] == {"passed": 18} and "race" not in run.output


@pytest.mark.slow  # each takes an interpreter of its own
@pytest.mark.parametrize(("name", "bugs"), [("address", 8), ("undefined", 2)])
def test_each_sanitizer_alone_finds_its_own(errors, name, bugs):
    # With no guard on its memory, nothing says what such a test would do.
    selection = ["--", "-k", "overflow or nothing"] * (name == "undefined")
    run = errors.test("--sanitizer", name, *selection, expect=1)
    assert len(run.report["bugs"]) == bugs
    errors.test("--sanitizer", name, *FIXED, expect=0)


def test_a_baseline_excuses_even_a_finding_that_ends_its_test(errors, faulty):
    run = errors.test(*CHECKED, "--baseline", faulty.folder / "report.json", expect=0)
    assert {one["status"] for one in run.report["findings"]} == {"known"}
    assert run.report["outcomes"] == {"passed": 10, "xfailed": 8}


def test_rules_hide_their_own_and_are_counted(errors, faulty):
    overrun = finding_of(faulty, "heap_overrun", "in_c")["id"]
    report = faulty.folder / "report.json"
    advised = errors.toolkit("suppressions", "suggest", report, overrun, expect=0).stdout
    rules = errors.folder / "rules.txt"
    rules.write_text(f"race:other\r\nSigned-Integer-Overflow:*\r\nalignment:nowhere\r\n{advised}")
    selection = ("-k", "in_c] and (overflow or heap or misaligned)")
    run = errors.test(*CHECKED, "--suppressions", rules, "--", *selection, expect=1)
    assert [one["functions"] for one in run.report["findings"]] == [["misaligned"]]
    assert {rule: bool(hits) for rule, hits in run.hits.items()} == {
        "signed-integer-overflow:*": True,
        "alignment:nowhere": False,
        "memory:^heap_overrun$": True,
    }


@pytest.mark.parametrize("fault", ["borrowed", "overflow"])
def test_repro_shows_it_again_and_stops_gdb_on_it(errors, faulty, fault):
    wanted = (faulty.folder / "report.json", finding_of(faulty, fault, "in_c")["id"])
    errors.toolkit("repro", *wanted, "--yes", expect=1)
    stopped = errors.toolkit("repro", *wanted, "--yes", "--debug", input="quit\n", expect=1)
    assert f"/* {fault} */" in stopped.output and f"in test_{fault}" in stopped.output


@pytest.mark.parametrize(("asks", "fixed", "leaks"), [(0, (), 0), (1, (), 1), (1, FIXED, 0)])
def test_leaks_count_only_where_a_suite_asks(shared_cache, tmp_path, errors, asks, fixed, leaks):
    trap = project_of("errors", shared_cache, tmp_path)
    options = {"history_size": "5", **({"detect_leaks": "1"} if asks else {})}
    suite = {"tests": ["tests/test_leak.py"], "sanitizer-options": options}
    trap.lay(
        {
            "ci-toolkit.yaml": json.dumps({"suites": {"default": suite}}),
            "tests/test_leak.py": "import in_c\ndef test_leak():\n    in_c.leak(); in_c.leak()\n",
        }
    )
    run = trap.test(*CHECKED, *fixed, expect=leaks)
    assert [one["functions"] for one in run.report["findings"]] == [["leak"]] * leaks


def test_an_exported_interpreter_guards_objects_too(errors, tmp_path):
    errors.toolkit("export", "cpython", *CHECKED, "--out", tmp_path / "out", expect=0)
    subprocess.run(["tar", "-xf", "out/python-tsan.tar.gz"], cwd=tmp_path, check=True)
    program = "import ctypes; it = [1]; at = id(it); {}; ctypes.string_at(at, 32)"
    for statement, is_freed in (("del it", True), ("pass", False)):
        command = [tmp_path / "python/bin/python3", "-c", program.format(statement)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert ("heap-use-after-free" in done.stderr, bool(done.returncode)) == (is_freed,) * 2


def test_an_object_that_the_sanitizer_did_not_check_is_a_problem(shared_cache, tmp_path):
    trap = project_of("provoked", shared_cache, tmp_path)
    setup = (trap.project / "setup.py").read_text()
    setup = setup.replace('["ext.c"]', '["ext.c"], extra_objects=["plain.o"]')
    compiling = "import os; os.system('/usr/bin/gcc -fPIC -c plain.c')\n"
    trap.lay({"setup.py": compiling + setup, "plain.c": "int plain(int *at) { return *at; }\n"})
    (problem,) = trap.test(*CHECKED, expect=3).report["problems"]
    assert "in plain.c would go unseen" in problem and "ext.c" not in problem.split()


def test_threads_and_collections_in_correct_code_are_clean(errors):
    errors.lay(
        {
            "other/test_threads.py": """
                import gc, threading, weakref
                import in_c

                class Node:
                    pass

                def test_readers_beside_writers():
                    items, names, node = [1.5] * 4, {}, Node()

                    def work(number):
                        for turn in range(8000):
                            items[turn % 4] = names[f"a{turn % 3}"] = node.value = [turn * 0.5]
                            items[number], names.get("a1"), node.value, names.pop("a1", None)
                            if turn % 4000 == 0:
                                gc.collect()

                    threads = [threading.Thread(target=work, args=[one]) for one in range(4)]
                    [thread.start() for thread in threads]
                    [thread.join() for thread in threads]

                def test_a_cycle_is_collected():
                    node = Node()
                    node.me, seen = node, weakref.ref(node)
                    assert any(one is node for one in gc.get_objects())
                    del node
                    gc.collect()
                    assert seen() is None
            """
        }
    )
    errors.test(*CHECKED, "--", "other", expect=0)
    shutil.rmtree(errors.project / "other")


def test_exploring_finds_what_no_test_shows_and_writes_reproducers(shared_cache, tmp_path):
    trap = project_of("provoked", shared_cache, tmp_path)
    run = trap.test(*CHECKED, "--explore", expect=1)
    # Calls that overlap may add findings to the same bugs, by chance.
    found = {one["functions"][0]: one for one in run.report["findings"] if one["in_one_thread"]}
    remedies = {bug["id"]: bug["remedies"] for bug in run.report["bugs"]}
    wanted = {
        "paint": ("heap-buffer-overflow", "bounds"),
        "doubled": ("signed integer overflow", "checked-arithmetic"),
        "peek": ("heap-use-after-free", "after-a-callback"),
        "count_equal": ("heap-use-after-free", "after-a-callback"),
    }
    assert found.keys() == wanted.keys()
    for function, (kind, remedy) in wanted.items():
        assert found[function]["kind"] == kind and remedy in remedies[found[function]["bug"]]
    shutil.copytree(run.folder / "reproducers", trap.project / "reproducers")
    again = trap.test(*CHECKED, "--", "reproducers", expect=1)
    assert {one["functions"][0] for one in again.report["findings"]} >= wanted.keys()
    trap.test(*CHECKED, *FIXED, "--explore", "--", "tests", "reproducers", expect=0)
