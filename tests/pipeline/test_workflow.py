import json
import re
from pathlib import Path

import pytest
import yaml

from ci_toolkit.errors import InputError
from ci_toolkit.pipeline.workflow import (
    Inputs,
    Job,
    cache_outputs,
    job_problems,
    may_push,
    partial_key,
)

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / ".github/workflows/tsan.yml").read_text()
WORKFLOW = yaml.safe_load(TEXT)
DECLARED = WORKFLOW[True]["workflow_call"]["inputs"]  # YAML reads the key `on` as true


def inputs(**given):
    defaults = {name: declared["default"] for name, declared in DECLARED.items()}
    return Inputs.parse(json.dumps(defaults | given))


def test_every_declared_input_is_used_and_every_used_one_declared():
    read = {field.alias for field in Inputs.model_fields.values()}
    assert read | set(re.findall(r"inputs\.([\w-]+)", TEXT)) == set(DECLARED)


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
    given = yaml.safe_load(caller.read_text())["jobs"]["tsan"]["with"]
    assert set(given) <= set(DECLARED)
    assert inputs(**given).shards >= 1


def test_inputs_stay_single_words(tmp_path):
    given = inputs(
        shards=3,
        args="tests -k 'a or $(b)'",
        source="numpy=../my numpy\r\n\r\n# nightly\r\n  cpython=3.14.4 ",
        env="--push",
    )
    command = Job(given, tmp_path, tmp_path).test_command(2)
    assert command.values("--source") == ["numpy=../my numpy", "cpython=3.14.4"]
    assert command.values("--shard") == ["2/3"]
    assert "--env=--push" in command.words()
    assert command.words()[-5:] == [".", "--", "tests", "-k", "a or $(b)"]


@pytest.mark.parametrize(
    "given", [{"shards": 0}, {"shards": 257}, {"shards": 1.5}, {"args": "'"}, {"target": "--push"}]
)
def test_a_bad_input_is_named(given):
    with pytest.raises(InputError, match=f"The input {next(iter(given))}:"):
        inputs(**given)


def test_two_calls_in_one_run_do_not_share_artifacts():
    assert inputs(python="3.13").id == inputs(python="3.13").id != inputs(python="3.14").id


def test_a_failed_build_leaves_the_real_key_free_and_is_still_found():
    outputs = cache_outputs(inputs(), "interpreter", "whole")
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
