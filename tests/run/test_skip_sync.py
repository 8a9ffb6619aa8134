"""A process with one thread skips the sanitizer's synchronization, which must change no result."""

import platform

import pytest

pytestmark = pytest.mark.e2e

PRELUDE = """\
import ctypes, os, subprocess, threading, zoo
process = ctypes.CDLL(None)
is_skipping = ctypes.c_bool.in_dll(process, "ci_toolkit_is_alone").__bool__
assert is_skipping()
"""
NOTHING_LEFT = """
def test_it():
    assert is_skipping()
    assert os._exit.__module__ == "posix"
"""


def run_importing(zoo, source, *args):
    files = {"tests/test_it.py": PRELUDE + source + NOTHING_LEFT}
    return zoo(files=files).test("--jobs", 1, *args)


def test_children_of_an_import_get_only_the_callers_preload(zoo):
    source = """
assert subprocess.getoutput("echo $LD_PRELOAD") == "libm.so.6"
if not (child := os.fork()):
    process._exit(5)
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
assert is_skipping()
"""
    run = run_importing(zoo, source, "--env", "LD_PRELOAD=libm.so.6")
    assert run.code == 0, run.output


def test_the_first_thread_is_ordered_after_the_import_and_races_with_what_follows(zoo):
    source = """
zoo.count_calls()
other = threading.Thread(target=lambda: (zoo.count_calls(), zoo.bump_locked(), zoo.bump()))
other.start()
assert not is_skipping()
zoo.bump_locked()
zoo.bump()
other.join()
"""
    run = run_importing(zoo, source)
    assert run.code == 1, run.output
    assert [finding["functions"] for finding in run.report["findings"]] == [["bump", "bump"]]


def test_an_import_may_jump_out_of_a_signal_handler(zoo):
    run = run_importing(zoo, "zoo.probe_with_a_signal()\n")
    assert run.code == 0, run.output


def test_an_import_that_exits_is_reported_with_its_status(zoo):
    files = {
        "tests/test_by_os.py": PRELUDE + "os._exit(7)\n",
        "tests/test_by_libc.py": PRELUDE + "process.exit(8)\n",
    }
    run = zoo(files=files).test()
    assert run.code == 3, run.output
    assert "status 7 while collecting tests/test_by_os.py" in run.problems
    assert "status 8 while collecting tests/test_by_libc.py" in run.problems
    assert "ignores" not in run.output


def test_races_show_beside_a_late_thread_a_native_one_and_an_earlier_tests_pool(zoo):
    run = zoo("skipping").test("--jobs", 1)
    assert not any(test.get("detail") for test in run.tests.values()), run.output
    assert {name: run.functions(name) for name in run.tests if run.tests[name]["findings"]} == {
        "test_late_thread_racy": {"bump"},
        "test_native_thread_racy": {"with_own_thread", "write_beside"},
        "test_pool_racy": {"clear_left"},
    }


def test_a_signal_reaches_a_loop_that_calls_nothing(zoo):
    source = """
import signal
rung = []
signal.signal(signal.SIGALRM, lambda *_: rung.append(is_skipping()))
signal.setitimer(signal.ITIMER_REAL, 0.2)
while not rung:
    pass
assert rung == [True]
"""
    run = run_importing(zoo, source, "--timeout", 60)
    assert run.code == 0, run.output


def test_a_signal_reaches_a_loop_inside_the_interpreter(zoo):
    source = """
import re, signal, pytest
signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
signal.setitimer(signal.ITIMER_REAL, 0.2)
with pytest.raises(ZeroDivisionError):
    re.match("(a+)+b", "a" * 100)
"""
    run = run_importing(zoo, source, "--timeout", 60)
    assert run.code == 0, run.output


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere the code is never changed")
def test_a_second_thread_finds_the_interpreters_code_as_it_was_built(zoo):
    source = """
def is_as_built():
    line = next(line.split() for line in open("/proc/self/maps") if "x" in line.split()[1])
    start, end = (int(address, 16) for address in line[0].split("-"))
    with open("/proc/self/exe", "rb") as program:
        program.seek(int(line[2], 16))
        return program.read(end - start) == ctypes.string_at(start, end - start)

def test_changed_while_alone():
    assert not is_as_built()
    seen = []
    other = threading.Thread(target=lambda: seen.append(is_as_built()))
    other.start()
    other.join()
    assert seen == [True]

def test_changed_again():
    assert not is_as_built()
"""
    run = run_importing(zoo, source)
    assert run.code == 0, run.output
