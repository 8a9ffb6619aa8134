"""The advice follows the evidence: the memory, the calls, and the locks that are held."""

import pytest

from ci_toolkit import events
from ci_toolkit.findings.source_lines import lock_held_at
from ci_toolkit.report.merge import build_report
from tests.findings.test_judge import ENVIRONMENT, IN_A_PEN, race, variable
from tests.report.folders import CASE, interleaved, pair_log, write_run

SOURCE = """\
static int before(void) {
    PyMutex_Lock(&other);
}
static int draw(Pen *self) {
    free_before();
    Py_BEGIN_CRITICAL_SECTION(self);
    if (self->dry) {
        PyMutex_Unlock(&ink);
        return -1;
    }
#ifdef BLUE
retry:
    // Py_END_CRITICAL_SECTION();
    held_after_a_branch();
    Py_END_CRITICAL_SECTION();
    free_after();
    {
        std::lock_guard<std::mutex> guard(ink);
        held_by_a_guard();
    }
    free_after_the_guard();
    CLOCK(); UNBLOCK(self);
    free_at_last();
""".splitlines()
SECTION = "Py_BEGIN_CRITICAL_SECTION(self);"


def test_a_line_holds_the_locks_of_the_blocks_around_it():
    for number, line in enumerate(SOURCE, start=1):
        if line.strip().startswith(("free_", "held_")):
            assert bool(lock_held_at(SOURCE, number)) == ("held_" in line), line


def bug_of(folder, *extra):
    run = write_run(folder, {CASE: ""}, environment=ENVIRONMENT, extra=extra)
    (bug,) = build_report([run]).bugs
    return bug


@pytest.mark.parametrize(
    ("memory", "locked", "remedy", "words"),
    [
        (IN_A_PEN, [], "critical-section", "Hold a critical section"),
        (IN_A_PEN, [1], "critical-section", "held in `draw`, but not in `wipe`. Take the same"),
        (IN_A_PEN, [1, 2], "critical-section", "do not hold the same one"),
        (variable("ink", "shop.so"), [1, 2], "mutex", "same one. Guard it with one static PyMutex"),
    ],
)
def test_where_a_lock_is_held_the_advice_names_what_lacks_it(
    tmp_path, memory, locked, remedy, words
):
    text = race("shop@draw", "shop@wipe", memory).replace(
        "wipe /src/shop.c:1", "wipe /src/shop.c:2"
    )
    source = events.SourceLines(
        files={"/src/shop.c": dict.fromkeys((1, 2), "ink = PyList_New(0);")},
        locks={"/src/shop.c": dict.fromkeys(locked, SECTION)},
    )
    bug = bug_of(tmp_path, pair_log(tmp_path, text), source)
    assert bug.remedies == (remedy,)
    assert words in bug.advice


@pytest.mark.parametrize(
    ("lock", "remedy"),
    [
        (SECTION, "iterator-and-owner"),
        ("Py_BEGIN_CRITICAL_SECTION2(self, self->pen);", "critical-section"),
    ],
)
def test_an_iterator_is_not_told_to_do_what_it_does(tmp_path, lock, remedy):
    text = race("shop@step", "shop@wipe", IN_A_PEN).replace("p /src/shop.c:1", "p /src/shop.c:2")
    log = pair_log(tmp_path, text, calls=["shop.Strokes.__next__", "shop.Pen.wipe"])
    source = events.SourceLines(files={}, locks={"/src/shop.c": {2: lock}})
    assert bug_of(tmp_path, log, source).remedies == (remedy,)


def test_a_bug_that_takes_two_fixes_gets_both_at_once(tmp_path):
    logs = [
        pair_log(tmp_path, race(other, "shop@draw", IN_A_PEN), shared=["shop.Pen"])
        for other in ("shop@wipe", "PyMember_GetOne member_get")
    ]
    assert bug_of(tmp_path, *logs).remedies == ("critical-section", "getter")


@pytest.mark.parametrize(
    ("name", "module", "words"),
    [
        ("strtok_state", "_ci_toolkit_native.so", "Call strtok_r"),
        ("strtok_state", "shop.so", "atomic"),
        ("__pyx_code_cache", "shop.so", "the code of Cython"),
    ],
)
def test_a_global_that_is_not_the_projects_own(tmp_path, name, module, words):
    log = pair_log(tmp_path, race("shop@split", memory=variable(name, module)))
    assert words in bug_of(tmp_path, log).advice


@pytest.mark.parametrize(
    ("fields", "remedy"),
    [
        ({}, "publish-last"),
        ({"got": "RuntimeError: dictionary changed size during iteration"}, "walk-a-copy"),
        ({"promise": "the code takes a lock of its own"}, "one-lock"),
        ({"in_python": False}, "one-lock"),
        ({"kind": "deadlock"}, "lock-order"),
    ],
)
def test_what_no_sanitizer_reports(tmp_path, fields, remedy):
    assert bug_of(tmp_path, interleaved(**fields)).remedy == remedy
