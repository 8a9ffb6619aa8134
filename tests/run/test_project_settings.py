"""A project's settings for pytest and its plugins keep working."""

import re

import pytest

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module", params=["pytest-cov", "pytest-cov==6.1.0"])
def run(zoo, request):
    run = zoo("settings").test("--jobs", 2, "--with", request.param)
    assert run.code == 1, run.output
    return run


def test_only_the_warning_and_the_race_fail(run):
    failed = {name for name, outcome in run.outcomes.items() if outcome != "passed"}
    assert failed == {"test_warns", "test_retires_its_worker"}
    assert len(run.tests) == 9
    assert "UserWarning" in run.tests["test_warns"]["message"]


def test_the_plugins_do_not_prevent_forks(run):
    assert "fresh processes" not in run.notes


def test_an_xdist_group_stays_in_one_worker(run):
    assert len(list(run.scratch.glob("group-*"))) == 1


def test_coverage_comes_from_every_worker(run):
    table = (run.folder / "logs/coverage.txt").read_text()
    assert re.search(r"tests/test_settings.py .* 100%", table), table
