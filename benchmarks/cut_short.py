"""Counts the native functions that a run reaches when `--walltime` is a fifth of its whole time.

    python benchmarks/cut_short.py PROJECT

All runs start with the project built. Cut runs go with and without the whole run's times, by
turns. Run nothing else meanwhile.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ci_toolkit.report.runs import load_run
from ci_toolkit.run.scheduling.durations import render_durations

TOOLKIT = (sys.executable, "-m", "ci_toolkit")
SHARE, ROUNDS = 5, 3


def run_tests(project: Path, name: str, *options: str) -> tuple[float, set[str]]:
    """Prints a row. Returns the seconds, and the functions that were reached."""
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        subprocess.run([*TOOLKIT, "test", f"--out={out}", *options], cwd=project, stdout=sys.stderr)
        seconds = time.monotonic() - started
        run = load_run(Path(out), name)
    tests = {attempt.id for attempt in run.attempts if attempt.outcome != "not-run"}
    print(f"| {name} | {seconds:.0f} s | {len(tests):,} | {len(run.calls.reached)} |", flush=True)
    return seconds, set(run.calls.reached)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    project = parser.parse_args().project
    subprocess.run([*TOOLKIT, "build-tsan", "--install-deps"], cwd=project, check=True)
    print("| Run | Time | Tests | Native functions |\n|---|---|---|---|")
    seconds, whole = run_tests(project, "Whole")
    walltime = f"--walltime={seconds / SHARE:.0f}s"
    with tempfile.NamedTemporaryFile("w", suffix=".json") as no_times:
        print(render_durations({}), file=no_times, flush=True)
        kinds = {"with times": (), "without times": (f"--durations={no_times.name}",)}
        shares: dict[str, list[str]] = {kind: [] for kind in kinds}
        for kind in ROUNDS * list(kinds):
            _, part = run_tests(project, f"Cut, {kind}", walltime, *kinds[kind])
            shares[kind].append(f"{len(part & whole) / len(whole):.1%}")
    for kind, figures in shares.items():
        print(f"\nOf the whole run's functions, {kind}: {', '.join(figures)}.")


if __name__ == "__main__":
    main()
