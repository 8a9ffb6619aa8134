"""Fixtures for tests that run the real command."""

import compileall
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import platformdirs
import pytest

from ci_toolkit import shipped
from ci_toolkit.cache.store import Store
from ci_toolkit.cache.trees import link_tree
from ci_toolkit.sources.conda import CondaForge
from ci_toolkit.sources.lock import Pins
from ci_toolkit.spec.model import BUILDING

PROJECTS = Path(__file__).parent / "projects"
# Such as `--python 3.14`, to run the end-to-end tests on another interpreter.
PYTHON_OPTIONS = shlex.split(os.environ.get("TEST_PYTHON_OPTIONS", ""))

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_sessionstart():
    # Under PYTHONDONTWRITEBYTECODE, each of some hundred commands would compile the toolkit anew.
    compileall.compile_dir(shipped.PACKAGE, quiet=2)


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def statuses(self):
        """Of a build's steps, by name."""
        return {step["name"]: step["status"] for step in self.json["steps"]}


@dataclass
class Toolkit:
    """Runs the command line as a user does."""

    cache: Path
    cwd: Path

    command = (sys.executable, "-m", "ci_toolkit")

    def variables(self, env=None):
        # The tests' own CI must not look like the CI of the runs that they start.
        outer = ("GITHUB_", "PYTEST_XDIST_")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(outer)}
        return {**inherited, "CI_TOOLKIT_CACHE_DIR": str(self.cache), **(env or {})}

    def _words(self, args):
        words = list(map(str, args))
        for command in map(str.split, BUILDING):
            if words[: len(command)] == command and "--python" not in words:
                words[len(command) : len(command)] = PYTHON_OPTIONS
        return [*self.command, *words]

    def __call__(self, *args, cwd=None, env=None, input=None, expect=None):
        done = subprocess.run(
            self._words(args),
            cwd=cwd or self.cwd,
            env=self.variables(env),
            input=input or "",
            capture_output=True,
            text=True,
            timeout=3600,
        )
        result = Result(done.returncode, done.stdout, done.stderr)
        # A test's own traceback may be shown; one through the toolkit's entry point may not.
        assert "ci_toolkit/cli/main.py" not in result.stderr, result.output
        assert expect is None or result.code == expect, result.output
        return result

    def start(self, *args, cwd=None, env=None):
        return subprocess.Popen(
            self._words(args),
            cwd=cwd or self.cwd,
            env=self.variables(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )


@pytest.fixture(scope="session")
def shared_cache():
    """The toolkit's own cache with an instrumented CPython in it, kept between runs."""
    cache = Path(
        os.environ.get("CI_TOOLKIT_CACHE_DIR") or platformdirs.user_cache_path("ci-toolkit")
    )
    Toolkit(cache, PROJECTS)("build-tsan", "cpython", expect=0)
    return cache


@pytest.fixture
def toolkit(shared_cache, tmp_path):
    """For `e2e` tests."""
    return Toolkit(shared_cache, tmp_path)


@pytest.fixture
def seeded_toolkit(shared_cache, tmp_path):
    """With a cache of its own that holds CPython and the tools, but no project's build."""
    cache = tmp_path / "cache"
    shutil.copytree(shared_cache / "pins", cache / "pins")
    python = Toolkit(shared_cache, PROJECTS)("build-tsan", "cpython", "--dry-run", "--json")
    key = python.json["steps"][0]["key"]
    for entry in Store(shared_cache).all_entries():
        is_tool = entry.record.kind == "tool" and entry.record.name != "cpython"
        is_small = entry.record.kind == "packages" and entry.record.size < 30e6
        if entry.key == key or is_tool or is_small:
            link_tree(entry.path, cache / "entries" / entry.path.name)
    return Toolkit(cache, tmp_path)


@pytest.fixture
def cold_toolkit(tmp_path):
    """With an empty cache, for commands that build nothing and for tests of the cache itself."""
    return Toolkit(tmp_path / "cache", tmp_path)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "cache") as opened:
        yield opened


@pytest.fixture
def forge(store):
    return CondaForge(store, Pins(store, lock_file=None, refresh=False), 3)


@pytest.fixture
def copy_project(tmp_path):
    """Copies a folder of tests/projects to where a test may change it."""

    def copy(name, to=None):
        return Path(shutil.copytree(PROJECTS / name, to or tmp_path / Path(name).name))

    return copy


@pytest.fixture
def default_python(monkeypatch):
    """For a test that is about the default series, whichever one the others run on."""
    monkeypatch.setitem(globals(), "PYTHON_OPTIONS", [])
