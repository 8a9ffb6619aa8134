"""What exploring writes into run folders: raced lines, interleavings and scripts."""

import json
import subprocess
import sys

import junitparser
import pytest

from ci_toolkit import events
from ci_toolkit.agent.explore.trial_limits import REPRODUCER_FILE
from ci_toolkit.pipeline.repro.subjects import chosen_subjects
from ci_toolkit.report.document import read_document
from ci_toolkit.report.formats.annotations import annotations
from ci_toolkit.report.formats.headline import headline, is_hollow
from ci_toolkit.report.formats.outputs import write_outputs
from ci_toolkit.report.merge import build_report
from ci_toolkit.spec.model import Request
from tests.findings.test_judge import ENVIRONMENT, IN_A_PEN, race
from tests.report.folders import CASE, explored, interleaved, pair_log, script, write_run
from tests.report.formats.test_outputs import check_sarif


def report_of(folder, *extra, baseline=None, **record):
    return build_report([write_run(folder, {CASE: ""}, extra=extra, **record)], baseline=baseline)


def lines(raced, left):
    not_raced = [events.NotRaced(file="a.c", function="load", lines=left, reason="it is slow")]
    source = {"a.c": {number: f"line {number}" for number in range(1, 6)}}
    return events.NativeLines(raced={"a.c": raced}, not_raced=not_raced, source=source)


def test_a_line_that_any_shard_raced_is_raced(tmp_path):
    for shard, event in enumerate([lines([1], [2, 3, 4]), lines([1, 2], [3, 4, 900])], start=1):
        tests = {f"t{shard}": ""}
        write_run(tmp_path / str(shard), tests, extra=[event], selected=2, shard=shard, shards=2)
    document = build_report([tmp_path])
    write_outputs(document, tmp_path)
    checked = json.loads(document.to_json())["checked"]
    assert checked["lines"] == {"reached": 5, "raced": 2}
    assert checked["not_raced"] == [
        {"file": "a.c", "function": "load", "lines": [3, 4, 900], "reason": "it is slow"}
    ]
    assert checked["raced_in_source"] == {"a.c": [1, 2]}
    assert headline(document).startswith("2 of 5 native lines raced (40%); no new findings")
    for name in ("summary.md", "report.html"):
        assert "a.c:3-4, 900" in (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("event", "words", "hollow"),
    [
        (lines(range(2, 1001), [1]), "999 of 1,000 native lines raced (99%)", False),
        (lines([], [1]), "0 of 1 native line raced (0%)", True),
        (explored(python_calls=7, schedules=1200), "7 Python calls tried in 1,200 sched", False),
        (events.NativeLines(), "0 of 1 native function ran concurrently", True),
    ],
)
def test_the_verdict_says_how_much_was_raced(tmp_path, event, words, hollow):
    document = report_of(tmp_path, events.NativeCalls(not_concurrent=["shop.pay"]), event)
    assert words in headline(document)
    assert is_hollow(document) is hollow


def test_an_interleaving_is_a_finding_in_every_output(tmp_path):
    document = report_of(tmp_path, interleaved(), repository_path="python")
    write_outputs(document, tmp_path)
    (finding,) = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert (document.verdict, document.tests[0].outcome) == ("failed", "failed")
    assert (finding["kind"], finding["owner"]) == ("wrong result", "shop")
    assert (finding["got"], finding["allowed"]) == ("the second call gave 0", ["it gave 3"])
    assert {"thread": 1, "file": "shop.py", "line": 7}.items() <= finding["schedule"][0].items()
    assert chosen_subjects(document, None)[0].tests == ("tests/test_shop.py::test_total", CASE)

    sarif = json.loads((tmp_path / "report.sarif").read_text())
    check_sarif(sarif)
    (result,) = sarif["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("python/shop.py", 7)
    assert len(result["codeFlows"][0]["threadFlows"]) == 2
    assert annotations(document)[0].startswith("::error file=python/shop.py,line=7,")
    (suite,) = junitparser.JUnitXml.fromfile(str(tmp_path / "junit.xml"))
    texts = [(tmp_path / name).read_text() for name in ("summary.md", "report.html")]
    for text in (*texts, next(iter(suite)).result[0].text):
        for part in ("Thread 1 stopped here", "self.prices = []", "gave 0", "both calls only read"):
            assert part in text


def test_interleavings_in_one_function_or_on_one_memory_are_one_bug(tmp_path):
    document = report_of(
        tmp_path,
        interleaved(),
        interleaved(line=9),
        interleaved(kind="unexpected exception", memory=""),
        interleaved(function="Till.reset"),
        interleaved(function="Till.log", memory="Till.lines"),
    )
    assert sorted(len(bug.findings) for bug in document.bugs) == [1, 3]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"line": 70}, "known"),
        ({"function": "Till.reset"}, "known"),
        ({"function": "Till.log", "memory": "Till.lines"}, "new"),
        ({"function": "Till.log", "calls": ["shop.Till.log"] * 2}, "new"),
    ],
)
def test_a_baseline_knows_an_interleaving(tmp_path, change, status):
    before = report_of(tmp_path / "before", interleaved())
    write_outputs(before, tmp_path)
    now = report_of(tmp_path / "now", interleaved(**change), baseline=tmp_path)
    assert now.findings[0].status == status
    if "line" in change:
        assert (now.findings[0].id, now.bugs[0].id) == (before.findings[0].id, before.bugs[0].id)
    fixed = report_of(tmp_path / "fixed", baseline=tmp_path)
    assert [one.id for one in fixed.known_not_seen] == [before.findings[0].id]


def test_a_sanitizers_finding_shows_the_schedule_of_its_pair(tmp_path):
    log = pair_log(tmp_path, race("shop@draw"), schedule=interleaved().pair.schedule)
    write_outputs(report_of(tmp_path, log), tmp_path)
    assert "Thread 1 stopped here" in (tmp_path / "summary.md").read_text()


def test_types_that_promise_nothing_get_one_line(tmp_path):
    for shard, types in enumerate([["shop.Till"], ["shop.Till", "shop.Cart"]], start=1):
        event = explored(unsafe_to_share=types, schedules=2, python_calls=1)
        tests = {f"t{shard}": ""}
        write_run(tmp_path / str(shard), tests, extra=[event], selected=2, shard=shard, shards=2)
    document = build_report([tmp_path])
    (note,) = (one for one in document.notes if "safe to share" in one)
    assert "shop.Cart and shop.Till" in note
    assert "explore.shared" in note
    assert (document.verdict, document.explored.schedules) == ("clean", 4)


def test_each_bug_has_one_reproducer_with_its_distinct_pairs(tmp_path):
    logs = [
        pair_log(tmp_path, race(f"shop@{function}", memory=IN_A_PEN), script=script(call))
        for function, call in (("draw", "draw"), ("trace", "draw"), ("wipe", "wipe"))
    ]
    document = report_of(tmp_path, *logs, interleaved(), environment=ENVIRONMENT)
    write_outputs(document, tmp_path)
    folder = tmp_path / "reproducers"
    (path,) = folder.glob("test_pen_data_race_*.py")
    assert len(list(folder.iterdir())) == len(document.bugs) == 2
    assert path.read_text().count("def first") == 2
    races = [one for one in document.findings if one.kind == "data race"]
    assert [tmp_path / one.reproducer for one in races] == [path] * 3
    subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", folder], check=True)

    write_outputs(read_document(tmp_path), tmp_path / "copy")
    assert (tmp_path / "copy/reproducers" / path.name).read_text() == path.read_text()
    others = {"test_mine.py", "test_mine_0123456789ab.py"}
    for name in (*others, "test_0123456789ab.py"):
        (folder / name).touch()
    write_outputs(report_of(tmp_path / "clean"), tmp_path)
    assert {one.name for one in folder.iterdir()} == others


def test_the_frames_of_a_script_point_into_the_reproducer(tmp_path, monkeypatch):
    frames = [
        events.PythonFrame(function=name, file=REPRODUCER_FILE, line=1)
        for name in ("calls.<locals>.second", "run")
    ]
    python = events.PythonStack(frames=frames, call="shop.Pen.wipe")
    monkeypatch.setattr("ci_toolkit.findings.memory.Circumstances.python_of", lambda *_: python)
    document = report_of(tmp_path, pair_log(tmp_path, race("shop@wipe"), script=script("wipe")))
    (bug,), (frame,) = document.bugs, document.findings[0].stacks[0].python
    assert frame.file == bug.reproducer
    assert bug.reproducer_text.splitlines()[frame.line - 1].strip() == "return pen.wipe(2)"


@pytest.mark.parametrize("has_cases", [True, False])
def test_a_project_without_tests_is_judged_by_its_explored_cases(tmp_path, has_cases):
    case = events.TestFinished(id=CASE, outcome="passed", seconds=1, threaded=True)
    extra = [*[case] * has_cases, explored()]
    document = build_report([write_run(tmp_path, {}, extra=extra, request=Request(explore=True))])
    assert document.verdict == ("clean" if has_cases else "incomplete")
