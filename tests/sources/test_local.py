import os
import shutil
import subprocess
import time

import pytest

from ci_toolkit.errors import SourceError
from ci_toolkit.sources import local
from tests.repositories import commit, git, write_files

PROJECT = {
    ".gitignore": "*.log\r\n/out/\r\n",
    "src/a.c": "a",
    "src/.gitignore": "!keep.log\n",
    "src/keep.log": "kept",
    "build/build.py": "a script that belongs to the project",
}
CLUTTER = {
    "debug.log": "",
    "out/a.o": "",
    "src/__pycache__/a.pyc": "",
    "src/a.cpython-313-x86_64-linux-gnu.so": "",
    "build/lib.linux/a.py": "",
    "any-name/pyvenv.cfg": "",
    "any-name/lib/a.py": "",
    "shard/run.json": "",
    "shard/events.jsonl": "",
    "shard/logs/1": "",
    "cache/CACHEDIR.TAG": "",
}


@pytest.mark.parametrize("in_git", [False, True])
def test_only_the_projects_own_files_count(tmp_path, in_git):
    write_files(tmp_path, PROJECT)
    if in_git:
        commit(tmp_path)
    write_files(tmp_path, {**CLUTTER, "src/uncommitted.c": "new"})
    assert local.list_files(tmp_path) == sorted([*PROJECT, "src/uncommitted.c"])


def test_a_tracked_file_counts_though_ignored_and_a_deleted_one_does_not(tmp_path):
    write_files(tmp_path, {"needed.log": "x", "gone.c": "x"})
    commit(tmp_path)
    write_files(tmp_path, {".gitignore": "*.log"})
    (tmp_path / "gone.c").unlink()
    assert local.list_files(tmp_path) == [".gitignore", "needed.log"]


def test_an_sdist_keeps_what_its_gitignore_names(tmp_path):
    commit(tmp_path, {".gitignore": "downloads/"})
    files = {"PKG-INFO": "", ".gitignore": "*.c", "generated.c": ""}
    assert local.list_files(write_files(tmp_path / "downloads/a-1", files)) == sorted(files)


def test_submodules_are_included(tmp_path):
    commit(write_files(tmp_path / "library", {"lib.c": "x"}))
    project = tmp_path / "project"
    commit(write_files(project, {"a.c": "x"}))
    git(project, "submodule", "add", "../library", "vendor")
    assert local.list_files(project) == [".gitmodules", "a.c", "vendor/lib.c"]


def fingerprints(root):
    return local.fingerprints(root, local.list_files(root))


def test_fingerprints_follow_content_and_not_place_or_time(tmp_path):
    first = write_files(tmp_path / "first", PROJECT)
    moved = shutil.copytree(first, tmp_path / "élan vital")
    os.utime(moved / "src/a.c", (1, 1))
    assert fingerprints(moved) == fingerprints(first)
    (moved / "src/a.c").write_text("b")
    os.utime(moved / "src/a.c", (1, 1))
    assert fingerprints(moved) != fingerprints(first)


def test_what_a_link_outside_leads_to_is_hashed_and_copied(tmp_path):
    write_files(tmp_path, {"shared/lib.c": "one", "project/a.c": "a"})
    project = tmp_path / "project"
    for name, target in (("vendor", "../shared"), ("alias.c", "a.c"), ("loop", "..")):
        (project / name).symlink_to(target)
    before = fingerprints(project)
    local.copy_files(project, before, tmp_path / "deep/copy")
    assert sorted(before) == ["a.c", "alias.c", "vendor/lib.c"]
    assert (tmp_path / "deep/copy/vendor/lib.c").read_text() == "one"
    (tmp_path / "shared/lib.c").write_text("two")
    assert fingerprints(project) != before


def test_an_edit_between_hashing_and_copying_is_caught(tmp_path):
    project = write_files(tmp_path / "project", {"a.c": "one"})
    hashed = fingerprints(project)
    (project / "a.c").write_text("two")
    with pytest.raises(SourceError, match=r"a\.c changed while"):
        local.copy_files(project, hashed, tmp_path / "copy")


def test_a_downloaded_report_is_no_source(tmp_path):
    own = {"a.c": "", "data.json": '{"schema": 1}'}
    report = '{"schema": 1, "verdict": "failed"}'
    write_files(tmp_path, own | {"report.json": report, "known.json": report, "junit.xml": ""})
    assert local.list_files(tmp_path) == list(own)


@pytest.mark.parametrize("redirection", ["> 'out [1].txt'", "| tee 'out [1].txt'"])
def test_a_file_that_output_is_going_to_is_no_source(tmp_path, redirection):
    write_files(tmp_path, {"a.c": "", "nohup.out": ""})
    script = f"{{ echo started; cat; }} {redirection}"
    with subprocess.Popen(["sh", "-c", script], cwd=tmp_path, stdin=subprocess.PIPE):
        while not any(file.read_text() for file in tmp_path.glob("out*")):
            time.sleep(0.01)
        assert local.list_files(tmp_path) == ["a.c"]
