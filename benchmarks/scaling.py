"""Shows how the time and memory of `ci-toolkit test` grow from 2,000 to 20,000 trivial tests.

python benchmarks/scaling.py
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

COUNTS = (20_000, 2_000)  # what only a first run pays for counts against the larger
TESTS_PER_FILE = 200


def memory_of_tree(top: psutil.Process) -> int:
    """Proportional set sizes, so that pages which forks share count once."""
    total = 0
    for process in (top, *top.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(count: int, folder: Path) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and megabytes."""
    for first in range(0, count, TESTS_PER_FILE):
        numbers = range(first, min(first + TESTS_PER_FILE, count))
        tests = "".join(f"def test_{number}(): pass\n" for number in numbers)
        (folder / f"test_{first}.py").write_text(tests)
    command = [sys.executable, "-m", "ci_toolkit", "test", "--out=out"]
    started, cpu_before, peak = time.monotonic(), cpu_of_children(), 0
    run = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, memory_of_tree(run))
        with contextlib.suppress(psutil.TimeoutExpired):
            run.wait(1)
    seconds = time.monotonic() - started
    report = json.loads((folder / "out/report.json").read_text())
    if report["outcomes"] != {"passed": count}:
        sys.exit(f"Not all tests passed: {report['outcomes']} {report['problems']}")
    return seconds, cpu_of_children() - cpu_before, peak / 1e6


def main() -> None:
    subprocess.run([sys.executable, "-m", "ci_toolkit", "build-tsan", "cpython"], check=True)
    print("| Tests | Time | CPU time | Peak memory |\n|---|---|---|---|")
    figures = []
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            figures.append(measure(count, Path(folder)))
        print("| {:,} | {:.0f} s | {:.0f} s | {:,.0f} MB |".format(count, *figures[-1]), flush=True)
    growth = " | ".join(f"{large / small:.1f}" for large, small in zip(*figures, strict=True))
    print(f"| Growth, for {COUNTS[0] // COUNTS[1]} times the tests | {growth} |")


if __name__ == "__main__":
    main()
