"""One race is one finding, and green means checked."""

import json
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_toolkit import events
from ci_toolkit.errors import InputError
from ci_toolkit.records import EnvironmentRecord, Library, NativeModule
from ci_toolkit.report.formats.outputs import write_outputs
from ci_toolkit.report.merge import build_report
from tests.report.folders import ENVIRONMENT, log, write_run

LOGS = ["", *map(log, ("race", "race-swapped", "race-left", "race-right", "deadlock", "blind"))]


def essence(document):
    findings = [finding.model_dump(exclude={"logs"}) for finding in document.findings]
    return document.verdict, findings, document.tests


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(LOGS), st.integers(1, 3)), min_size=1), st.randoms())
def test_merging_does_not_depend_on_order_or_grouping(tmp_path_factory, placed, random):
    top = tmp_path_factory.mktemp("runs")
    named = [(f"t{number}", text, shard) for number, (text, shard) in enumerate(placed)]
    whole = write_run(top / "whole", {test: text for test, text, _ in named})
    random.shuffle(named)
    shards = [
        write_run(
            top / f"{random.random()}-{number}",
            {test: text for test, text, shard in named if shard == number},
            selected=len(named),
            shard=number,
            shards=3,
        )
        for number in random.sample([1, 2, 3], 3)
    ]
    assert essence(build_report(shards)) == essence(build_report([whole]))


def test_one_race_is_one_finding_that_fails_all_its_tests(tmp_path):
    run = write_run(tmp_path, {"a": log("race"), "b": log("race-swapped"), "c": ""})
    report = build_report([run])
    (finding,) = report.findings
    assert (finding.count, finding.tests, finding.owner_role) == (2, ("a", "b"), "project")
    assert [test.outcome for test in report.tests] == ["failed", "failed", "passed"]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (None, "Shard 2/2 is missing"),
        ({"shard": 1}, "Shard 1/2 is repeated"),
        ({"environment": ENVIRONMENT.model_copy(update={"key": "other"})}, "another environment"),
        ({"selected": 3}, "another test selection"),
        ({"rules": ["race:more"]}, "another set of suppressions"),
        ({"extra": [events.Checked(check="canary", passed=False)]}, "planted race was not caught"),
    ],
)
def test_shards_that_do_not_add_up_are_incomplete_and_named(tmp_path, second, cause):
    write_run(tmp_path / "a", {"a": log("race")}, selected=2, shards=2)
    if second:
        write_run(tmp_path / "b", {"b": ""}, **{"selected": 2, "shard": 2, "shards": 2, **second})
    report = build_report([tmp_path])
    assert (report.exit_code, len(report.findings)) == (3, 1)
    assert cause in " ".join(report.problems)


@pytest.mark.parametrize(
    ("tests", "files", "cause"),
    [
        (["cut::2", "b::1"], {"cut": "x", "b": "y"}, None),
        (["cut::2"], {"cut": "x"}, "No shard collected b."),
        (
            ["cut::2", "b::1"],
            {"cut": "other", "b": "y"},
            "The shards found different tests in cut.",
        ),
        (["b::1"], {"cut": "x", "b": "y"}, "The shards hold 2 of the 3 selected tests."),
        (["cut::1", "cut::2", "b::1"], {"cut": "x", "b": "y"}, "More than one shard ran cut::1."),
    ],
)
def test_shards_that_collected_their_own_files_must_add_up(tmp_path, tests, files, cause):
    for shard, (own, digests) in enumerate([(["cut::1"], {"cut": "x"}), (tests, files)], 1):
        read = {
            name: {"selected": 2 if name == "cut" else 1, "digest": digest}
            for name, digest in digests.items()
        }
        by_file = {"selection_digest": "", "all_files": ["b", "cut"], "files": read}
        folder = tmp_path / str(shard)
        write_run(folder, dict.fromkeys(own, ""), by_file=by_file, shard=shard, shards=2)
    assert build_report([tmp_path]).problems == ((cause,) if cause else ())


def test_no_damage_to_a_run_folder_makes_it_green(tmp_path):
    run = write_run(tmp_path / "run", {"a": log("race"), "b": ""})
    lines = (run / "events.jsonl").read_text().splitlines(keepends=True)
    for end in range(len(lines)):
        (run / "events.jsonl").write_text("".join(lines[:end]) + lines[end][:10])
        assert build_report([run]).verdict == "incomplete"
    (run / "events.jsonl").write_text("".join(lines))
    shutil.rmtree(run / "logs")
    assert "lost its log" in build_report([run]).problems[0]


def test_a_fatal_error_of_the_runtime_is_incomplete(tmp_path):
    report = build_report([write_run(tmp_path, {"a": log("fatal")})])
    assert "runtime failed in a" in report.problems[0]


def test_reports_from_uninstrumented_code_do_not_fail_a_run(tmp_path):
    report = build_report([write_run(tmp_path, {"a": log("blind"), "b": log("blind-thread")})])
    assert report.verdict == "clean"
    assert {finding.status for finding in report.findings} == {"unverified"}
    assert [(group.library, group.reports) for group in report.unverified] == [("blind", 2)]


def test_the_projects_races_come_before_the_interpreters(tmp_path):
    """A race with interning is CPython's, even where the project makes the other access."""
    ours = re.search(r"store_total\S* \S+ \(threads", log("race"))[0]
    interning = log("race").replace(ours, "intern_common Objects/unicodeobject.c:9 (python3.13")
    report = build_report([write_run(tmp_path, {"a": interning * 2, "b": log("race-left")})])
    assert [finding.owner for finding in report.findings] == ["shop", "cpython"]


@pytest.mark.parametrize(("role", "status"), [("dependency", "unverified"), ("target", "new")])
@pytest.mark.parametrize("access", ["Read", "Atomic write"])
def test_a_value_from_a_prebuilt_librarys_cache(tmp_path, role, status, access):
    caller = re.findall(r"#1 (\w+)", log("race"))[1]
    taken, count = re.subn("Read of size", f"{access} of size", log("race"))
    assert count == 1
    libraries = (
        Library(name="maker", version="1", key="k", role=role),
        Library(name="blind", version="1", key="k", role="dependency", shared_caches=[caller]),
    )
    modules = (
        NativeModule(file="threads", owner="maker", instrumented=True),
        ENVIRONMENT.modules[1],
    )
    environment = EnvironmentRecord(key="key", libraries=libraries, modules=modules)
    run = write_run(tmp_path, {"a": taken, "b": log("race-left")}, environment=environment)
    statuses = {finding.tests[0]: finding.status for finding in build_report([run]).findings}
    assert statuses == {"a": status, "b": "new"}


@pytest.mark.parametrize(
    ("callee", "status"),
    [
        ("_Py_DecRefShared", "unverified"),
        ("PyObject_Init", "unverified"),
        ("PyLong_FromLong", "unverified"),
        ("PyUnicode_FromStringAndSize", "unverified"),
        ("PyTuple_New", "unverified"),
        ("Py_NewRef", "new"),
        ("PyList_Append", "new"),
        ("dict_resize", "new"),
    ],
)
def test_uninstrumented_code_that_calls_the_interpreter(tmp_path, callee, status):
    text = re.sub(r"(?<=#0 )\w+_total.*", f"{callee} Objects/a.c:9 (python3.13+0x1)", log("race"))
    text = re.sub(r"(?<=#1 )(first|second)_thread.*", "drop <null> (libblind.so+0x1)", text)
    assert build_report([write_run(tmp_path, {"a": text})]).findings[0].status == status


def test_only_the_earlier_access_can_be_an_objects_creation(tmp_path):
    made = "PyLong_FromLong Objects/a.c:9 (python3.13+0x1)"
    text = re.sub(r"(?<=#0 )\w+_total.*", made, log("race"))
    text = re.sub(r"(?<=#1 )(first|second)_thread.*", "f <null> (libblind.so+0x1)", text, count=1)
    text = re.sub(r"(?<=#1 )(first|second)_thread.*", "g Objects/a.c:5 (python3.13+0x2)", text)
    assert build_report([write_run(tmp_path, {"a": text})]).findings[0].status == "new"


def test_a_lost_stack_is_no_excuse(tmp_path):
    lines = log("race").splitlines()
    start = next(n for n, line in enumerate(lines) if "Previous" in line) + 1
    lines[start : lines.index("", start)] = ["    [failed to restore the stack]"]
    assert build_report([write_run(tmp_path, {"a": "\n".join(lines)})]).verdict == "failed"


def test_a_foreign_log_takes_the_uninstrumented_modules_from_the_caller(tmp_path):
    (tmp_path / "ci.log").write_text(log("blind") + log("race"))
    report = build_report([tmp_path / "ci.log"], uninstrumented=["blind"])
    assert [finding.status for finding in report.findings] == ["new", "unverified"]


def test_a_log_without_a_report_claims_nothing(tmp_path):
    (tmp_path / "ci.log").write_text("12 passed\n")
    report = build_report([tmp_path / "ci.log"])
    assert (report.exit_code, report.tests) == (3, ())
    assert "no sanitizer report" in report.problems[0]


def test_a_child_that_lost_its_options_is_suppressed_afterwards(tmp_path):
    run = write_run(tmp_path, {"a": log("race")}, rules=["race:store_total"], bare=True)
    report = build_report([run])
    assert (report.verdict, report.suppressions[0].hits) == ("clean", 1)


def test_a_baseline_gates_on_new_findings_and_notices_a_fix(tmp_path):
    old = {"stays": log("race"), "fixed": log("race-left"), "not selected": log("deadlock")}
    write_outputs(build_report([write_run(tmp_path / "old", old)]), tmp_path)
    baseline = tmp_path / "report.json"
    baseline.write_text(baseline.read_text(), encoding="utf-16", newline="\r\n")

    now = {"stays": log("race-swapped"), "fixed": ""}
    report = build_report([write_run(tmp_path / "now", now)], baseline=baseline)
    assert (report.verdict, report.findings[0].status) == ("clean", "known")
    assert [gone.tests for gone in report.known_not_seen] == [("fixed",)]

    under_another = write_run(tmp_path / "other", {"fixed": ""})
    record = json.loads((under_another / "run.json").read_text())
    record["request"]["sanitizer"] = "address"
    (under_another / "run.json").write_text(json.dumps(record))
    assert build_report([under_another], baseline=baseline).known_not_seen == ()

    later = write_run(tmp_path / "later", {**now, "added": log("race-right")})
    assert build_report([later], baseline=baseline).verdict == "failed"


def test_files_of_a_newer_release_are_refused(tmp_path):
    run = write_run(tmp_path / "run", {"a": ""})
    (tmp_path / "new.json").write_text(json.dumps({"schema": 2, "findings": []}))
    with pytest.raises(InputError, match="newer than this release"):
        build_report([run], baseline=tmp_path / "new.json")
    with pytest.raises(InputError, match="newer than this release"):
        build_report([write_run(tmp_path / "newer", {"a": ""}, format=2)])
