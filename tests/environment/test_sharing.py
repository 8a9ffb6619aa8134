"""A build serves other machines and other tools."""

import hashlib
import json
import shutil
import subprocess
import tarfile

import pytest

from tests.conftest import PROJECTS, Toolkit
from tests.servers import TOKEN, nginx

pytestmark = pytest.mark.e2e

WITH_TOKEN = {"CI_TOOLKIT_CACHE_TOKEN": TOKEN}
PATHS = """
import os, sys, sysconfig
paths = [sysconfig.get_path("include"), *sysconfig.get_config_vars("INCLUDEPY", "BINDIR")]
for path in (sys.prefix, *paths):
    assert path.startswith(os.environ["CI_TOOLKIT_PREFIX"]) and os.path.isdir(path), path
assert "CI_TOOLKIT_CACHE_TOKEN" not in os.environ
"""


def test_the_zoo_gives_its_answers_on_a_pulled_environment(seeded_toolkit, copy_project, tmp_path):
    zoo, first = copy_project("zoo"), seeded_toolkit
    second = Toolkit(tmp_path / "another cáche", zoo)
    with nginx(tmp_path / "server") as address:
        remote = f"--remote-cache={address}"
        pushed = first("build-tsan", zoo, remote, "--push", env=WITH_TOKEN, expect=0)
        shutil.rmtree(first.cache)
        pulled = second("build-tsan", remote, "--json", env=WITH_TOKEN, expect=0)
    assert pulled.statuses == {"cpython": "downloaded", "zoo": "downloaded"}

    suite = ("--suppressions=suppressions.txt", "--", "tests/test_clean.py", "tests/test_races.py")
    tested = second("test", "--out=out", *suite, env=WITH_TOKEN, expect=1)
    report = json.loads((zoo / "out/report.json").read_text())
    outcomes = sorted(test["outcome"] for test in report["tests"])
    assert outcomes == ["failed"] * 8 + ["passed"] * 3 + ["skipped"]
    assert len(report["findings"]) == 6
    racy_line = next(line for line in (zoo / "zoo.c").read_text().splitlines() if "(bump)" in line)
    assert json.dumps(racy_line)[1:-1] in json.dumps(report)

    second("run", "--", "python", "-c", PATHS, env=WITH_TOKEN, expect=0)
    assert "pytest" in second("run", "--", "pytest", "--version", expect=0).output
    written = [*(zoo / "out").rglob("*"), *second.cache.glob("logs/*")]
    assert not any(TOKEN.encode() in path.read_bytes() for path in written if path.is_file())
    assert TOKEN not in pushed.output + pulled.output + tested.output


def test_a_first_run_on_a_pulled_environment_compiles_no_plugin(
    seeded_toolkit, copy_project, tmp_path
):
    tiny, remote = copy_project("tiny"), f"--remote-cache={tmp_path / 'remote'}"
    seeded_toolkit("build-tsan", tiny, remote, "--push", expect=0)
    (tiny / "test_plugin.py").write_text(
        "import os, tiny, pytest_run_parallel.plugin as plugin\n"
        "def test_it_is_as_pytest_makes_it():\n"
        "    assert '@pytest_ar' in vars(plugin)\n"
        "    assert os.path.samefile(plugin.pytest_addoption.__code__.co_filename, plugin.__file__)"
    )
    second = Toolkit(tmp_path / "second", tiny)
    second("test", remote, "--", "test_plugin.py", expect=0)
    compiled = [path.read_bytes() for path in second.cache.glob("work/scratch/bytecode/*")]
    assert any(b"test_plugin.py" in code for code in compiled)
    assert not any(b"pytest_run_parallel/" in code for code in compiled)
    assert not list(second.cache.glob("logs/own-code-*"))


@pytest.fixture(scope="module")
def exported(shared_cache, tmp_path_factory):
    """The folder that `export` wrote, with its interpreter unpacked into python/."""
    folder = tmp_path_factory.mktemp("exported")
    Toolkit(shared_cache, folder)("export", PROJECTS / "tiny", "--out=.", expect=0)
    with tarfile.open(folder / "python-tsan.tar.gz") as tarball:
        tarball.extractall(folder, filter="tar")
    return folder


def test_the_tarball_is_what_bazel_takes(exported):
    digest = hashlib.sha256((exported / "python-tsan.tar.gz").read_bytes()).hexdigest()
    assert (exported / "python-tsan.tar.gz.sha256").read_text().split()[0] == digest
    (library,) = exported.glob("python/lib/python3.*t")
    assert (exported / "python/include" / library.name.removesuffix("t") / "Python.h").is_file()
    assert (exported / "python/bin/python3").is_file()


def test_pip_installs_from_the_exported_index(exported):
    python, index = exported / "python/bin/python3", (exported / "simple").as_uri()
    subprocess.run([python, "-m", "pip", "--isolated", "install", "-i", index, "tiny"], check=True)
    asked = [python, "-c", "import tiny; print(tiny.answer(), tiny.__file__)"]
    answer, file = subprocess.check_output(asked, text=True).split()
    assert answer == "41"
    assert b"__tsan_func_entry" in (exported / file).read_bytes()


def test_an_interpreter_of_the_users_own_is_used(toolkit, exported, tmp_path):
    python = f"--python={exported / 'python/bin/python3'}"
    built = toolkit("build-tsan", "cpython", python, "--json", expect=0)
    assert built.statuses == {"cpython": "prebuilt"}
    (tmp_path / "test_gil.py").write_text(
        "import sys\ndef test(): assert not sys._is_gil_enabled()"
    )
    assert "Races may be missed" in toolkit("test", python, expect=0).output


def test_an_ordinary_interpreter_is_refused(toolkit):
    refused = toolkit("build-tsan", f"--python={toolkit.command[0]}", expect=2)
    assert "not free-threaded" in refused.stderr or "ThreadSanitizer" in refused.stderr


def test_run_passes_on_the_status_and_shell_the_input(toolkit):
    toolkit("run", "--", "python", "-c", "raise SystemExit(7)", expect=7)
    asked = "python -c 'import sys; print(sys._is_gil_enabled())'\n"
    assert toolkit("shell", input=asked, env={"SHELL": "/bin/sh"}, expect=0).stdout == "False\n"


def test_gdb_finds_the_source(toolkit):
    steps = ("set breakpoint pending on", "break answer", "run", "kill")
    gdb = ["gdb", "--batch", *(word for step in steps for word in ("-ex", step)), "--args"]
    debugged = toolkit(
        "run", PROJECTS / "tiny", "--", *gdb, "python", "-c", "import tiny; tiny.answer()"
    )
    assert "return 41;" in debugged.stdout, debugged.output


def test_export_takes_a_suite(toolkit):
    toolkit("export", "cpython", "--out=exported", "--dry-run", "--suite=default", expect=0)
    refused = toolkit("export", "cpython", "--out=exported", "--suite=defualt", expect=2)
    assert "Did you mean 'default'?" in refused.stderr
