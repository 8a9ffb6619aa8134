"""A spec comes back unchanged from every way that it travels."""

import json
import os
import shlex
import subprocess

import click
import pytest
from hypothesis import HealthCheck, given, settings

from ci_toolkit.cli.main import cli
from ci_toolkit.executors import local, slurm
from ci_toolkit.executors.container_host import carried_spec
from ci_toolkit.executors.mounts import Mounts
from ci_toolkit.executors.shards import Shards
from ci_toolkit.pipeline.workflow.inputs import INPUTS, spec_of
from ci_toolkit.run.inputs import CallerInputs
from ci_toolkit.run.request import request_for
from ci_toolkit.runfolder import RunRecord, RunWriter, read_record
from ci_toolkit.spec.model import BUILDING, OPTIONS, RECORDED, Spec
from ci_toolkit.spec.values import written
from tests.spec.specs import AWKWARD, specs

pytestmark = pytest.mark.filterwarnings("error", "ignore:Generating overly large repr")
few = settings(max_examples=30, suppress_health_check=list(HealthCheck))
REQUIRED = {"export": ["out"], "repro": ["report"], "cache why": ["step"]}
OF_A_SHARD = [o for o in OPTIONS.values() if "test" in o.commands and not o.once]


def same(one, other):
    return one.model_dump() == other.model_dump()


@pytest.mark.parametrize("name", BUILDING)
def test_through_a_command_line(name, monkeypatch):
    monkeypatch.delenv("CI_TOOLKIT_CACHE_DIR", raising=False)
    command = cli
    for word in name.split():
        command = command.get_command(click.Context(cli), word)
    options = [option for option in OPTIONS.values() if name in option.commands]
    required = REQUIRED.get(name, [])

    @few
    @given(specs(options, name, required=required))
    def check(spec):
        in_order = sorted(options, key=lambda o: (o.name == "args", o.name not in required))
        given = (option for option in in_order if spec.gives(option.name))
        words = []
        for option in given:
            value = getattr(spec, option.name)
            is_list = option.name == "targets"
            words += value if is_list else shlex.split(option.typed(value))
        assert same(command.spec_of(command.make_context(name, words)), spec)

    check()


def test_through_the_run_folder(tmp_path):
    nothing_secret = CallerInputs({}, {}, (), None, (), ())

    @few
    @given(specs(RECORDED, texts=AWKWARD.filter(lambda t: "\udcff" not in t), required=["target"]))
    def check(spec):
        request = request_for(spec, nothing_secret)
        with RunWriter(
            tmp_path, RunRecord(id="", toolkit="", started="", name="", request=request)
        ):
            stored = read_record(tmp_path).request.model_dump()
        secret = {name for name, text in stored["env"].items() if text != spec.env[name]}
        assert all(stored["env"][name] is None for name in secret)
        assert same(Spec(**stored).replace(env=spec.env), spec)

    check()


@few
@given(specs(list(INPUTS.values()), texts=AWKWARD.filter(lambda text: "\n" not in text)))
def test_through_the_workflows_inputs(spec):
    spec = spec.replace(shards=spec.shards and min(spec.shards, 256))
    inputs = {}
    for name, option in INPUTS.items():
        value = getattr(spec, option.name)
        joined = shlex.join(value) if name == "args" else "\r\n".join(written(value))
        inputs[name] = value if isinstance(value, int) else joined
    assert same(spec_of(json.loads(json.dumps(inputs))), spec)


def test_through_a_process(monkeypatch):
    monkeypatch.setattr(local, "perform_words", lambda _: ["sh", "-c", "cat >&2"])

    @few
    @given(specs(OF_A_SHARD))
    def check(spec):
        lines = []
        assert local.LocalProcess(spec).follow(lines.append) == 0
        arrived = Spec.from_json("".join(lines))
        assert same(arrived, spec)
        assert arrived.model_fields_set == spec.model_fields_set

    check()


def test_through_a_job_script(monkeypatch, tmp_path):
    echo = ["sh", "-c", 'echo "$2" >&2; cat >&2', "perform"]
    monkeypatch.setattr(slurm, "perform_words", lambda _: echo)

    @few
    @given(specs(OF_A_SHARD))
    def check(spec):
        script = slurm.SlurmExecutor(Shards(spec, 5, tmp_path), [], print).job_script()
        variables = {**os.environ, "SLURM_ARRAY_TASK_ID": "3"}
        done = subprocess.run(["sh", "-c", script], env=variables, capture_output=True, text=True)
        number, text = done.stderr.split("\n", 1)
        arrived = Spec.from_json(text).as_shard(int(number))
        assert same(arrived, spec.replace(shard=(3, 5), out=tmp_path / "3"))

    check()


def test_through_a_container(tmp_path):
    options = [o for o in OPTIONS.values() if "test" in o.commands]
    options = [o for o in options if o.name not in ("container", "install_deps", "push")]

    @few
    @given(specs(options, folder=tmp_path, required=["cache_dir"]))
    def check(spec):
        mounts = Mounts()
        inner = carried_spec(spec.replace(container="image", install_deps=True), mounts)
        assert same(Spec.from_json(inner.to_json()), spec)
        writable = {mount["Source"] for mount in mounts.listed() if not mount["ReadOnly"]}
        folders = (spec.cache_dir, spec.out, spec.lock_file and spec.lock_file.parent)
        assert writable == {str(folder) for folder in folders if folder}

    check()
