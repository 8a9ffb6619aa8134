"""Runs `ci-toolkit test` on the zoo, or on its extension with other tests, and reads the result."""

import json
import shutil
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from tests.conftest import PROJECTS, Toolkit

PATIENCE_SECONDS = 600


@dataclass
class Run:
    code: int
    output: str
    folder: Path
    scratch: Path

    @cached_property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    @cached_property
    def tests(self):
        """By the last part of their ids."""
        return {test["id"].rpartition("::")[2]: test for test in self.report["tests"]}

    @property
    def outcomes(self):
        return {name: test["outcome"] for name, test in self.tests.items()}

    @property
    def hits(self):
        return {one["rule"]: one["hits"] for one in self.report["suppressions"]}

    @property
    def notes(self):
        return " ".join(self.report["notes"])

    @property
    def problems(self):
        return " ".join(self.report["problems"])

    def finding(self, function):
        (found,) = [one for one in self.report["findings"] if function in one["functions"]]
        return found

    def functions(self, test):
        """Those of all the test's findings."""
        findings = [f for f in self.report["findings"] if f["id"] in self.tests[test]["findings"]]
        return {function for finding in findings for function in finding["functions"]}

    def events(self, kind):
        lines = (self.folder / "events.jsonl").read_text().splitlines()
        return [event for event in map(json.loads, lines) if event["event"] == kind]


def with_still_clock(toolkit, folder):
    """Gives the toolkit a clock that only the tests move. Returns the variable that it needs."""
    (folder / "clock").touch()
    toolkit.command = (sys.executable, "-P", str(Path(__file__).with_name("still_clock.py")))
    return {"CLOCK": str(folder / "clock")}


class Zoo:
    """A copy of the zoo. With `case` or `files`, those replace its tests."""

    def __init__(self, cache, folder, case=None, files=None):
        self.project, self.scratch = folder / "zoo", folder / "scratch"
        self.toolkit = Toolkit(cache, self.project)
        self.scratch.mkdir()
        self._clock = {}
        replaced = shutil.ignore_patterns("test_*.py") if case or files is not None else None
        shutil.copytree(PROJECTS / "zoo", self.project, ignore=replaced)
        if case:
            shutil.copytree(PROJECTS / "zoo-cases" / case, self.project, dirs_exist_ok=True)
        for name, text in (files or {}).items():
            (self.project / name).parent.mkdir(exist_ok=True)
            (self.project / name).write_text(text)

    def stop_clock(self):
        self._clock = with_still_clock(self.toolkit, self.scratch)
        return self

    def _arguments(self, out, args):
        ours = ("--suppressions", "suppressions.txt", "--env", f"SCRATCH={self.scratch}")
        return ("test", "--out", self.project.parent / out, *ours, *args)

    def _run(self, code, output, out):
        return Run(code, output, self.project.parent / out, self.scratch)

    def test(self, *args, out="out", env=None):
        done = self.toolkit(*self._arguments(out, args), env=self._clock | (env or {}))
        return self._run(done.code, done.output, out)

    def start(self, *args):
        return self.toolkit.start(*self._arguments("out", args))

    def finish(self, started):
        output = "".join(started.communicate(timeout=PATIENCE_SECONDS))
        return self._run(started.returncode, output, "out")

    def report(self, *folders, out="merged"):
        done = self.toolkit("report", *folders, "--out", self.project.parent / out)
        return self._run(done.code, done.output, out)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
