"""The workflow files: linted, and run by act with stand-ins for GitHub's own actions."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests.conftest import PROJECTS, Toolkit
from tests.executors.components import program
from tests.repositories import unpack_shipped

pytestmark = [pytest.mark.e2e, pytest.mark.slow]

ROOT = Path(__file__).parents[3]
COMMIT = "0123456789abcdef0123456789abcdef01234567"
STAND_INS = {
    "actions/checkout": "repository ref path submodules fetch-depth persist-credentials",
    "actions/setup-python": "python-version",
    "actions/cache/restore": "path key restore-keys",
    "actions/cache/save": "path key",
    "actions/upload-artifact": "name path overwrite if-no-files-found",
    "actions/download-artifact": "name pattern path",
    "github/codeql-action/upload-sarif": "sarif_file category",
}


def filled_in(caller):
    text = (ROOT / "workflows" / caller).read_text()
    return text.replace("OWNER/", "example/").replace("@REF", f"@{COMMIT}")


@pytest.fixture
def all_workflows(tmp_path):
    """With the callers calling the local file, so that their inputs are checked against it."""
    shutil.copytree(ROOT / ".github", tmp_path / ".github")
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    for caller in (ROOT / "workflows").iterdir():
        text = filled_in(caller.name)
        local = text.replace("example/ci-toolkit/", "./").replace(f"@{COMMIT}", "")
        (tmp_path / ".github/workflows" / caller.name).write_text(text)
        (tmp_path / ".github/workflows" / f"local-{caller.name}").write_text(local)
    return tmp_path


@pytest.mark.parametrize("linter", [["actionlint"], ["zizmor", "--offline", ".github"]])
def test_the_linters_pass(all_workflows, linter):
    program("shellcheck")  # without it, actionlint skips the scripts in silence
    command = [program(linter[0]), *linter[1:]]
    done = subprocess.run(command, cwd=all_workflows, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@dataclass
class Run:
    green: bool
    log: str
    artifacts: Path

    @property
    def report(self):
        (file,) = self.artifacts.glob("*report*/report.json")
        return json.loads(file.read_text())


@dataclass
class GitHub:
    store: Path
    runs: int = 0

    def prepare(self):
        for name in ("caches", "artifacts"):
            (self.store / name).mkdir()
        shutil.copytree(PROJECTS / "zoo", self.store / "repositories/zoo")
        toolkit = self.store / f"repositories/example/ci-toolkit@{COMMIT}"
        for name in (".github", "ci_toolkit", "docs", "recipes", "suppressions", "workflows"):
            shutil.copytree(ROOT / name, toolkit / name)
        for file in filter(Path.is_file, ROOT.iterdir()):
            shutil.copy(file, toolkit)
        for action, inputs in STAND_INS.items():
            self._write_stand_in(action, inputs.split())

    def _write_stand_in(self, action, inputs):
        script = ROOT / "tests/executors/stand_in_action.py"
        step = {
            "id": "step",
            "shell": "bash",
            "run": f"{sys._base_executable} -P {script} {Path(action).name}",
            "env": {"STAND_IN_INPUTS": "${{ toJSON(inputs) }}"},
        }
        definition = {
            "name": action,
            "inputs": {name: {"default": ""} for name in inputs},
            "outputs": {"cache-hit": {"value": "${{ steps.step.outputs.cache-hit }}"}},
            "runs": {"using": "composite", "steps": [step]},
        }
        (self.store / action).mkdir(parents=True)
        (self.store / action / "action.yml").write_text(yaml.safe_dump(definition))

    def _local_repositories(self):
        yield f"example/ci-toolkit@{COMMIT}={self.store}/repositories/example/ci-toolkit@{COMMIT}"
        files = (*(ROOT / ".github").rglob("*.yml"), *(ROOT / "workflows").iterdir())
        used = r"uses: ((?:actions|github)/[\w-]+)[\w/-]*@(\w+)"
        for action, commit in set(re.findall(used, "".join(map(Path.read_text, files)))):
            yield f"{action}@{commit}={self.store / action}"

    def run(self, tests, withhold=""):
        given = {"shards": 2, "args": tests, "suppressions": "suppressions.txt"}
        return self.call(self.caller("extension.yml", given, keep=False), withhold)

    def caller(self, file, given, *, keep=True):
        """A shipped caller with these inputs, beside its own or in their place."""
        caller = yaml.safe_load(filled_in(file).replace("\non:", '\n"on":'))
        job = caller["jobs"]["tsan"]
        job["with"] = (job["with"] if keep else {}) | given
        job["with"] |= {"toolkit-repository": "example/ci-toolkit", "toolkit-ref": COMMIT}
        job["with"]["remote-cache"] = str(self.store / "remote")
        return caller

    def call(self, caller, withhold="", project="zoo"):
        self.runs += 1
        shutil.rmtree(self.store / "artifacts")
        (self.store / "artifacts").mkdir()
        folder = self.store / "caller"
        (folder / ".github/workflows").mkdir(parents=True, exist_ok=True)
        (folder / ".github/workflows/tsan.yml").write_text(yaml.safe_dump(caller))
        command = [
            *(program("act"), "push", "--platform=ubuntu-latest=-self-hosted"),
            *("--action-offline-mode", "--no-cache-server", "--no-skip-checkout"),
            *("--artifact-server-addr=127.0.0.1", "--cache-server-addr=127.0.0.1"),
            *("--container-daemon-socket=-", f"--action-cache-path={self.store}/act"),
            f"--env=STAND_IN_STORE={self.store}",
            f"--env=STAND_IN_PROJECT={project}",
            f"--env=STAND_IN_WITHHOLD={withhold}",
            f"--env=GITHUB_RUN_ID={self.runs}",
            *(f"--local-repository={mapping}" for mapping in self._local_repositories()),
        ]
        env = {k: v for k, v in os.environ.items() if not k.startswith(("GITHUB_", "CI_TOOLKIT_"))}
        env |= {
            "ACT_DISABLE_VERSION_CHECK": "1",
            "DOCKER_HOST": f"unix://{self.store}/no-engine",
            "XDG_CONFIG_HOME": f"{self.store}/config",
            "GITHUB_TOKEN": "none",
        }
        done = subprocess.run(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        log = done.stdout + done.stderr
        print(log)
        return Run(done.returncode == 0, log, self.store / "artifacts")


@pytest.fixture(scope="module")
def github(tmp_path_factory, shared_cache):
    program("act")
    github = GitHub(tmp_path_factory.mktemp("github"))
    github.prepare()
    # The jobs start with empty caches; this spares them building CPython.
    push = ("build-tsan", "cpython", "--remote-cache", github.store / "remote", "--push")
    Toolkit(shared_cache, github.store)(*push, expect=0)
    yield github
    shutil.rmtree(github.store)


def test_races_are_red_with_six_findings(github):
    run = github.run("tests/test_races.py")
    assert not run.green
    assert (run.report["verdict"], len(run.report["findings"])) == ("failed", 6)
    assert [test["outcome"] for test in run.report["tests"]] == ["failed"] * 8
    assert (run.artifacts / "tsan-report/report.html").is_file()
    assert (run.artifacts / "tsan-report/report.sarif").is_file()
    assert run.report["findings"][0]["id"] in run.log.rpartition("Summary -")[2]
    assert list((github.store / "caches").glob("ci-toolkit-builds-*")), (
        "saved although tests failed"
    )


def test_clean_tests_are_green_until_a_shard_is_withheld(github):
    first = github.run("tests/test_clean.py")
    assert first.green
    assert (first.report["verdict"], len(first.report["tests"])) == ("clean", 4)

    second = github.run("tests/test_clean.py", withhold="*-shard-2")
    assert not second.green
    assert second.report["verdict"] == "incomplete"
    assert any("2/2" in problem for problem in second.report["problems"])
    (plan,) = second.artifacts.glob("*-plan")
    assert len(json.loads((plan / "durations.json").read_text())["seconds"]) >= 3
    assert not re.search(r"\b(built|downloaded)\b", second.log), "the first run's cache was used"


def test_each_call_of_a_matrix_keeps_its_report(github):
    given = {"args": "${{ matrix.tests }}", "suppressions": "suppressions.txt"}
    caller = github.caller("extension.yml", given, keep=False)
    matrix = {"tests": ["tests/test_clean.py", "tests/test_races.py"]}
    caller["jobs"]["tsan"]["strategy"] = {"fail-fast": False, "max-parallel": 1, "matrix": matrix}
    run = github.call(caller)
    reports = sorted(run.artifacts.glob("tsan-report*/report.json"))
    assert reports[0].parent.name == "tsan-report"
    verdicts = sorted(json.loads(report.read_text())["verdict"] for report in reports)
    assert verdicts == ["clean", "failed"]


def test_numpys_workflow_runs_both_sorts_of_job(github, shared_cache):
    """On the zoo, since NumPy's builds would take half an hour."""
    push = ("--remote-cache", github.store / "remote", "--push")
    build = ("build-tsan", "cpython", "--sanitizer", "address,undefined")
    Toolkit(shared_cache, github.store)(*build, *push, expect=0)
    given = {"target": "", "source": "", "python": "", "shards": 1, "args": "tests/test_clean.py"}
    caller = github.caller("numpy.yml", given | {"suppressions": "suppressions.txt"})
    for job in caller["jobs"].values():
        job["strategy"]["max-parallel"] = 1
    run = github.call(caller)
    assert run.green
    for name in ("thread", "address,undefined"):
        report = json.loads((run.artifacts / f"report-{name}/report.json").read_text())
        assert (report["verdict"], report["request"]["sanitizer"]) == ("clean", name)
    assert json.loads((github.store / "code-scanning.sarif").read_text())["runs"]


def test_numpys_workflow_runs_a_part_of_the_suite(github, shared_cache):
    caller = github.caller("numpy.yml", {"shards": 2, "args": "numpy.matrixlib"})
    # The matrix's other job differs by one input, and would take as long again.
    for job in caller["jobs"].values():
        job["strategy"]["matrix"]["sanitizer"] = ["thread"]
    series = caller["jobs"]["tsan"]["with"]["python"]
    checkout = unpack_shipped("numpy", shared_cache, github.store / "repositories/numpy", series)
    # The build job has no compiler's cache, so it would take far longer over this.
    build = ("build-tsan", "numpy", "--python", series, "--source=numpy=.")
    push = ("--remote-cache", github.store / "remote", "--push")
    Toolkit(shared_cache, checkout)(*build, *push, expect=0)
    run = github.call(caller, project="numpy")
    assert run.green
    assert (run.report["verdict"], len(run.report["runs"])) == ("clean", 2)
    assert run.report["outcomes"]["passed"] > 200
    (numpy,) = (one for one in run.report["environment"]["libraries"] if one["name"] == "numpy")
    assert numpy["local"]
    assert json.loads((github.store / "code-scanning.sarif").read_text())["runs"]
