"""The worst comes first, and what a project accepts fails nothing."""

import json

import pytest

from ci_toolkit import events
from ci_toolkit.report.formats.sarif import render_sarif
from ci_toolkit.report.merge import build_report
from tests.findings.test_judge import ENVIRONMENT, IN_A_PEN, race, variable
from tests.report.folders import CASE, pair_log, write_run
from tests.report.formats.test_outputs import check_sarif

INK = variable("ink", "shop.so")
TEST, PACKAGE = "tests/test_pen.py", "<env>/lib/python3.13t/site-packages/shop/api.py"


def report_of(folder, *extra, **record):
    run = write_run(folder, {CASE: ""}, extra=extra, environment=ENVIRONMENT, **record)
    return build_report([run])


def on_global(folder, name, exposure, top=""):
    text = race(f"{top} shop@use_{name}", memory=variable(name, "shop.so"))
    return pair_log(folder, text, exposure=exposure)


def test_bugs_go_by_exposure_and_then_by_harm(tmp_path):
    document = report_of(
        tmp_path,
        on_global(tmp_path, "a", "private", "tsan@free"),
        on_global(tmp_path, "b", "changed-argument"),
        on_global(tmp_path, "c", "shared-object"),
        on_global(tmp_path, "d", "shared-object", "tsan@free"),
        on_global(tmp_path, "e", "private"),
        on_global(tmp_path, "e", "any-caller"),
    )
    assert [(bug.title[-2], bug.exposure, bug.harm) for bug in document.bugs] == [
        ("e", "any-caller", None),
        ("d", "shared-object", "freed memory"),
        ("c", "shared-object", None),
        ("b", "changed-argument", None),
        ("a", "private", "freed memory"),
    ]


@pytest.mark.parametrize(
    ("call", "caller", "memory", "exposure"),
    [
        ("shop.draw", TEST, INK, "any-caller"),
        ("shop._draw", TEST, INK, "private"),
        ("shop._testing.draw", TEST, INK, "private"),
        ("shop._speedups.draw", PACKAGE, INK, "any-caller"),
        ("shop.Pen.draw", TEST, IN_A_PEN, "shared-object"),
        ("shop.Pen.__len__", TEST, IN_A_PEN, "any-caller"),
        ("shop.Pen.__next__", TEST, IN_A_PEN, "changed-argument"),
        ("shop._inner.Pen.draw", TEST, IN_A_PEN, "shared-object"),  # handed out by a public call
    ],
)
def test_a_tests_own_threads(tmp_path, monkeypatch, call, caller, memory, exposure):
    frame = events.PythonFrame(function="paint", file=caller, line=1)
    kind = call.rpartition(".")[0] * ("Pen" in call)
    python = events.PythonStack(frames=[frame], call=call, type=kind)
    monkeypatch.setattr("ci_toolkit.findings.memory.Circumstances.python_of", lambda *_: python)
    run = write_run(tmp_path, {"a": race("shop@draw", memory=memory)}, environment=ENVIRONMENT)
    assert build_report([run]).bugs[0].exposure == exposure


@pytest.mark.parametrize(
    ("pair", "exposure"),
    [
        ({"sharing": "nothing"}, "any-caller"),
        ({"sharing": "object"}, "shared-object"),
        ({"sharing": "argument", "changes_container": True}, "changed-argument"),
    ],
)
def test_a_pair_of_an_earlier_release(tmp_path, pair, exposure):
    log = pair_log(tmp_path, race("shop@draw", memory=IN_A_PEN), **pair)
    assert report_of(tmp_path, log).bugs[0].exposure == exposure


@pytest.mark.parametrize(
    ("exposures", "status", "verdict"),
    [(["private"], "accepted", "clean"), (["private", "shared-object"], "new", "failed")],
)
def test_a_bug_is_accepted_by_its_least_demanding_finding(tmp_path, exposures, status, verdict):
    logs = [
        pair_log(tmp_path, race(f"shop@use_{number}", memory=INK), exposure=exposure)
        for number, exposure in enumerate(exposures)
    ]
    document = report_of(tmp_path, *logs, accept=["private"])
    assert {one.status for one in (*document.bugs, *document.findings)} == {status}
    assert (document.verdict, document.tests[0].is_failure) == (verdict, verdict == "failed")
    sarif = json.loads(render_sarif(document))
    check_sarif(sarif)
    assert ("suppressions" in sarif["runs"][0]["results"][0]) == (status == "accepted")
