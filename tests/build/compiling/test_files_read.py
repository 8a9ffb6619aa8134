"""Real programs run under the real watcher, and what they read decides the next key."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from ci_toolkit import shipped
from ci_toolkit.build import toolchain
from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.build.compiling.files_read import files_read
from ci_toolkit.build.compiling.libraries import LibraryBuild
from ci_toolkit.build.compiling.trace import Trace
from ci_toolkit.build.outcome import Outcome, write_outcome
from ci_toolkit.build.planning.file_states import UNWATCHED, current
from ci_toolkit.cache.store import Store, Wanted
from ci_toolkit.cache.trees import fresh_folder
from ci_toolkit.sources.resolving import ResolvedSource
from tests.build.plans import resolvers_for, step
from tests.repositories import write_files

pytestmark = pytest.mark.e2e

STATIC = '#include <stdio.h>\nint main(int n, char **w) { return !fopen(w[1], "r"); }'
PYTHON = f"{sys.executable} -S -c"


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    clang = next(one.toolchain for one in toolchain.candidates() if one.toolchain)
    with Store(tmp_path_factory.mktemp("tools")) as store:
        yield BuildContext(resolvers_for(store, clang), ())


@pytest.fixture
def outside(tmp_path, monkeypatch):
    files = {"data": "1", "other": "2", "rules/a": "", "module.py": "", "bin/make-it": "#!/bin/sh"}
    folder = write_files(tmp_path / "out side", files)
    (folder / "bin/make-it").chmod(0o755)
    (folder / "link").symlink_to("data")
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("OUT", str(folder))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return folder


@pytest.fixture
def build(context, store):
    """Runs a script as the build of an entry, unless the store has a current one."""

    def run(script):
        def fill(folder):
            trace, began = Trace(fresh_folder(store.root / "trace")), time.time()
            command = [*trace.watched_by(context.watcher()), "sh", "-ec", script]
            subprocess.run(command, cwd=store.root, check=True)
            read = files_read(trace, store.root, context.resolvers.toolchain.cc, began)
            write_outcome(folder, Outcome(outside=read))

        return store.obtain(current(Wanted("demo", "recipe", {}), store), fill)[1]

    return run


def shell(script):
    subprocess.run(["sh", "-ec", f'cd "$OUT"; {script}'], check=True)


@pytest.mark.parametrize(
    ("script", "change"),
    [
        ('cat "$OUT/data"', "echo 3 >data"),
        ('cd "$OUT/rules"; cat ../data', "rm data; echo 3 >data"),
        ('cat "$OUT/link"', "ln -sf other link"),
        ('ln -sf "$OUT/data" own; cat own', "echo 3 >data"),
        ('(env -i /bin/cat "$OUT/data" &) | cat', "echo 3 >data"),
        ('ls "$OUT/rules"', "touch rules/b"),
        ('cat "$OUT"/*.py', "touch second.py"),
        ('find "$OUT" -name "*.py" -exec cat {} +', "mkdir new; touch new/second.py"),
        ('test -e "$OUT/switch" || true', "touch switch"),
        ('test -d "$OUT/folder" || true', "mkdir folder"),
        ('test -e "$OUT/data" || true', "rm data"),
        ('cat "$OUT/data"; test -e "$OUT/log" || :; echo >>"$OUT/log"', "echo 3 >data"),
        ("make-it", "echo >>bin/make-it"),
        (f'PYTHONPATH="$OUT" {PYTHON} "import module"', "echo a=1 >module.py"),
    ],
)
def test_whatever_a_build_read_is_in_its_key(build, outside, script, change):
    assert build(script) == "built"
    shell("touch data module.py bin/make-it; echo 4 >other; touch notes.txt")
    assert build(script) == "cached"
    shell(change)
    assert [build(script), build(script)] == ["built", "cached"]


def test_a_static_program_is_watched_and_undoing_a_change_finds_the_old_entry(
    build, context, outside
):
    compiler = [context.resolvers.toolchain.cc, "-static", "-xc", "-", "-o", outside / "static"]
    subprocess.run(compiler, input=STATIC, text=True, check=True)

    def build_with(text):
        (outside / "data").write_text(text)
        return build('"$OUT/static" "$OUT/data"')

    assert list(map(build_with, "aabab")) == ["built", "cached", "built", "cached", "cached"]


def test_another_user_has_the_same_generator_elsewhere(build, outside, tmp_path, monkeypatch):
    assert build("make-it") == "built"
    theirs = shutil.move(outside / "bin", tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{theirs}:{os.environ['PATH']}")
    assert build("make-it") == "cached"


def test_what_a_build_writes_or_only_the_machine_has_is_no_input(context, store, outside):
    script = f"""
        echo 1 >"$OUT/log"; cat "$OUT/log"; echo 1 >"$OUT/a"; mv "$OUT/a" "$OUT/b"; cat "$OUT/b"
        uname; git --version; make --version; pkg-config --version; {PYTHON} 'import ssl, json'
        echo 'int main() {{}}' | {context.resolvers.toolchain.cxx} -xc++ -; command -v gfortran || :
        {PYTHON} 'import os; os.listdir("{shipped.PACKAGE.parent}")'
    """
    trace = Trace(fresh_folder(store.root / "trace"))
    subprocess.run(
        [*trace.watched_by(context.watcher()), "sh", "-ec", script], cwd=store.root, check=True
    )
    read = files_read(trace, store.root, context.resolvers.toolchain.cc, time.time())
    assert {name for name, state in read.items() if state != "missing"} == set()


def test_a_file_that_changes_during_the_build_matches_nothing(context, store, outside):
    trace = Trace(write_files(store.root / "trace", {"touched": f"r{outside}/data\0"}))
    assert files_read(trace, store.root, outside, began=0) == {f"{outside}/data": ""}


def test_the_compilers_lists_count_however_they_spell_a_name(store, tmp_path):
    names = ("plain.h", "a space.h", "cost$.h", "lib.a")
    outside = write_files(tmp_path / "outside", dict.fromkeys(names, "text"))
    lists = {
        "calls.1": f"0\tlibrary\t{store.root}\ta.so\ta.o\t{outside}/lib.a\n",
        "headers": f"{outside}/plain.h",
        "rules.1": f"a.o: {outside}/a\\ space.h \\\n {outside}/cost$$.h relative.h\n",
    }
    trace = Trace(write_files(store.root / "trace", lists))
    found = files_read(trace, store.root, store.root, time.time() + 1)
    assert set(found) == {str(outside / name) for name in names}


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -TERM $$", -15)])
def test_the_command_ends_as_it_would_alone(context, tmp_path, script, status):
    command = [*Trace(tmp_path).watched_by(context.watcher()), "sh", "-c", script]
    assert subprocess.run(command).returncode == status


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_folder_whose_build_cannot_be_watched_is_not_trusted(context, tmp_path, is_watched):
    # A process can have only one tracer.
    outer = () if is_watched else Trace(fresh_folder(tmp_path / "o")).watched_by(context.watcher())
    inner = Trace(fresh_folder(tmp_path / "trace")).watched_by(context.watcher())
    subprocess.run([*outer, *inner, "true"], check=True)
    release = step("demo", source=ResolvedSource("", {}, print))
    folder = replace(release, source=ResolvedSource("", {}, print, folder=tmp_path))
    assert (UNWATCHED in LibraryBuild(context, folder, {}, tmp_path)._files_read) != is_watched
    assert UNWATCHED not in LibraryBuild(context, release, {}, tmp_path)._files_read


def test_the_modules_that_pkg_config_did_not_find_are_known(context, tmp_path):
    write_files(tmp_path, {"known.pc": "Name: known\nDescription: x\nVersion: 1\n"})
    trace, script = Trace(tmp_path), "pkg-config --exists known; pkg-config --exists 'frob-2 > 1'"
    command = [*trace.watched_by(context.watcher()), "sh", "-c", script]
    subprocess.run(command, env={**os.environ, "PKG_CONFIG_PATH": str(tmp_path)})
    assert trace.unanswered_modules() == ["frob-2"]
