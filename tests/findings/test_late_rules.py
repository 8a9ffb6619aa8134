"""A library's rules hide its own races, and nobody else's."""

import pytest

from ci_toolkit.findings.late_rules import LateRules
from ci_toolkit.records import NativeModule, RuleRecord
from ci_toolkit.sanitizer.frames import make_frame
from ci_toolkit.sanitizer.model import THREAD_SANITIZER, Report, Stack

MODULES = [
    NativeModule(file="python3.13", owner="cpython", instrumented=True),
    NativeModule(file="ext.so", owner="ext", instrumented=True),
]


def stack(text):
    """From the top. A function of the project's starts with `+`."""
    frames = [
        make_frame(word.lstrip("+"), "a.c", 1, MODULES[word[0] == "+"].file)
        for word in text.split()
    ]
    return Stack("access", "Write", tuple(frames))


@pytest.mark.parametrize(
    ("rule", "one", "other", "hidden"),
    [
        ("race_top:sock_close", "sock_close", "sock_recv", True),
        ("race_top:sock_close", "sock_close +shut", "+peek", False),
        ("race_top:PyThreadState_Next", "PyThreadState_Next +walk", "add_threadstate", False),
        ("race_top:add_threadstate", "PyThreadState_Next +walk", "add_threadstate", False),
        ("race_top:add_threadstate", "PyThreadState_Next all_frames", "add_threadstate", True),
        ("race_top:get_item_ref", "get_item_ref PyList_GetItemRef +peek", "list_resize", True),
        ("race_top:sock_close", "+sock_close", "+sock_close", False),
        ("race_top:sock_close", "+ws_sock_close", "sock_recv", False),
        ("race:list_ass_slice", "move list_ass_slice", "list_get", True),
        ("race:list_ass_slice", "+free_item list_ass_slice", "+free_item", False),
        ("race:PyObject_Realloc", "PyObject_Realloc grow_bytes", "read_bytes", True),
        ("race:PyObject_Realloc", "PyObject_Realloc +grow", "PyObject_Realloc +grow", False),
    ],
)
def test_whose_race_a_rule_of_cpythons_hides(rule, one, other, hidden):
    report = Report(THREAD_SANITIZER, "data race", (stack(one), stack(other)))
    scoped = LateRules([RuleRecord(rule=rule, libraries=("cpython",))], MODULES)
    assert bool(scoped.hiding(report, unsuppressed=False)) == hidden
    users = LateRules([RuleRecord(rule=rule)], MODULES)
    assert users.hiding(report, unsuppressed=True)
    assert not users.hiding(report, unsuppressed=False)
