"""Each output is what its readers take, and foreign text stays text in it."""

import json
import re
import shlex

import attrs
import junitparser
import pytest
import sarif_om
from markdown_it import MarkdownIt

from ci_toolkit import events
from ci_toolkit.report.formats.markdown import render_markdown
from ci_toolkit.report.formats.sarif import render_sarif
from ci_toolkit.report.merge import build_report
from tests.report.folders import log, write_hostile_run, write_run

IN_ACTIONS = {"GITHUB_ACTIONS": "true"}


@pytest.fixture
def out(cold_toolkit, tmp_path):
    tests = {"tests/test_a.py::test_race[1]": log("race"), "tests/test_a.py::test_fine": ""}
    run = write_run(tmp_path / "run", tests | {"blind": log("blind")}, repository_path="python")
    cold_toolkit("report", run, "--out=out", expect=1)
    return tmp_path / "out"


def test_report_json_has_the_fields_of_the_interface(out):
    report = json.loads((out / "report.json").read_text())
    assert (report["schema"], report["verdict"], report["problems"]) == (1, "failed", [])
    assert report["environment"]["uninstrumented"] == ["blind"]
    assert all({"id", "outcome", "seconds", "findings"} <= test.keys() for test in report["tests"])
    finding = report["findings"][0]
    assert (finding["kind"], finding["status"], finding["count"]) == ("data race", "new", 1)
    assert sorted(finding["functions"]) == ["load_total", "store_total"]
    assert finding["repro"] == f"ci-toolkit repro out/report.json {finding['id']}"


def test_a_stock_parser_reads_a_finding_as_a_failure(out):
    (suite,) = junitparser.JUnitXml.fromfile(str(out / "junit.xml"))
    assert (suite.tests, suite.failures) == (3, 1)
    (case,) = [case for case in suite if case.result]
    assert (case.classname, case.name) == ("tests.test_a", "test_race[1]")
    assert "store_total" in case.result[0].text


# The class of each property's objects in Microsoft's model of the SARIF schema.
SARIF_CLASSES = {
    "runs": "Run",
    "tool": "Tool",
    "driver": "ToolComponent",
    "rules": "ReportingDescriptor",
    "invocations": "Invocation",
    "toolExecutionNotifications": "Notification",
    "results": "Result",
    "relatedLocations": "Location",
    "location": "Location",
    "physicalLocation": "PhysicalLocation",
    "artifactLocation": "ArtifactLocation",
    "region": "Region",
    "codeFlows": "CodeFlow",
    "threadFlows": "ThreadFlow",
    "message": "Message",
    "defaultConfiguration": "ReportingConfiguration",
}


def check_sarif(value, class_name="SarifLog"):
    fields = attrs.fields(getattr(sarif_om, class_name))
    names = {field.metadata["schema_property_name"]: field for field in fields}
    required = {name for name, field in names.items() if field.default is attrs.NOTHING}
    assert required <= value.keys() <= names.keys()
    located = {"locations": "ThreadFlowLocation" if class_name == "ThreadFlow" else "Location"}
    for name, inner in value.items():
        if inner_class := (SARIF_CLASSES | located).get(name):
            for item in inner if isinstance(inner, list) else [inner]:
                check_sarif(item, inner_class)


def test_sarif_points_into_the_repository_with_the_findings_id(out):
    sarif = json.loads((out / "report.sarif").read_text())
    check_sarif(sarif)
    (result,) = sarif["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "python/threads.cpp"
    assert f"threads.cpp:{place['region']['startLine']}" in log("race")
    finding = json.loads((out / "report.json").read_text())["findings"][0]
    assert set(result["partialFingerprints"].values()) == {finding["id"]}


def test_the_job_summary_stays_within_its_limit(tmp_path):
    names = re.compile(r"total|_thread(?=\()")
    wide = {f"t{n}": names.sub(rf"\g<0>{n}_" + "é" * 200, log("race")) for n in range(2500)}
    noise = [events.Note(message=f"{number} " + "<" * 500) for number in range(50)]
    summary = render_markdown(build_report([write_run(tmp_path, wide, extra=noise)]))
    assert 800_000 < len(summary.encode()) < 1024 * 1024
    assert "does not fit" in summary


def test_actions_get_annotations_on_source_lines_and_the_summary(cold_toolkit, out, tmp_path):
    summary = tmp_path / "step-summary"
    env = IN_ACTIONS | {"GITHUB_STEP_SUMMARY": str(summary)}
    done = cold_toolkit("report", "run", env=env, expect=1)
    assert re.search(
        r"^::error file=python/threads.cpp,line=\d+,title=data race", done.stdout, re.M
    )
    assert "store_total" in summary.read_text()


def test_foreign_text_stays_text(cold_toolkit, tmp_path):
    run, out = write_hostile_run(tmp_path / "run"), tmp_path / "-it's $(here)"
    done = cold_toolkit("report", run, f"--out={out}", env={"FORCE_COLOR": "1"}, expect=1)
    assert not re.search(r"\x1b\]|[\x00\x07]", done.output)
    assert "[red]x[/red]" in done.output

    finding = json.loads((out / "report.json").read_text())["findings"][0]
    assert shlex.split(finding["repro"])[2:] == [f"./{out.name}/report.json", finding["id"]]
    (suite,) = junitparser.JUnitXml.fromfile(str(out / "junit.xml"))
    assert suite.failures == 2
    check_sarif(json.loads((out / "report.sarif").read_text()))
    page = MarkdownIt("commonmark").render((out / "summary.md").read_text())
    ours = {"h2", "h3", "p", "sub", "ul", "li", "details", "summary", "code", "pre"}
    assert set(re.findall(r"</?(\w+)", page)) <= ours

    printed = cold_toolkit("report", run, env=IN_ACTIONS, expect=1).output
    commands = [line for line in printed.splitlines() if line.lstrip().startswith("::")]
    assert commands
    assert all(re.match(r"::(error|notice) (file|title)=", line) for line in commands)


def test_standard_input_is_a_log(cold_toolkit):
    done = cold_toolkit("report", "-", "--json", input=log("race") * 200, expect=1)
    assert [finding["count"] for finding in done.json["findings"]] == [200]


def test_suggest_writes_the_narrowest_rule_and_warns_of_what_else_it_hides(cold_toolkit, tmp_path):
    sibling = log("race").replace("store_total", "reset_total")
    write_run(tmp_path / "run", {"a": log("race"), "b": sibling, "c": log("race-left")})
    rules = cold_toolkit("suppressions", "suggest", "run", expect=0)
    lines = [line for line in rules.stdout.splitlines() if not line.startswith("#")]
    assert [re.sub(r"\(.*\)", "", line) for line in sorted(lines)] == [
        "race:^clear_left$",
        "race_top:^reset_total$",
        "race_top:^store_total$",
    ]
    assert "also hides" not in rules.stderr

    both_sides = log("race").replace("store_total", "load_total")
    write_run(tmp_path / "run", {"a": log("race"), "b": both_sides})
    assert "also hides" in cold_toolkit("suppressions", "suggest", "run", expect=0).stderr


def test_unused_rules_are_named_only_by_complete_runs(cold_toolkit, tmp_path):
    rules = ["race:in_one", "race:in_two", "race:never"]
    for shard, rule in enumerate(rules[:2], start=1):
        hits = [events.SuppressionHits(hits={rule: 1})]
        shared = {"rules": rules, "selected": 2, "shards": 2}
        write_run(tmp_path / f"s{shard}", {f"t{shard}": ""}, shard=shard, extra=hits, **shared)
    unused = cold_toolkit("suppressions", "unused", "s1", "s2", expect=0)
    assert unused.stdout == "rules.txt:3: race:never\n"
    assert cold_toolkit("suppressions", "unused", "s1", expect=3).stdout == ""


def test_wait_ends_with_the_last_shard_or_names_it(cold_toolkit, tmp_path):
    write_run(tmp_path / "runs/1", {"a": ""}, selected=2, shards=2)
    assert "2/2 is missing" in cold_toolkit("report", "runs", "--wait=0.1s", expect=3).stdout
    waiting = cold_toolkit.start("report", "runs", "--wait=5m")
    assert "1 of 2 shards" in waiting.stderr.readline()
    write_run(tmp_path / "runs/2", {"b": ""}, selected=2, shard=2, shards=2)
    waiting.communicate(timeout=120)
    assert waiting.returncode == 0


def sarif_of(folder, tests, **record):
    return json.loads(render_sarif(build_report([write_run(folder, tests, **record)])))["runs"][0]


@pytest.mark.parametrize("has_finding", [True, False])
def test_code_scanning_takes_no_incomplete_run(tmp_path, has_finding):
    run = sarif_of(tmp_path / "part", {"t": log("race") * has_finding}, selected=2)
    assert run["properties"]["verdict"] == "incomplete"
    assert run["invocations"][0]["executionSuccessful"] is False
    whole = sarif_of(tmp_path / "whole", {"t": log("race") * has_finding})
    assert whole["invocations"][0]["executionSuccessful"] is True


def test_an_alert_outside_the_repository_keeps_its_path_whichever_test_shows_it(tmp_path):
    outside = log("race").replace("/shop/", "/other/")
    runs = (
        sarif_of(tmp_path / name, {f"{name}.py::test": outside}, repository_path="python")
        for name in "ab"
    )
    places = [run["results"][0]["locations"][0]["physicalLocation"] for run in runs]
    assert {place["artifactLocation"]["uri"] for place in places} == {"python/other/threads.cpp"}
