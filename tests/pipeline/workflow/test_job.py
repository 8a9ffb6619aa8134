import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from ci_toolkit.cache.store import Store, Wanted
from ci_toolkit.errors import InputError
from ci_toolkit.pipeline.workflow import steps
from ci_toolkit.pipeline.workflow.artifacts import claim_report_name, unique_name
from ci_toolkit.pipeline.workflow.caching import (
    cache_outputs,
    may_push,
    partial_key,
    put_base_in,
    take_base_out,
    trim_cache,
)
from ci_toolkit.pipeline.workflow.inputs import INPUTS, spec_of
from ci_toolkit.pipeline.workflow.job import Job
from ci_toolkit.pipeline.workflow.steps import job_problems
from ci_toolkit.progress import Progress
from tests.report.folders import log, write_run

ROOT = Path(__file__).parents[3]
TEXT = (ROOT / ".github/workflows/tsan.yml").read_text()
WORKFLOW = yaml.safe_load(TEXT)
DECLARED = WORKFLOW[True]["workflow_call"]["inputs"]  # YAML reads the key `on` as true


def inputs(**given):
    return {name: declared["default"] for name, declared in DECLARED.items()} | given


@pytest.fixture
def job(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path)  # so that the job's own change of folder is undone
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))
    return lambda **given: Job(inputs(**given), tmp_path, tmp_path)


def test_every_declared_input_is_used_and_every_used_one_declared():
    read = {*INPUTS, "working-directory"}
    assert read | set(re.findall(r"inputs\.([\w-]+)", TEXT)) == set(DECLARED)


def test_the_released_inputs_keep_their_types_and_defaults():
    texts = "target python args source prebuilt with option lock env suppressions baseline timeout"
    released = dict.fromkeys([*texts.split(), "max-attempts", "container", "remote-cache"], "")
    released |= {"shards": 1, "threads": 1, "repeat": 1, "suite": "default", "walltime": "5h30m"}
    for name, default in released.items():
        kind = "string" if isinstance(default, str) else "number"
        assert (DECLARED[name]["type"], DECLARED[name]["default"]) == (kind, default)


def test_no_script_holds_an_expression_and_every_action_is_pinned():
    steps = [step for job in WORKFLOW["jobs"].values() for step in job["steps"]]
    assert not [step for step in steps if "${{" in step.get("run", "")]
    for path in [*(ROOT / ".github").rglob("*.yml"), *(ROOT / "workflows").iterdir()]:
        for action in re.findall(r"uses: (\S+)", path.read_text()):
            assert re.fullmatch(r"\./.+|OWNER/.+@REF|.+@[0-9a-f]{40}", action), path


@pytest.mark.parametrize(
    "caller", sorted((ROOT / "workflows").iterdir()), ids=lambda path: path.name
)
def test_the_callers_give_only_declared_inputs(caller):
    job = yaml.safe_load(caller.read_text())["jobs"]["tsan"]
    assert set(job["with"]) <= set(DECLARED)
    for name in job.get("strategy", {}).get("matrix", {}).get("sanitizer", ["thread"]):
        text = json.dumps(job["with"]).replace("${{ matrix.sanitizer }}", name)
        spec = spec_of(inputs(**json.loads(text)))
        assert spec.shards >= 1 and spec.sanitizer == name


def test_a_shard_gets_the_inputs_as_they_were_written(job):
    given = job(
        shards=3,
        args="tests -k 'a or $(b)'",
        source="numpy=../my numpy\r\n\r\n# nightly\r\n  cpython=3.14.4 ",
        python=3.14,
        seed=7,
        isolation="Each",
        jobs="3",
    )
    spec = given.shard_spec(given.enter_project(), 2)
    assert spec.sources == {"numpy": "../my numpy", "cpython": "3.14.4"}
    assert (spec.shard, spec.is_split, spec.args) == ((2, 3), False, ("tests", "-k", "a or $(b)"))
    assert (spec.python, spec.seed, spec.isolation, spec.jobs) == ("3.14", 7, "each", 3)


def test_null_is_an_empty_input(job, tmp_path):
    given = job(**dict.fromkeys(DECLARED))
    assert given.enter_project().model_fields_set == set()
    assert (given.project, given.text("baseline")) == (tmp_path / "project", "")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("shards", value) for value in (0, 257, 1.5)],
        ("args", "'"),
        ("threads", 2000),
        ("timeout", "soon"),
        ("walltime", "1:30"),
        ("max-attempts", "0"),
        ("isolation", "none"),
        ("option", "simd"),
    ],
)
def test_a_bad_input_is_named_before_anything_is_built(job, name, value):
    with pytest.raises(InputError, match=f"The input {name}:"):
        steps.plan(job(**{name: value}), Progress())


@pytest.mark.parametrize("name", ["suppressions", "baseline", "lock"])
def test_so_is_a_file_that_is_not_there(job, name):
    with pytest.raises(InputError, match="absent"):
        steps.plan(job(**{name: "absent"}), Progress())


def test_the_report_job_is_red_after_a_bad_input(job, monkeypatch):
    monkeypatch.setenv("CI_TOOLKIT_BUILD_RESULT", "failure")
    document = steps.report(job(threads=2000, baseline="absent")).document
    assert (document.verdict, document.problems) == ("incomplete", ("The build job failed.",))


def test_two_calls_in_one_run_do_not_share_artifacts(job):
    assert job(python="3.13").id == job(python="3.13").id != job(python="3.14").id
    assert unique_name("a", job()) != unique_name("a", job())


@pytest.mark.parametrize(
    ("python", "attempt", "replaces"),
    [("3.13", 2, True), ("3.13", 1, False), ("3.14", 1, False), ("3.14", 2, False)],
)
def test_a_report_replaces_only_its_own_earlier_attempt(job, python, attempt, replaces):
    first = job(python="3.13")
    names = claim_report_name(first, 1)
    assert (names["artifact"], names["replaces"]) == ("tsan-report", "false")
    shutil.move(first.report, first.namesake)
    names = claim_report_name(job(python=python), attempt)
    assert names["artifact"] == ("tsan-report" if replaces else names["spare-artifact"])
    assert (names["replaces"] == "true") is replaces
    assert names["spare-artifact"].startswith("tsan-report-")


def test_cpython_is_saved_apart_from_what_each_commit_saves(store, tmp_path):
    base, kinds = tmp_path / "base", {"cpython": "recipe", "shop": "recipe", "env": "environment"}
    with Store(store.root) as builder:
        for name, kind in kinds.items():
            builder.obtain(Wanted(name, kind, {}), lambda folder: (folder / "file").touch())

    def names():
        return [entry.record.name for entry in store.all_entries()]

    trim_cache(store.root, 0, keeps_ccache=False)
    take_base_out(store.root, base, ["cpython"])
    assert names() == ["shop"]
    assert put_base_in(store.root, base) and names() == ["cpython", "shop"]
    assert not put_base_in(store.root, base)


def test_a_failed_build_leaves_the_real_key_free_and_is_still_found():
    outputs = cache_outputs("call", "interpreter", "whole")
    partial = partial_key(outputs["cache-key"], "7-1")
    assert not partial.startswith(outputs["cache-key"])
    assert all(partial.startswith(prefix) for prefix in outputs["cache-prefixes"].split())


@pytest.mark.parametrize(
    ("event", "token", "expected"),
    [
        ("push", "t", True),
        ("schedule", "t", True),
        ("push", "", False),
        ("pull_request", "t", False),
        ("pull_request_target", "t", False),
    ],
)
def test_pull_requests_never_push(event, token, expected):
    assert may_push({"GITHUB_EVENT_NAME": event, "CI_TOOLKIT_CACHE_TOKEN": token}) is expected


@pytest.mark.parametrize(
    ("build", "test", "found_fault", "problems"),
    [
        ("success", "success", False, []),
        ("success", "failure", True, []),
        ("success", "failure", False, ["A shard's job failed."]),
        ("success", "cancelled", True, ["A shard's job was cancelled."]),
        ("failure", "skipped", False, ["The build job failed."]),
    ],
)
def test_a_job_that_was_lost_is_a_problem(build, test, found_fault, problems):
    assert job_problems(build, test, found_fault=found_fault) == problems


def test_a_token_for_reading_never_pushes():
    variables = {"GITHUB_EVENT_NAME": "push", "CI_TOOLKIT_CACHE_TOKEN": "t"}
    assert not may_push(variables | {"CI_TOOLKIT_READS_ONLY": "true"})
    assert may_push(variables | {"CI_TOOLKIT_READS_ONLY": "false"})


def test_shards_get_only_the_token_for_reading():
    assert re.findall(r"secrets\.([\w-]+)", str(WORKFLOW["jobs"]["test"])) == ["cache-read-token"]


def test_the_caller_sets_how_long_the_long_jobs_may_take():
    limits = {WORKFLOW["jobs"][name]["timeout-minutes"] for name in ("build", "test")}
    assert limits == {"${{ inputs.timeout-minutes }}"}


def test_only_a_shards_newest_attempt_is_merged(job, monkeypatch):
    monkeypatch.setenv("CI_TOOLKIT_BUILD_RESULT", "success")
    monkeypatch.setenv("CI_TOOLKIT_TEST_RESULT", "success")
    given = job(shards=2)
    for attempt, shard, text in ((1, 1, ""), (9, 2, log("race")), (10, 2, "")):
        folder = given.shards / f"ci-toolkit-x-build-1-try-{attempt}-shard-{shard}"
        write_run(folder, {f"test_{shard}": text}, selected=2, shard=shard, shards=2)
    document = steps.report(given).document
    assert (len(document.runs), document.findings, document.verdict) == (2, (), "clean")
