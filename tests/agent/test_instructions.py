import subprocess
from pathlib import Path

import pytest

from ci_toolkit import shipped

SCRIPT = [
    Path(__file__).with_name("operands.py"),
    shipped.PACKAGE / "agent/explore/instructions.py",
]
STEPS = ["iter(one)", "next(one)", "two + one", "one[two] = None", "next(one)"]
CALLS = ["([one, two, one], ('key',))", "([one, two], ())", "two in one"]


def check(output):
    lines = output.splitlines()
    assert lines[:5] == STEPS and lines[-3:] == CALLS
    assert "two.send(None)" in lines


@pytest.mark.e2e
def test_operands_are_read_from_a_frame(toolkit):
    check(toolkit("run", "cpython", "--", "python", *SCRIPT, expect=0).stdout)


@pytest.mark.e2e
def test_and_from_one_of_the_newest_series(store, forge):
    """Its build with the GIL, since no free-threaded one can be had everywhere."""
    folder = store.root / "python"
    packages = forge.resolve("Python", ["python 3.15.*"])
    forge.install("Python", packages, folder, str(folder), step="python")
    check(subprocess.check_output([folder / "bin/python3", *SCRIPT], text=True))
