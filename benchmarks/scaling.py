"""Shows how the time and memory of `ci-toolkit test` grow from 2,000 to 20,000 trivial tests.

python benchmarks/scaling.py
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

COUNTS = (2_000, 20_000)
TESTS_PER_FILE = 200


def memory_of_tree(top: psutil.Process) -> int:
    """Proportional set sizes, so that pages which forks share count once."""
    total = 0
    for process in (top, *top.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def measure(count: int, folder: Path) -> tuple[float, int]:
    for first in range(0, count, TESTS_PER_FILE):
        numbers = range(first, min(first + TESTS_PER_FILE, count))
        tests = "".join(f"def test_{number}(): pass\n" for number in numbers)
        (folder / f"test_{first}.py").write_text(tests)
    command = [sys.executable, "-m", "ci_toolkit", "test", "--out=out"]
    started, peak = time.monotonic(), 0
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
    return seconds, peak


def main() -> None:
    figures = []
    for count in (1, *COUNTS):  # the first builds the environment
        with tempfile.TemporaryDirectory() as folder:
            figures.append(measure(count, Path(folder)))
    _, small, large = figures
    print("| Tests | Time | Peak memory |\n|---|---|---|")
    for count, (seconds, memory) in zip(COUNTS, (small, large), strict=True):
        print(f"| {count:,} | {seconds:.1f} s | {memory / 1e6:,.0f} MB |")
    growth = f"{large[0] / small[0]:.1f} | {large[1] / small[1]:.1f}"
    print(f"| Growth, for {COUNTS[1] // COUNTS[0]} times the tests | {growth} |")


if __name__ == "__main__":
    main()
