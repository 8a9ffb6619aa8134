"""The recipes, locks and caches of both releases still serve. Never change the stored files."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from ci_toolkit.build.outcome import read_outcome
from ci_toolkit.cache import upkeep
from ci_toolkit.cache.remote import Remote
from ci_toolkit.cache.store import Store, Wanted
from ci_toolkit.recipe.loading import load_recipe

STORED = Path(__file__).parents[1] / "data"
DEMO = Wanted("demo", "recipe", {"version": "1"})


@pytest.fixture(params=["builds-b5a6b89", "builds-e24dbd4"])
def release(request, tmp_path):
    return Path(shutil.copytree(STORED / request.param, tmp_path / "release"))


def leaves(data):
    if isinstance(data, dict):
        return {leaf for value in data.values() for leaf in leaves(value)}
    if isinstance(data, list | tuple):
        return {leaf for value in data for leaf in leaves(value)}
    return {str(data).strip().lower().removesuffix(".0")}


def test_no_value_of_a_recipe_is_lost(release):
    files = sorted(release.glob("recipes/*.yaml"))
    assert len(files) >= 3
    for file in files:
        written = yaml.load(file.read_text(), yaml.BaseLoader)
        assert leaves(written) - {""} <= leaves(load_recipe(file).model_dump()), file


def test_an_entry_is_found_whole_until_it_is_changed(release):
    with Store(release / "cache") as store:
        entry = store.find(DEMO)
        assert upkeep.verify(store, remove_damaged=False) == (1, [])
    assert (entry.tree / "demo.py").read_text() == "ANSWER = 42\n"
    has_outcome = (entry.path / "outcome.json").exists()
    assert read_outcome(entry).notes == ("A note.",) * has_outcome
    (entry.tree / "demo.py").write_text("ANSWER = 43\n")
    with Store(release / "cache") as store:
        assert store.find(DEMO) is None


def test_a_remote_cache_is_read(release, store):
    store.remote = Remote(
        str(release / "remote"), push=False, scratch=store.partial, progress=store.progress
    )
    entry, status = store.obtain(DEMO, pytest.fail)
    assert (status, entry.damage(thorough=True)) == ("downloaded", None)


@pytest.mark.e2e
def test_a_lock_answers_every_question_without_an_index(
    release, cold_toolkit, copy_project, default_python
):
    lock, offline = release / "lock.json", {"UV_OFFLINE": "1"}
    stored, command = (
        json.loads(lock.read_text()),
        ("build-tsan", copy_project("tiny"), "--dry-run"),
    )
    assert "Resolving" not in cold_toolkit(*command, "--lock", lock, env=offline, expect=0).stderr
    assert json.loads(lock.read_text()) == stored
    assert "Cannot resolve" in cold_toolkit(*command, env=offline, expect=3).stderr
