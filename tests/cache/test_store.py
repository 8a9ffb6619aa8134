import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from ci_toolkit.cache import upkeep
from ci_toolkit.cache.store import Store, Wanted
from ci_toolkit.cli.main import cli


def wanted(name="demo", **inputs):
    return Wanted(name, "recipe", inputs)


def fill(folder):
    (folder / "file").write_text("x" * 10_000)


def add(root, name, days_ago=0):
    with Store(root) as store:
        entry, _ = store.obtain(wanted(name), fill)
    then = time.time() - days_ago * 86400
    for path in (store.lock_file(f"use-{entry.key}"), entry.path / "entry.json"):
        os.utime(path, (then, then))
    return entry


def status(root):
    with Store(root) as store:
        return store.obtain(wanted(), fill)[1]


def test_an_entry_is_made_once(tmp_path):
    assert [status(tmp_path), status(tmp_path)] == ["built", "cached"]


def test_an_entry_of_links_has_the_digest_of_each_file_that_it_holds(tmp_path):
    with Store(tmp_path) as store:
        store.obtain(wanted("other"), lambda folder: (folder / "file").write_text("y" * 10_000))
        layer, _ = store.obtain(wanted("layer"), fill)
        union, _ = store.obtain(wanted(), lambda at: os.link(layer.path / "file", at / "file"))
        assert union.damage(thorough=True) is None
        (union.path / "file").write_text("y" * 10_000)
        assert union.damage(thorough=True) == "file has other content"


@pytest.mark.parametrize("fault", [OSError, KeyboardInterrupt])
def test_a_build_that_ends_early_leaves_nothing(tmp_path, fault):
    def interrupted(folder):
        fill(folder)
        raise fault

    with Store(tmp_path) as store, pytest.raises(fault):
        store.obtain(wanted(), interrupted)
    assert [*store.entries.iterdir(), *store.partial.iterdir()] == []


def test_of_several_builders_one_builds(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(status, [tmp_path] * 4)) == ["built", *["cached"] * 3]


@pytest.mark.parametrize("name", ["file", "manifest.json", "entry.json"])
@pytest.mark.parametrize("harm", [lambda path: path.write_text("cut"), os.unlink])
def test_a_damaged_entry_is_made_again(tmp_path, name, harm):
    harm(add(tmp_path, "demo").path / name)
    assert [status(tmp_path), status(tmp_path)] == ["built", "cached"]


def environment_statuses(root):
    with Store(root) as store:
        layer, first = store.obtain(wanted("layer"), fill)
        union = Wanted("union", "environment", {})
        entry, second = store.obtain(union, lambda at: os.link(layer.path / "file", at / "file"))
        return entry.path / "file", [first, second]


@pytest.mark.parametrize("is_from_an_earlier_release", [False, True])
@pytest.mark.parametrize(("letter", "expected"), [("y", "built"), ("x", "cached")])
def test_a_file_that_is_changed_in_place_through_an_environment_is_noticed(
    tmp_path, letter, expected, is_from_an_earlier_release
):
    file, _ = environment_statuses(tmp_path)
    assert environment_statuses(tmp_path)[1] == ["cached"] * 2
    before = file.stat()
    file.write_text(letter * 10_000)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    for record in tmp_path.glob("locks/checked-*") if is_from_an_earlier_release else ():
        record.unlink()
    assert environment_statuses(tmp_path)[1] == [expected] * 2
    assert file.read_text() == "x" * 10_000


def test_a_file_that_nothing_touched_is_not_read_again(tmp_path, monkeypatch):
    entry = add(tmp_path, "demo")
    record = Store(tmp_path).lock_file(f"checked-{entry.key}")
    while (
        not record.exists() or int(record.read_text()) <= (entry.path / "file").stat().st_ctime_ns
    ):
        status(tmp_path)  # until the files' clock has ticked
    monkeypatch.delattr("ci_toolkit.cache.entry.file_digest")
    assert status(tmp_path) == "cached"


def test_a_miss_is_explained_by_the_nearest_entry(tmp_path):
    with Store(tmp_path) as store:
        assert store.why_missing(wanted()) == ["not built before"]
        store.obtain(wanted(compiler="18", flag="a"), fill)
        store.obtain(wanted(compiler="17", flag="b"), fill)
        store.obtain(wanted("demo-two", compiler="19", flag="a"), fill)
        assert store.why_missing(wanted(compiler="19", flag="a")) == ["compiler 18 → 19"]


def cache_command(root, *args, expect=0):
    """In this process, since starting one takes most of a second."""
    done = CliRunner().invoke(cli, ["cache", *args, f"--cache-dir={root}"], standalone_mode=False)
    assert (done.exception, done.return_value or 0) == (None, expect), done.output
    return done.stdout


def test_verify_finds_a_changed_byte(tmp_path):
    add(tmp_path, "good")
    (add(tmp_path, "bad").path / "file").write_text("y" * 10_000)
    assert "file has other content" in cache_command(tmp_path, "verify", expect=1)
    cache_command(tmp_path, "verify", "--remove")
    listed = json.loads(cache_command(tmp_path, "list", "--json"))
    assert [entry["name"] for entry in listed["entries"]] == ["good"]


def prune(root, max_size=None, max_age=None, dry_run=False):
    upkeep.prune(Store(root), max_size=max_size, max_age=max_age, dry_run=dry_run)
    return sorted(entry.record.name for entry in Store(root).all_entries())


def test_pruning_takes_the_least_recently_used(tmp_path):
    for name, days in (("new", 0), ("middle", 5), ("old", 50)):
        add(tmp_path, name, days)
    assert prune(tmp_path, max_size=0, dry_run=True) == ["middle", "new", "old"]
    assert prune(tmp_path, max_age=30 * 86400) == ["middle", "new"]
    assert prune(tmp_path, max_size=15_000) == ["new"]


def test_pruning_spares_what_is_in_use(tmp_path):
    root = tmp_path
    add(root, "idle")
    with Store(root) as store, store.workspace("demo") as work:
        entry, _ = store.obtain(wanted("used"), fill)
        fill(work)
        pruned = json.loads(cache_command(root, "prune", "--max-size", "0", "--json"))
        assert [item["name"] for item in pruned["removed"]] == ["idle"]
        assert entry.damage() is None
        assert (work / "file").exists()
    assert prune(root, max_size=0) == []
    assert not work.exists()
