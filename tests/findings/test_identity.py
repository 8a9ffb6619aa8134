"""Logs from any platform and symbolizer give the right functions, files, owners and ids."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.pipeline.repro.subjects import chosen_subjects, ids_shown
from ci_toolkit.report.formats.overview import finding_title
from ci_toolkit.report.formats.plaintext import describe
from ci_toolkit.report.merge import build_report
from ci_toolkit.sanitizer.readable import readable_name, readable_names
from tests.report.folders import write_run

SHOP = "(shop.cpython-313t-x86_64-linux-gnu.so+0x10)"
PYTHON = "(python3.13t+0x20)"
INTERPRETER = (f"cfunction_call methodobject.c:5 {PYTHON}", f"_PyEval_Vector ceval.c:6 {PYTHON}")


def race(*frames, memory=""):
    stack = "".join(f"    #{n} {frame}\n" for n, frame in enumerate((*frames, *INTERPRETER)))
    return (
        "WARNING: ThreadSanitizer: data race (pid=1)\n"
        f"  Write of size 8 at 0x10 by thread T2:\n{stack}\n"
        f"  Previous write of size 8 at 0x10 by thread T1:\n{stack}\n"
        f"  {memory}\n\nSUMMARY: ThreadSanitizer: data race\n"
    )


@pytest.fixture
def report(tmp_path):
    def of(*logs, **options):
        (tmp_path / "ci.log").write_text("".join(logs))
        return build_report([tmp_path / "ci.log"], **options)

    return of


def through(*helpers):
    return [race(*helpers, f"{name} /src/shop.cpp:4 {SHOP}") for name in ("buy()", "sell()")]


@pytest.mark.parametrize(
    "helpers",
    [
        ["acme::detail::open_hash<int, long>::grow(unsigned long) open_hash.h:9"],
        ["acme::DenseMapBase<acme::DenseMap<int>>::find(int) const <null>"],
        [
            "acme::Group::match(char) /x/group.h:3",
            "acme::flat_set<int>::emplace(int&&) /x/flat.h:9",
            "void std::invoke<int>(int) /usr/include/c++/12/functional:1",
            "other::SmallVector<int>::append() /y/small.h:2",
        ],
        ["put_int /src/third_party/lib/xhash.h:70"],
        ["hashmap_set /src/deps/hashmap/hashmap.c:70"],
        ["grow<int> /opt/acme/include/acme/ring_deque.hpp:7"],
        ["_ZN4acme7HashMapIiE6insertEi <null>"],
        ["_ZNSt6vectorIiSaIiEE9push_backEOi <null>"],
        ["brown::map::HashMap<K,V>::insert::h0123456789abcdef /cargo/brown/src/map.rs:1"],
    ],
)
def test_a_containers_helper_does_not_merge_two_bugs(report, helpers):
    findings = report(*through(*(f"{helper} {SHOP}" for helper in helpers))).findings
    assert {finding.functions for finding in findings} == {("buy", "buy"), ("sell", "sell")}


@pytest.mark.parametrize(
    "function",
    [
        "shop::Till<long>::add(long) /src/include/shop/till.h:3",
        "shop::Settings<long>::set(long) /src/settings.h:3",
        "shop::restock(shop::HashMap<int>::iterator) /src/stock.h:3",
        "table_add /src/table.c:3",
        "acme::Tree::flatten() /src/external/acme/tree.cc:3",
    ],
)
def test_other_shared_code_is_one_finding_whoever_calls_it(report, function):
    assert len(report(*through(f"{function} {SHOP}")).findings) == 1


def test_a_container_that_python_calls_directly_stands_for_itself(report):
    (finding,) = report(race(f"shop::PriceList<int>::add(int) /src/a.h:1 {SHOP}")).findings
    assert finding.functions[0] == "shop::PriceList::add"


@pytest.mark.parametrize(
    ("callees", "caller", "variable", "owner"),
    [
        (["PyFrame_New"], "__Pyx_AddTraceback", "", "shop"),
        (["init_code", "_PyCode_New", "PyCode_NewEmpty"], "__Pyx_AddTraceback", "", "shop"),
        (["list_extend_fast", "PyList_Extend"], "restock", "", "shop"),
        (["PyList_Append"], "pybind11::list::append()", "", "shop"),
        (["update_cache", "PyObject_GetAttr"], "restock", "", "cpython"),
        (["specialize", "_PyEval_EvalFrameDefault", "PyDict_GetItem"], "restock", "", "cpython"),
        (["count_codes", "PyCode_NewEmpty"], "restock", "_PyRuntime", "cpython"),
    ],
)
def test_a_race_in_a_helper_of_cpython_is_its_callers(report, callees, caller, variable, owner):
    frames = [f"{callee} object.c:1 (python.exe:arm64+0x1)" for callee in callees]
    memory = variable and f"Location is global '{variable}' of size 8 at 0x10 {PYTHON}"
    (finding,) = report(race(*frames, f"{caller} shop.c:2 {SHOP}", memory=memory)).findings
    assert finding.owner == owner


@pytest.mark.parametrize("function", ["fill", "fill(int, char*)"])
@pytest.mark.parametrize(
    ("printed", "file", "line"),
    [
        (":?", "", 0),
        (":0", "", 0),
        ("??:?", "", 0),
        ("??:0", "", 0),
        ("pen.c:?", "pen.c", 0),
        ("/src/pen.c:?", "/src/pen.c", 0),
        ("pen.c:12 (discriminator 3)", "pen.c", 12),
    ],
)
def test_what_addr2line_does_not_know_is_no_file(report, function, printed, file, line):
    (finding,) = report(race(f"memcpy :? {PYTHON}", f"{function} {printed} {SHOP}")).findings
    assert finding.functions == ("fill", "fill")
    assert [(place.file, place.line) for place in finding.locations] == [(file, line)]


MODULE_FILES = (
    "pen_ink.cpython-314t-darwin.so:arm64",
    "/site/pen_ink.abi3.so",
    "pen_ink.abi3t-x86_64-linux-gnu.so",
    "pen_ink.cp313t-win_amd64.PYD",
    "pen_ink.so (deleted)",
    "libpen_ink.so.20.0git",
    "libpen_ink.1.2.dylib",
    "libpen_ink-1.2.so",
    "libpen_ink-0a1b2c3d.so.1",
    "libsrc_Spython_Slibpen_Uink.so",
)


@pytest.mark.parametrize("function", ["fill pen.c:1", "<null> <null>"])
def test_one_race_has_one_id_however_the_modules_file_is_named(report, function):
    logs = (race(f"{function} ({file}+0x10)") for file in (*MODULE_FILES, "pencil.so"))
    assert [finding.count for finding in report(*logs).findings] == [len(MODULE_FILES), 1]


# With the ids that the first release gave them.
CORRECTED = {
    "1348a76f673f": through(f"acme::HashMap<int>::grow() /x/map.h:9 {SHOP}"),
    "0185a4a899f1": [race(f"fill(int) :? {SHOP}")],
    "4bf3f92284bb": [race(f"memcpy :? {PYTHON}", f"fill pen.c:1 {SHOP}")],
    "bd05c531ffab": [race("fill pen.c:1 (libpen.so.2+0x10)")],
    "6fc2857fd798": [race(f"<null> <null> {SHOP}")],
}


@pytest.mark.parametrize("old_id", CORRECTED)
def test_an_id_that_was_corrected_still_serves_baselines_and_repro(tmp_path, old_id):
    other = race(f"restock /src/shop.cpp:9 {SHOP}")
    run = write_run(tmp_path, {"old": "".join(CORRECTED[old_id]), "other": other})
    baseline = Baseline.model_validate({"findings": [{"id": old_id, "tests": ["old"]}]})
    now = build_report([run], baseline=baseline)
    assert {(f.tests, f.status) for f in now.findings} == {(("old",), "known"), (("other",), "new")}
    assert now.known_not_seen == ()
    assert old_id not in {finding.id for finding in now.findings}
    assert old_id in ids_shown(now)
    assert old_id not in ids_shown(build_report([run]))
    subjects = chosen_subjects(build_report([run], named_as=baseline), old_id)
    assert [subject.tests for subject in subjects] == [("old",)] * len(CORRECTED[old_id])


def test_a_corrected_id_is_known_only_in_the_file_that_the_baseline_names(report):
    known = {"id": "bd05c531ffab", "locations": [{"function": "fill", "file": "pen.c"}]}
    logs = (race(f"fill {file}:1 (libpen.so.2+0x10)") for file in ("pen.c", "quill.c"))
    findings = report(*logs, baseline=Baseline.model_validate({"findings": [known]})).findings
    assert {f.locations[0].file: f.status for f in findings} == {"pen.c": "known", "quill.c": "new"}


def test_uninstrumented_that_matches_nothing_says_only_that(report):
    document = report(race(f"fill pen.c:1 {SHOP}"), uninstrumented=["shoop"])
    (note,) = document.notes
    assert "shoop matches no module" in note
    assert "python and shop" in note
    assert document.environment.uninstrumented == ()


def test_a_pasted_logs_names_are_demangled_for_people_only(report):
    symbol = "_ZN4shop4Till3addEl"
    memory = f"Location is global '_ZN4shop5totalE' of size 8 at 0x10 {SHOP}"
    (finding,) = report(race(f"{symbol} <null> {SHOP}", memory=memory)).findings
    assert (finding.id, finding.functions) == ("06ac7c03774e", (symbol, symbol))
    assert finding_title(finding) == "data race in shop::Till::add"
    assert "global 'shop::total'" in describe(finding)
    assert "_ZN" not in describe(finding)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("__pyx_pf_4shop_4Till_2add(__pyx_obj_4shop_Till*)", "shop.Till.add"),
        ("__pyx_fuse_0_1__pyx_f_4shop_scale", "shop.scale"),
        ("__pyx_tp_dealloc_4shop_Till", "shop.Till.tp_dealloc"),
        ("__pyx_pymod_exec_shop", "shop.<module>"),
        ("__pyx_pf_99shop", "__pyx_pf_99shop"),
        ("pybind11_init_shop(pybind11::module_&)::$_0::operator()() const", "shop.<lambda>"),
        ("_RNvC4shop3add", "shop::add"),
        ("_ZN4shop3add17h0123456789abcdefE", "shop::add"),
        ("_Reset", "_Reset"),
    ],
)
def test_readable_names(symbol, name):
    assert readable_name(symbol) == name


WORDS = st.from_regex(r"[a-z]{1,3}(_[a-z]{1,3}){0,2}", fullmatch=True)


@given(scopes=st.lists(WORDS, min_size=1, max_size=3), name=WORDS, counter=st.integers(0, 12))
def test_a_cython_function_and_its_wrapper_give_the_name_back(scopes, name, counter):
    prefix = "".join(f"{len(scope)}{scope}_" for scope in scopes)
    symbols = [f"__pyx_pf_{prefix}{counter or ''}{name}", f"__pyx_pw_{prefix}{counter + 1}{name}"]
    assert set(readable_names(symbols).values()) == {".".join([*scopes, name])}
