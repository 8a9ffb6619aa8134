"""A report gets one answer, whether a test or exploring made it, while it runs and afterwards."""

from pathlib import Path

import pytest

from ci_toolkit import events
from ci_toolkit.explore.evidence import why_not_followed
from ci_toolkit.findings.judge import RULES, Judge
from ci_toolkit.findings.memory import Circumstances
from ci_toolkit.records import EnvironmentRecord, Library, NativeModule
from ci_toolkit.report.formats.outputs import write_outputs
from ci_toolkit.report.merge import build_report
from ci_toolkit.run.recorder import Blame, Recorder, RunObserver
from ci_toolkit.runfolder import RunRecord, RunWriter
from ci_toolkit.sanitizer.parser import parse_text

LOGS = Path(__file__).parent / "data"
ENVIRONMENT = EnvironmentRecord(
    key="key",
    libraries=(Library(name="shop", version="1", key="k", role="target"),),
    modules=(
        NativeModule(file="shop.so", owner="shop", instrumented=True, import_name="shop"),
        NativeModule(file="libpen.so", owner="pen", instrumented=True),
        NativeModule(file="stock.so", owner="stock", instrumented=False, import_name="stock"),
    ),
)
RECORD = RunRecord(id="run", toolkit="1", started="2026", name="shop", environment=ENVIRONMENT)
PLACES = {
    "": "Objects/object.c:1 (python3.13",
    "shop": "/src/shop.c:1 (shop.so",
    "pen": "/src/pen.c:1 (libpen.so",
    "stock": "<null> (stock.so",
    "libc": "<null> (libc.so.6",
    "system": "<null> (libink.so.2",
    "toolkit": "/src/module/stop_points.c:1 (_ci_toolkit_native.so",
    "tsan": "<null> (python3.13",
}


def stack(text):
    """From the top, with each function's module before an `@`. The interpreter has none."""
    words = (word.rpartition("@") for word in f"{text} _PyEval_EvalFrameDefault".split())
    return "".join(
        f"    #{number} {function} {PLACES[module]}+0x10)\n"
        for number, (module, _, function) in enumerate(words)
    )


def race(one, other=None, memory="", first="Write"):
    return (
        "WARNING: ThreadSanitizer: data race (pid=1)\n"
        f"  {first} of size 8 at 0x10 by thread T2:\n{stack(one)}\n"
        f"  Previous write of size 8 at 0x10 by thread T1:\n{stack(other or one)}\n"
        f"  {memory}\nSUMMARY: ThreadSanitizer: data race\n"
    )


def variable(name, module):
    return f"Location is global '{name}' of size 8 at 0x10 ({module}+0x10)\n"


def block(maker):
    return f"Location is heap block of size 8 at 0x10 allocated by main thread:\n{stack(maker)}"


IN_A_PEN = "Location is inside a Python object of type 'shop.Pen'\n"
STROKE = "pen@pen_stroke shop@stroke"
INK = "tsan@memset system@ink_fill shop@fill"
FREE_ZONE = "tsan@free libc@tzset_internal shop@stamp"
BOUND = "shop@pybind11::cpp_function::initialize::{lambda#1}::operator()"
READYING = "type_ready_mro type_ready PyType_Ready PyObject_GenericGetAttr"
CASES = {
    "own code": (race("shop@sell"), "new", "shop"),
    "at a stop": (race("mutex_unpark", "PyObject_Call toolkit@tell shop@sell"), "set aside", ""),
    "below PyList_Extend": (race("list_extend_fast PyList_Extend shop@sell"), "new", "shop"),
    "promised safe": (race("fill_utf8 PyUnicode_AsUTF8 shop@sell"), "new", "cpython"),
    "safe against own code": (race("PyMember_SetOne", "shop@sell"), "new", "shop"),
    "interning": (race("intern_common", "shop@sell"), "new", "cpython"),
    "the allocator's flags": (
        race("mi_page_has_aligned mi_free shop@drop", "mi_page_set_has_aligned mi_free"),
        "set aside",
        "",
    ),
    "a block freed twice": (race("mi_block_set_next mi_free shop@drop"), "new", "shop"),
    "time zones": (race(FREE_ZONE), "set aside", ""),
    "a copy of its own": (race(FREE_ZONE, "tsan@malloc libc@strdup shop@stamp"), "set aside", ""),
    "the caller's copy": (race("tsan@free shop@drop", "tsan@malloc libc@strdup"), "new", "shop"),
    "the caller's list": (
        race("tsan@free libc@freeaddrinfo shop@drop", "tsan@malloc libc@gaih_inet shop@find"),
        "new",
        "shop",
    ),
    "libc without symbols": (race("tsan@free libc@<null> shop@stamp"), "set aside", ""),
    "a zone's name": (race("shop@name", "tsan@malloc libc@<null>", first="Read"), "set aside", ""),
    "freed while read": (race("shop@name", "tsan@free libc@<null>", first="Read"), "new", "shop"),
    "the caller's line": (race("tsan@realloc libc@getdelim shop@read_line"), "new", "shop"),
    "libc's static result": (race("tsan@localtime shop@stamp"), "new", "shop"),
    "a locale's cache": (race("shop@std::ctype<char>::widen shop@f"), "unverified", "libstdc++"),
    "a stock wheel": (race("tsan@memcpy stock@copy"), "unverified", "stock"),
    "handed over": (race("_Py_DecRefShared stock@drop"), "unverified", "stock"),
    "a system library's own": (race(INK), "unverified", "libink"),
    "a system library's handle": (race(INK, memory=IN_A_PEN), "new", "shop"),
    "a handle in an object": (race(STROKE, memory=IN_A_PEN), "new", "shop"),
    "a handle in a global": (race(STROKE, memory=variable("pen", "shop.so")), "new", "shop"),
    "a handle from import": (
        race(STROKE, memory=block("tsan@malloc pen@pen_new shop@PyInit_shop")),
        "new",
        "shop",
    ),
    "a library's global": (race(STROKE, memory=variable("strokes", "libpen.so")), "new", "pen"),
    "a library's cache": (race(STROKE, memory=block(f"tsan@malloc {STROKE}")), "new", "pen"),
    "a registry": (race("shop@pybind11::detail::get_type_info shop@keys"), "new", "pybind11"),
    "a bound field": (
        race(f"shop@pybind11::class_::def_readwrite::{{lambda#1}} {BOUND}"),
        "new",
        "shop",
    ),
    "a tool's helper": (race("shop@pybind11::list::append shop@keys"), "new", "shop"),
    "a static type": (race(READYING, memory=variable("Cursor", "shop.so")), "new", "shop"),
    "a static type's dict": (race(f"insertdict {READYING}"), "new", "shop"),
    "a new class": (race("add_subclass type_ready PyType_Ready type_new"), "new", "cpython"),
}
PAIRS = [
    None,
    *(events.RacedPair(calls=("shop.f", "shop.f"), sharing=one) for one in events.SHARINGS),
]


class Progress(RunObserver):
    announced = False

    def bug(self, summary, test):
        self.announced = True


@pytest.mark.parametrize("case", CASES)
def test_a_tests_report_and_an_explored_one_get_the_same_answer(tmp_path, case):
    text, status, owner = CASES[case]
    for number, pair in enumerate(PAIRS):
        progress, reports = Progress(), parse_text(text).reports
        with RunWriter(tmp_path / str(number), RECORD) as writer:
            recorder = Recorder(writer, progress, secrets=[], judge=Judge([RECORD]))
            recorder.sanitizer_log(text, reports, Blame(("a",)), "", Circumstances(pair=pair))
        document = build_report([writer.folder])
        answers = [(finding.status, finding.owner) for finding in document.findings]
        answers += [("set aside", "") for one in document.set_aside for _ in range(one.count)]
        assert answers == [(status, owner)]
        assert progress.announced == (status == "new")


@pytest.mark.parametrize("case", CASES)
def test_exploring_follows_up_what_the_judge_lets_stand_unless_it_is_cpythons(case):
    text, status, owner = CASES[case]
    (report,) = parse_text(text).reports
    reason = why_not_followed(report, Judge([RECORD]).rule_on(report, Circumstances()))
    assert bool(reason) == (status == "set aside" or owner == "cpython")


def test_every_rule_decides_some_case():
    crash = f"ERROR: ThreadSanitizer: SEGV on unknown address\n{stack('PyObject_Hash shop@f')}"
    texts = [*(text for text, *_ in CASES.values()), crash, (LOGS / "mismatch.log").read_text()]
    texts += [
        f"==1==ERROR: AddressSanitizer: heap-use-after-free on\n{stack('PyObject_Hash shop@f')}",
        f"shop.c:1:1: runtime error: applying zero offset to null pointer\n{stack('shop@f')}",
        "==1==ERROR: LeakSanitizer: detected memory leaks\nDirect leak of 8 byte(s) in 1 object(s)"
        f" allocated from:\n{stack('tsan@malloc PyUnicode_New')}",
    ]
    reports = [parse_text(text).reports[0] for text in texts]
    reasons = {Judge([RECORD]).rule_on(one, Circumstances()).reason for one in reports}
    assert reasons == {reason for *_, reason in RULES}


def test_a_mismatch_is_of_the_module_that_allocated(tmp_path):
    ours = (LOGS / "mismatch.log").read_text()
    (tmp_path / "ci.log").write_text(ours + ours.replace("shop.", "zoo."))
    findings = build_report([tmp_path / "ci.log"]).findings
    assert [finding.owner for finding in findings] == ["shop", "zoo"]
    assert not any("grid_dealloc" in finding.functions for finding in findings)


def test_no_leak_is_the_runtimes_and_the_largest_is_shown():
    findings = build_report([LOGS / "leaks.log"]).findings
    assert {one.owner: one.leaked_bytes for one in findings} == {"libc": 472, "cpython": 64_016}
    assert "64000 byte" in findings[-1].stacks[0].title


def test_a_title_claims_no_more_than_a_cut_off_log_shows():
    (bug,) = build_report([LOGS / "cut-off.log"]).bugs
    assert (bug.title, bug.advice) == ("data race in `reuse_ticket`", "")


def test_every_output_has_ubsans_own_words_and_its_values_change_no_id(tmp_path):
    text = (LOGS / "undefined.log").read_text()
    (tmp_path / "ci.log").write_text(text + text.replace("255 by 24", "7 by 30"))
    document = build_report([tmp_path / "ci.log"])
    assert [finding.count for finding in document.findings] == [2, 2]
    write_outputs(document, tmp_path / "out")
    for name in ("report.json", "report.html", "summary.md", "junit.xml", "report.sarif"):
        written = (tmp_path / "out" / name).read_text()
        assert "left shift of 255 by 24 places" in written
        assert "N places" not in written
