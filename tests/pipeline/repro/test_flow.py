"""A report made with one checkout and cache, and reproduced with others."""

import json
import re
import shutil

import pytest

from tests.conftest import PROJECTS, Toolkit

pytestmark = pytest.mark.e2e

CASES = """\
import os, pathlib

import zoo
from together import together

warmed_up = []

def test_warms_up():
    warmed_up.append(True)

def test_races_only_after_another():
    if warmed_up:
        together(zoo.clear_left, zoo.clear_left)

def test_races_under_the_original_settings():
    together(zoo.known_noise, zoo.known_noise)
    if (os.environ.get("ZOO_LEVEL"), os.environ["PYTHONHASHSEED"]) == ("2", "7"):
        together(zoo.bump, zoo.bump)

def test_races_unless_it_is_lucky():
    luck = pathlib.Path(os.environ.get("LUCK", "no luck"))
    if luck.exists():
        luck.write_text(luck.read_text()[1:])
    if not luck.exists() or not luck.read_text():
        together(zoo.clear_right, zoo.clear_right)

def test_fails():
    assert 6 * 9 == 42
"""
RACY = "METHOD(bump) { take_turn(); counter++;"
FIXED = "METHOD(bump) { take_turn(); PyMutex_Lock(&guard); counter++; PyMutex_Unlock(&guard);"


def checkout(folder):
    shutil.copytree(PROJECTS / "zoo", folder, ignore=shutil.ignore_patterns(".ci-toolkit"))
    (folder / "tests/test_cases.py").write_text(CASES)
    return folder


@pytest.fixture(scope="module")
def artifact(shared_cache, tmp_path_factory):
    """All that is left of the original run: the archive that GitHub would offer."""
    folder = tmp_path_factory.mktemp("original")
    options = ("--jobs=1", "--seed=7", "--env=ZOO_LEVEL=2", "--suppressions=suppressions.txt")
    toolkit = Toolkit(shared_cache, checkout(folder / "zoo"))
    report = toolkit(
        "test", *options, "--out=../out", "--json", "--", "tests/test_cases.py", expect=1
    ).json
    (folder / "artifact").mkdir()
    shutil.move(folder / "out/report.json", folder / "artifact")
    archive = shutil.make_archive(folder / "tsan-report", "zip", folder / "artifact")
    for name in ("zoo", "out", "artifact"):
        shutil.rmtree(folder / name)
    ids = {finding["functions"][0]: finding["id"] for finding in report["findings"]}
    assert set(ids) == {"bump", "clear_left", "clear_right"}
    return archive, ids


def test_with_an_empty_cache_a_race_shows_and_is_gone_after_the_fix(
    artifact, toolkit, cold_toolkit, tmp_path
):
    archive, ids = artifact
    remote = f"--remote-cache={tmp_path / 'remote'}"  # holds CPython alone, which takes minutes
    toolkit("build-tsan", "cpython", remote, "--push", expect=0)
    zoo = checkout(tmp_path / "another name")
    words = ("repro", archive, ids["bump"][:6], remote, "--out=runs")

    before = cold_toolkit(*words, cwd=zoo, expect=1)
    assert "zoo: built" in before.stderr
    assert before.stdout.splitlines()[:2] == [
        "Same set-up as the original.",
        f"{ids['bump']}  data race in bump: reproduced in 1 of 1 runs",
    ]
    shown = json.loads((zoo / "runs/report.json").read_text())["findings"]
    assert [finding["id"] for finding in shown] == [ids["bump"]], "known_noise stays suppressed"

    (zoo / "zoo.c").write_text((zoo / "zoo.c").read_text().replace(RACY, FIXED))
    after = cold_toolkit(*words, "--repeat=2", cwd=zoo, expect=0)
    assert "did not reproduce in 2 runs" in after.stdout
    assert "the source of zoo: changed" in after.stdout


def test_a_debugger_stops_on_the_finding_and_not_on_another(artifact, toolkit, tmp_path):
    """Its test has raced in `known_noise` before, which nothing suppresses here."""
    archive, ids = artifact
    zoo, words = checkout(tmp_path / "zoo"), ("repro", archive, ids["bump"], "--debug", "--yes")
    session = toolkit(*words, cwd=zoo, input="echo asked\\n\nbt 1\npy-bt\n", expect=1).stdout
    greeting, _, answers = session.partition("asked")
    assert "counter++" in greeting
    assert re.search(r"#0 .*bump .*\s+at zoo\.c:\d+", answers)
    assert re.search(r'File ".*\.py", line \d+ in ', answers)

    (zoo / "zoo.c").write_text((zoo / "zoo.c").read_text().replace(RACY, FIXED))
    assert "did not show" in toolkit(*words, "--repeat=1", cwd=zoo, expect=0).stderr


def test_it_repeats_and_replays_until_all_have_shown(artifact, toolkit, tmp_path):
    archive, ids = artifact
    (tmp_path / "luck").write_text("1.")  # it is lucky once
    env = {"LUCK": str(tmp_path / "luck")}
    result = toolkit("repro", archive, "--json", cwd=checkout(tmp_path / "zoo"), env=env, expect=1)
    found = {each.pop("id"): each for each in result.json["findings"]}
    assert found[ids["bump"]] == {"runs": 2, "shown": 2, "needs_replay": False}
    assert found[ids["clear_left"]]["needs_replay"]
    assert found[ids["clear_right"]] == {"runs": 2, "shown": 1, "needs_replay": False}
    assert result.json["differences"] == result.json["other_findings"] == []


def test_a_failed_test_is_reproduced_too(artifact, toolkit, tmp_path):
    test = "tests/test_cases.py::test_fails"
    result = toolkit("repro", artifact[0], test, cwd=checkout(tmp_path / "zoo"), expect=1)
    assert f"{test}  failed: reproduced in 1 of 1 runs" in result.stdout


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("under_the_original_settings", "renamed", "was not collected"),
        ("together(zoo.known_noise,", "together(zoo.absent,", "has no attribute 'absent'"),
    ],
    ids=["test-is-gone", "test-stops-short"],
)
def test_a_race_is_not_called_gone_if_its_test_could_not_run(
    artifact, toolkit, tmp_path, old, new, cause
):
    archive, ids = artifact
    zoo = checkout(tmp_path / "zoo")
    (zoo / "tests/test_cases.py").write_text(CASES.replace(old, new))
    result = toolkit("repro", archive, ids["bump"], "--repeat=1", cwd=zoo, expect=3)
    assert cause in result.stdout
    assert "could not be checked" in result.stdout
