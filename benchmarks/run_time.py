"""Times `ci-toolkit test` against pytest and pytest-xdist on 1,006 of NumPy's tests.

    python benchmarks/run_time.py [--turns N] [--uninstrumented PYTHON] [--quick] [OPTION...]

They run in one environment, in turns. Each OPTION, such as --sanitizer=address, is for its build.
--quick times only ours and pytest-xdist. PYTHON, by default this one, runs the same tests on the
index's wheel of that NumPy. A turn takes about four minutes on two cores. Run nothing else
meanwhile.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from ci_toolkit.machine import usable_cores

SELECTION = (
    "numpy.polynomial",
    "numpy.matrixlib",
    "numpy.lib.tests.test_arraysetops",
    "numpy.lib.tests.test_shape_base",
)
TOOLKIT = (sys.executable, "-m", "ci_toolkit")
PARSER = argparse.ArgumentParser(description=__doc__)
PARSER.add_argument("--turns", type=int, default=3)
PARSER.add_argument("--uninstrumented", metavar="PYTHON", default=sys.executable)
PARSER.add_argument("--quick", action="store_true")
ARGUMENTS, BUILD_OPTIONS = PARSER.parse_known_args()
ENVIRONMENT = ("numpy", "--with=pytest-xdist", *BUILD_OPTIONS)
INSTRUMENTED = (*TOOLKIT, "run", *ENVIRONMENT, "--")
PINS = """
from importlib.metadata import version
print(*(f"{name}=={version(name)}" for name in ("numpy", "pytest", "hypothesis")))
"""
# The clock runs inside `ci-toolkit run`, so that pytest is not charged for our start. Before that,
# a collection leaves the bytecode of NumPy's tests, as an earlier run would have.
TIMED_PYTEST = """
unset PYTHONDONTWRITEBYTECODE
pytest() { python -m pytest -q -p no:cacheprovider "$@" >&2; }
pytest --collect-only "$@" 2>/dev/null
start=$(date +%s.%N)
pytest "$@"
echo "$start $(date +%s.%N)"
"""

Outcomes = dict[tuple[str, str], str]


def read_junit(path: Path) -> tuple[Outcomes, float]:
    """The outcomes by module and name, and the tests' own time."""
    outcomes, seconds = {}, 0.0
    for case in ElementTree.parse(path).iter("testcase"):
        tags = {child.tag for child in case} & {"failure", "error", "skipped"}
        place = case.attrib["classname"].rpartition("tests.")[2]
        outcomes[place, case.attrib["name"]] = min(tags, default="passed")
        seconds += float(case.attrib["time"])
    return outcomes, seconds


def uninstrumented(python: str, folder: Path) -> Sequence[str]:
    """What starts a command in an ordinary environment with the same packages."""
    pins = subprocess.check_output([*INSTRUMENTED, "python", "-c", PINS], text=True).split()
    subprocess.run([python, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "-q", "--only-binary=:all:", *pins], check=True)
    return ("env", f"PATH={folder / 'bin'}{os.pathsep}{os.environ['PATH']}")


def time_pytest(work: Path, launcher: Sequence[str], *options: str) -> float:
    arguments = ["--junitxml=junit.xml", "--rootdir=/", *options, "--pyargs", *SELECTION]
    command = [*launcher, "sh", "-c", TIMED_PYTEST, "sh", *arguments]
    printed = subprocess.run(command, cwd=work, capture_output=True, text=True, check=True).stdout
    start, end = map(float, printed.split())
    return end - start


def time_ours(work: Path, *options: str) -> float:
    started = time.monotonic()
    command = [*TOOLKIT, "test", *ENVIRONMENT, *options, "--out=out", "--json", "--", *SELECTION]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True)
    seconds = time.monotonic() - started
    if problems := json.loads(done.stdout)["problems"]:
        sys.exit(f"The run is incomplete: {problems}")
    (work / "out/junit.xml").replace(work / "junit.xml")
    return seconds


def time_first_run(work: Path) -> float:
    """As in CI: the machine has only what it has just taken from a remote cache."""
    build = [*TOOLKIT, "build-tsan", *ENVIRONMENT, f"--remote-cache={work / 'remote'}"]
    subprocess.run([*build, "--push"], check=True, capture_output=True)
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run([*build, f"--cache-dir={cache}"], check=True, capture_output=True)
        return time_ours(work, f"--cache-dir={cache}")


def main() -> None:
    cores = usable_cores()
    subprocess.run([*TOOLKIT, "build-tsan", *ENVIRONMENT], check=True)
    own_times, results = [], []
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as venv:
        work, ordinary = (
            Path(scratch),
            () if ARGUMENTS.quick else uninstrumented(ARGUMENTS.uninstrumented, Path(venv)),
        )
        ways: dict[str, Callable[[], float]] = {
            "pytest": lambda: time_pytest(work, INSTRUMENTED),
            "pytest-xdist": lambda: time_pytest(work, INSTRUMENTED, f"--numprocesses={cores}"),
            "ci-toolkit test": lambda: time_ours(work),
            "its first run": lambda: time_first_run(work),
            "uninstrumented pytest": lambda: time_pytest(work, ordinary),
        }
        if ARGUMENTS.quick:
            ways = {name: ways[name] for name in ("pytest-xdist", "ci-toolkit test")}
        times: dict[str, list[float]] = {name: [] for name in ways}
        time_ours(work)  # so that no turn of it is a first run
        for _ in range(ARGUMENTS.turns):
            for name, run in ways.items():
                times[name].append(run())
                outcomes, own = read_junit(work / "junit.xml")
                results.append(outcomes)
                own_times += [own] * (name == "pytest")
                print(f"{name}: {times[name][-1]:.1f} s, {len(outcomes)} tests", file=sys.stderr)
    # Another sanitizer has findings in NumPy, which fail tests that pass under pytest.
    if any(outcomes != results[0] for outcomes in results) and not BUILD_OPTIONS:
        sys.exit("The outcomes differ.")
    if own_times:
        times["pytest's time inside the tests / cores"] = [own / cores for own in own_times]
    xdist = statistics.median(times["pytest-xdist"])
    print(f"{len(results[0]):,} tests.\n")
    print("| Way | Median | Range | Ratio to xdist |\n|---|---|---|---|")
    for name, values in times.items():
        median, spread = statistics.median(values), f"{min(values):.1f} to {max(values):.1f} s"
        print(f"| {name} | {median:.1f} s | {spread} | {median / xdist:.2f} |")


if __name__ == "__main__":
    main()
