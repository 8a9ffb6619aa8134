"""Faults that are no data race: wrong results, exceptions, crashes and deadlocks."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.e2e

EXPLORE = ("--explore", "--explore-time", "20m")
PURE = {
    "depot.label": ("unexpected exception", "any-caller", "for known in _labels:"),
    "depot.Tariff.price": ("wrong result", "any-caller", "self._cache.update(self._prices)"),
    "depot.Stock.deliver": ("wrong result", "shared-object", "with self._lock:"),
    "depot.Dock.swap": ("deadlock", "shared-object", "with outer._lock, inner._lock:"),
}


def by_call(run):
    return {one["calls"][0]: one for one in run.report["findings"]}


def corrected(project):
    text = (project.path / "depot/guard.py").read_text()
    return project.write({"depot/guard.py": text.replace("CORRECTED = False", "CORRECTED = True")})


@pytest.fixture(scope="module")
def project(copy_of):
    return copy_of("pure")


@pytest.fixture(scope="module")
def run(project):
    return project.test(*EXPLORE)


@pytest.mark.parametrize("call", PURE)
def test_the_fault_is_found_at_its_line(project, run, call):
    found = by_call(run)[call]
    (bug,) = [one for one in run.report["bugs"] if one["id"] == found["bug"]]
    first, second = found["schedule"][0], found["schedule"][-1]
    line = (project.path / first["file"]).read_text().splitlines()[first["line"] - 1]
    assert (found["kind"], bug["exposure"], line.strip()) == PURE[call]
    assert (first["thread"], second["thread"]) == (1, 2)


def test_what_differs_anyway_or_was_never_promised_is_no_finding(run):
    assert (run.code, by_call(run).keys()) == (1, PURE.keys())
    assert run.report["explored"]["unsafe_to_share"] == ["depot.Notepad"]


def test_the_twin_is_clean_until_it_promises_more(copy_of):
    project = corrected(copy_of("pure"))
    assert project.test(*EXPLORE).code == 0
    project.write({"ci-toolkit.yaml": "explore: {shared: [depot.Note*]}"})
    assert by_call(project.test(*EXPLORE)).keys() == {"depot.Notepad.write"}


def test_accepted_exposures_and_a_baseline_fail_nothing(copy_of, run):
    project = copy_of("pure").write({"ci-toolkit.yaml": "explore: {accept: [shared-object]}"})
    statuses = [one["status"] for one in project.test(*EXPLORE).report["bugs"]]
    assert statuses == ["new", "new", "accepted", "accepted"]
    assert copy_of("pure").test(*EXPLORE, "--baseline", run.folder, "--shards", 2).code == 0


def test_reproducers_fail_on_another_python_until_the_fix(copy_of, project, run):
    def outcome(source, file):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", file]
        variables = {**os.environ, "PYTHONPATH": str(source.path), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(command, cwd=run.folder, env=variables, check=False).returncode

    files, twin = [one["reproducer"] for one in by_call(run).values()], corrected(copy_of("pure"))
    assert [(outcome(project, one), outcome(twin, one)) for one in files] == [(1, 0)] * len(PURE)
    subprocess.run([sys.executable, "-m", "ruff", "check", *files], cwd=run.folder, check=True)


def test_repro_and_sarif_serve_them_too(project, run):
    found = by_call(run)["depot.label"]
    assert "in 1 of 1" in project.toolkit("repro", run.folder, found["id"], expect=1).output
    results = json.loads((run.folder / "report.sarif").read_text())["runs"][0]["results"]
    assert "dictionary changed size" in str(results)


SERIALS = """
seen = {}
def _next(name):
    for known in seen:
        len(known)
    seen[name * len(seen) + name] = None
"""


@pytest.mark.parametrize(
    ("offered", "call", "exposure"),
    [("['issue']", "depot.api.issue", "any-caller"), ("[]", "depot._serials._next", "private")],
)
def test_a_function_is_as_public_as_a_name_that_leads_to_it(copy_of, offered, call, exposure):
    files = {
        "depot/_serials.py": SERIALS,
        "depot/api.py": f"from depot._serials import _next as issue\n__all__ = {offered}",
        "tests/test_depot.py": "from depot.api import issue\ndef test_it(): issue('a'), issue('b')",
    }
    run = copy_of("pure").write(files).test(*EXPLORE)
    assert (list(by_call(run)), run.report["bugs"][0]["exposure"]) == ([call], exposure)


def test_native_code_is_stopped_at_its_locks(copy_of):
    found = by_call(copy_of("locks").test(*EXPLORE))
    deadlock = found.pop("locks.enter", None) or found.pop("locks.leave")
    assert (deadlock["kind"], len(set(deadlock["calls"]))) == ("deadlock", 2)
    assert {call: (one["kind"], one["schedule"][0]["function"]) for call, one in found.items()} == {
        "locks.Hall.add_seat": ("wrong result", "add_seat"),
        "locks.Hall.redeem": ("SEGV", "redeem"),
    }


def test_the_native_twin_is_clean(copy_of):
    run = copy_of("locks").corrected("locks.c").test(*EXPLORE)
    assert (run.code, run.report["explored"]["schedules"] > 0) == (0, True), run.output
