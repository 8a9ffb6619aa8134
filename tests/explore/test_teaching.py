"""What the tests teach does not depend on how they were run, and is all that is safe to call."""

import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.e2e

RACES = {("feed",), ("fill", "peek")}


@pytest.fixture(scope="module")
def project(copy_of):
    return copy_of("keyed")


def races(run):
    assert not run.problems
    return {tuple(sorted(set(one["functions"]))) for one in run.report["findings"]}


@pytest.mark.parametrize("options", ["--threads=4 --repeat=2", "--isolation=each", "--shards=3"])
def test_no_option_keeps_a_test_from_teaching(project, options):
    run = project.test("--explore", *options.split())
    assert (run.code, races(run)) == (1, RACES)


def test_a_shard_learns_from_files_that_it_does_not_run(project):
    times = project.folder / "times.json"
    times.write_text('{"tests/test_keyed.py::t": 1, "tests/test_peek.py::t": 1}')
    run = project.test("--explore", "--shard=1/2", "--durations", times)
    assert (run.code, races(run), "test_peek" in run.tests) == (1, RACES, False)


def test_the_corrected_code_is_clean(copy_of):
    run = copy_of("keyed").corrected("keyed.c").test("--explore", "--threads=4")
    assert (run.code, races(run)) == (0, set())
    assert "keyed.wipe" in run.report["explored"]["operations"]


@pytest.mark.parametrize("guard", ["Landlock", "seccomp"])
def test_nothing_is_guessed_on_a_kernel_without(project, guard, tmp_path, monkeypatch):
    launcher, precious = tmp_path / "without_guard", tmp_path / "precious"
    subprocess.run(["gcc", Path(__file__).with_name("without_guard.c"), "-o", launcher], check=True)
    precious.touch()
    command = (launcher, guard.lower(), *project.toolkit.command)
    monkeypatch.setattr(project.toolkit, "command", command)
    run = project.test("--explore", env={"KEYED_FILE": str(precious)})
    assert (run.code, races(run), precious.exists()) == (1, RACES, True)
    left_out = run.report["explored"]["operations_left_out"]
    assert "cannot confine a guessed call" in left_out["keyed.wipe"]
    assert f"This kernel lacks {guard}, so" in run.notes
