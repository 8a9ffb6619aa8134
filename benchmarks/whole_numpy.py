"""Runs all of NumPy's suite in shards, or measures how soon its tests start.

    python benchmarks/whole_numpy.py whole FOLDER [--python 3.14]
    python benchmarks/whole_numpy.py start FOLDER [--python 3.14]
    python benchmarks/whole_numpy.py explore FOLDER [--python 3.14]

`whole` runs two shards one after the other, and leaves them and their merged report in FOLDER.
`start` needs that report for its durations. `explore` gives 20 minutes to exploring the `_core` and
`random` tests that are not marked slow. Run nothing else meanwhile.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from scaling import cpu_of_children, memory_of_tree

TOOLKIT = (sys.executable, "-m", "ci_toolkit")
SHARDS = 2
# Each process that ends a collection writes down its CPU time, which a fork counts from zero.
# No test gets past its set-up, so that the run costs little else.
STOPWATCH = """
import os, time

def pytest_collection_finish():
    with open(os.environ["CPU_TIMES"], "a") as times:
        print(time.process_time(), file=times)

def pytest_runtest_setup():
    time.sleep(3600)
"""
# The clock runs inside `ci-toolkit run`, so that pytest is not charged for our start.
TIMED_COLLECTION = """
start=$(date +%s.%N)
python -m pytest -q -p no:cacheprovider --collect-only --pyargs numpy >/dev/null
echo "$start $(date +%s.%N)"
"""


def run_whole(folder: Path, target: list[str]) -> None:
    shards = [folder / f"shard-{number}" for number in range(1, SHARDS + 1)]
    for number, out in enumerate(shards, 1):
        started, cpu_before, peak = time.monotonic(), cpu_of_children(), 0
        run = psutil.Popen([*TOOLKIT, "test", *target, f"--shard={number}/{SHARDS}", "--out", out])
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, memory_of_tree(run))
                run.wait(10)
        seconds, cpu = time.monotonic() - started, cpu_of_children() - cpu_before
        print(f"Shard {number}: {seconds:.0f} s, {cpu:.0f} s of CPU, {peak / 1e6:,.0f} MB at most")
    subprocess.run([*TOOLKIT, "report", *shards, "--out", folder / "merged"])


def explore(folder: Path, target: list[str]) -> None:
    options = ["--explore", "--explore-time=20m", "--out", folder]
    tests = ["-m", "not slow", "numpy._core", "numpy.random"]
    log, peaks = folder.with_suffix(".txt"), {False: 0, True: 0}
    with log.open("w") as file:
        run = psutil.Popen([*TOOLKIT, "test", *target, *options, "--", *tests], stderr=file)
    while run.poll() is None:
        is_exploring = "\nexploring" in log.read_text()
        with contextlib.suppress(psutil.Error):
            peaks[is_exploring] = max(peaks[is_exploring], memory_of_tree(run))
            run.wait(5)
    print(json.loads((folder / "report.json").read_text())["checked"]["lines"])
    print(
        f"At most {peaks[False] / 1e6:,.0f} MB for the tests, and {peaks[True] / 1e6:,.0f} MB after"
    )


def events_in(out: Path) -> list[dict]:
    log = out / "events.jsonl"
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def collecting_seconds(target: list[str], *options: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        (work / "stopwatch.py").write_text(STOPWATCH)
        variables = (f"--env=PYTHONPATH={work}", f"--env=CPU_TIMES={work / 'times'}")
        arguments = ["--out", work / "out", *variables, *options, "--", "-p", "stopwatch"]
        run = subprocess.Popen([*TOOLKIT, "test", *target, *arguments], stdout=subprocess.DEVNULL)
        while not any(event["event"] == "collected" for event in events_in(work / "out")):
            if run.poll() is not None:
                sys.exit("The run ended before its collection did.")
            time.sleep(2)
        run.send_signal(signal.SIGINT)
        run.wait()
        return sum(map(float, (work / "times").read_text().split()))


def measure_start(folder: Path, target: list[str]) -> None:
    command = [*TOOLKIT, "run", *target, "--", "sh", "-c", TIMED_COLLECTION]
    start, end = map(float, subprocess.check_output(command, cwd=folder, text=True).split())
    fifth = (end - start) / 5
    early = [*TOOLKIT, "test", *target, f"--walltime={fifth:.0f}s", "--json", "--out=early"]
    passed = json.loads(subprocess.run(early, cwd=folder, stdout=subprocess.PIPE).stdout)[
        "outcomes"
    ]
    print(f"pytest collects in {end - start:.0f} s. In {fifth:.0f} s, a run has {passed}.")
    whole = collecting_seconds(target)
    for number in range(1, 5):
        own = collecting_seconds(target, f"--shard={number}/4", f"--durations={folder / 'merged'}")
        print(
            f"Shard {number}/4 collects in {own:.0f} s of CPU: {own / whole:.2f} of {whole:.0f} s"
        )


def main() -> None:
    measures = {"whole": run_whole, "start": measure_start, "explore": explore}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measures)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default="3.13")
    arguments = parser.parse_args()
    target = ["numpy", f"--python={arguments.python}"]
    os.makedirs(arguments.folder, exist_ok=True)
    target += ["--option=numpy.simd=off"] * (arguments.what == "explore")
    subprocess.run([*TOOLKIT, "build-tsan", *target], check=True)
    measures[arguments.what](arguments.folder.resolve(), target)


if __name__ == "__main__":
    main()
