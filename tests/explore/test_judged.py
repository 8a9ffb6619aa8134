"""What exploring shows is real, has the right owner, and is one bug for each piece of memory."""

import pytest

from ci_toolkit.report.merge import build_report
from tests.test_stored_formats import EXPLORED_RUN

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module")
def run(copy_of):
    return copy_of("judged").test("--explore", "--explore-time", "20m")


def bug_of(run, function):
    ids = {one["bug"] for one in run.report["findings"] if function in one["functions"]}
    (bug,) = [bug for bug in run.report["bugs"] if bug["id"] in ids]
    return bug


def test_exactly_the_racy_calls_have_findings(run):
    calls = {name for one in run.report["findings"] for name in one["calls"]}
    racy = "hour Key.__hash__ Table.put Table.toss Canvas.paint Easel.mix Pen.stroke Quill.serial"
    assert {name for name in calls if name.startswith("judged.")} == {
        f"judged.{name}" for name in racy.split()
    }, run.output


def test_what_libc_orders_is_counted(run):
    assert any("C library" in one["reason"] and one["count"] for one in run.report["set_aside"])


def test_a_crash_that_one_thread_shows_is_listed_apart(run):
    faults = [one for one in run.report["explored"]["faults"] if "SEGV" in one["effect"]]
    assert {"judged.Lexicon.spoil", "judged.Lexicon.knows"} in [{*one["calls"]} for one in faults]


@pytest.mark.parametrize(
    ("function", "kind"), [("key_hash", "Key"), ("put", "Table"), ("toss", "Coin")]
)
def test_a_bug_is_of_the_type_that_holds_the_memory(run, function, kind):
    assert bug_of(run, function)["title"].endswith(f"on one `{kind}`")


def test_an_overrun_is_not_told_to_take_a_lock(run):
    overrun, shared = bug_of(run, "paint"), bug_of(run, "mix")
    assert overrun["title"].startswith("Two separate objects met in one block")
    assert (overrun["remedy"], "past the end" in overrun["advice"]) == ("bounds", True)
    assert "PyMutex" in shared["advice"]


def test_a_handle_is_the_bindings_and_a_global_the_librarys(run):
    assert bug_of(run, "pen_stroke")["owner"] == "judged"
    assert bug_of(run, "pen_stroke")["title"].endswith("on one `Pen`")
    assert bug_of(run, "pen_serial")["owner"] == "pen"


def test_an_iterator_is_one_bug_and_the_registry_is_pybind11s(run):
    ours = {one["bug"] for one in run.report["findings"] if "judged." not in str(one["calls"])}
    bugs = [(bug["owner"], bug["title"]) for bug in run.report["bugs"] if bug["id"] in ours]
    assert [owner for owner, _ in bugs] == ["pybind11", "judged"]
    assert bugs[1][1].endswith("on one `Shelf`")


def test_the_second_releases_baseline_knows_every_finding(run):
    now = build_report([run.folder], baseline=EXPLORED_RUN)
    assert (now.verdict, {one.status for one in now.findings}) == ("clean", {"known"})
