"""Real compilers run under the real watcher, and only a plain way to a library is taken again."""

import base64
import hashlib
import os
import shutil
import subprocess
import zipfile

import pytest

from ci_toolkit.build.compiling import recompiling
from ci_toolkit.build.compiling.shims import write_program
from ci_toolkit.build.compiling.trace import Trace
from ci_toolkit.shipped import NATIVE

COMPILE = "cc -fPIC -c a.c -o a.o; cc -fPIC -c b.c -o b.o"
LINK = "cc -shared a.o b.o -o x.so"


@pytest.fixture(scope="module")
def watcher(tmp_path_factory):
    program = tmp_path_factory.mktemp("watcher") / "watch_files"
    subprocess.run(["cc", NATIVE / "tools/watch_files.c", "-o", program], check=True)
    return program


@pytest.fixture
def commands_after(watcher, tmp_path):
    def run(script, *edited):
        files = {"a.c": '#include "a.h"', "a.h": "int a;", "b.c": "int b;"}
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        write_program(tmp_path / "bin/cc", f'exec {shutil.which("cc")} "$@"')
        trace = Trace(tmp_path / "trace")
        variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "TOKEN": "a-secret"}
        variables |= trace.variables() | trace.numbering_runs(tmp_path / "bin")
        command = [*trace.watched_by(watcher), "sh", "-ec", script]
        subprocess.run(command, cwd=tmp_path, env=variables, check=True)
        return recompiling.commands_for(trace, [tmp_path / one for one in edited], tmp_path / "no")

    return run


@pytest.mark.parametrize(
    ("edited", "outputs"),
    [(["a.h"], "a.o x.so"), (["b.c"], "b.o x.so"), (["b.c", "a.c"], "a.o b.o x.so")],
)
def test_only_what_read_a_file_is_chosen(commands_after, edited, outputs):
    commands = commands_after(f"{COMPILE}; {LINK}; cp x.so installed.so", *edited)
    assert [os.path.basename(one.output) for one in commands] == outputs.split()


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(f"cat a.c; {COMPILE}; {LINK}", id="another program reads it"),
        pytest.param(f"echo >a.c; {COMPILE}; {LINK}", id="the build writes it"),
        pytest.param(f"{COMPILE}; ar rc a.a a.o; cc -shared a.a b.o -o x.so", id="an archive"),
        pytest.param(f"{COMPILE}; {LINK}; cc -c a.c -o probe.o", id="a probe"),
        pytest.param(f"{COMPILE}; {LINK}; cc -E a.c", id="preprocessed"),
        pytest.param(f"{COMPILE}; {LINK}; LD_PRELOAD=./x.so /bin/true", id="the build loads it"),
        pytest.param(f"{COMPILE}; {LINK}; echo >>x.so", id="changed afterwards"),
        pytest.param(f"{COMPILE}; {LINK}; cc -DOTHER -c b.c -o b.o", id="an input is replaced"),
        pytest.param(f"{COMPILE}; {LINK}; rm b.o", id="an input is removed"),
        pytest.param("cc -shared b.c -o x.so", id="no compiler reads it"),
    ],
)
def test_any_other_way_needs_the_back_end(commands_after, script):
    assert commands_after(script, "a.c") == []


def test_a_command_keeps_its_own_variables_and_no_value_of_ours_is_stored(commands_after, tmp_path):
    first, _ = commands_after(f"export OWN='a b'; {COMPILE}; {LINK}", "a.c")
    variables = first.variables({"TOKEN": "a-new-secret"})
    assert (variables["OWN"], variables["TOKEN"]) == ("a b", "a-new-secret")
    assert b"a-secret" not in (tmp_path / "trace/touched").read_bytes()


def test_a_wheel_gets_the_new_library_only_if_it_held_a_plain_copy(commands_after, tmp_path):
    commands, library = commands_after(f"{COMPILE}; {LINK}", "a.c"), tmp_path / "x.so"
    with zipfile.ZipFile(tmp_path / "old.whl", "w") as wheel:
        wheel.write(library, "pkg/x.so")
        wheel.writestr(
            "pkg-1.dist-info/RECORD", "pkg/x.so,sha256=old,1\npkg-1.dist-info/RECORD,,\n"
        )
    places = recompiling.places_in(tmp_path / "old.whl", commands)
    library.write_bytes(b"new")
    assert recompiling.places_in(tmp_path / "old.whl", commands) == {}

    recompiling.write_with(tmp_path / "old.whl", places, tmp_path / "new.whl")
    digest = base64.urlsafe_b64encode(hashlib.sha256(b"new").digest()).decode().rstrip("=")
    with zipfile.ZipFile(tmp_path / "new.whl") as wheel:
        assert wheel.read("pkg/x.so") == b"new"
        rows = wheel.read("pkg-1.dist-info/RECORD").decode().split()
    assert rows == [f"pkg/x.so,sha256={digest},3", "pkg-1.dist-info/RECORD,,"]
