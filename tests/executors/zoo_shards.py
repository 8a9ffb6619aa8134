"""The zoo's races in two shards, one of which can be caught in mid-run."""

import json
from dataclasses import dataclass
from pathlib import Path

from tests.executors.components import eventually

RACES = ("--suppressions", "suppressions.txt", "--", "tests/test_races.py")

_HOLD = """\
import os, pathlib, time

def test_waits_on_its_first_attempt():
    marker = pathlib.Path(os.environ["HOLD_MARKER"])
    if not marker.exists():
        marker.touch()
        time.sleep(900)
"""


def read_report(out):
    return json.loads(Path(out, "report.json").read_text())


def finding_ids(out):
    return sorted(finding["id"] for finding in read_report(out)["findings"])


@dataclass
class HeldRun:
    """A running `test --shards 2`, in which one shard is stuck and the other has finished."""

    process: object
    out: Path
    output: str = ""

    def finish(self):
        stdout, stderr = self.process.communicate(timeout=900)
        self.output = stdout + stderr
        print(self.output)
        assert "Traceback (most recent call last)" not in stderr
        return self.process.returncode


def start_held(toolkit, zoo, *options, env=None):
    out = zoo.parent / "out"
    marker = out / "shards" / "held"  # in a folder that containers see too
    (zoo / "tests/test_hold.py").write_text(_HOLD)
    words = ["test", "--shards=2", f"--out={out}", f"--env=HOLD_MARKER={marker}", *options]
    run = HeldRun(toolkit.start(*words, *RACES, "tests/test_hold.py", cwd=zoo, env=env), out)

    def is_held():
        assert run.process.poll() is None, run.process.communicate()
        return marker.exists() and any(out.glob("shards/*/report.json"))

    eventually(is_held, "one shard to finish and the other to wait", 1200)
    return run
