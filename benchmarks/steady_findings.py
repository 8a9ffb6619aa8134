"""Explores real packages again and again, to see whether their findings hold still.

    python benchmarks/steady_findings.py [--keep FOLDER] [--runs N] [--seeds N] [--seed-time TIME]
                                         NAME==VERSION... [-- PYTEST-ARGUMENTS]

Runs with one seed must give the same bugs, and each reproducer must show its own every time.
With the first run as their baseline, runs with other seeds must be clean.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from real_packages import explored, fetch

REPRODUCER_RUNS = 5


def run(project: Path, name: str, *arguments: object) -> dict:
    out = project.parent / name
    command = [sys.executable, "-m", "ci_toolkit", "test", "--install-deps", "--out", out]
    with (project.parent / f"{name}.txt").open("w") as log:
        subprocess.run([*command, *map(str, arguments)], cwd=project, stdout=log, stderr=log)
    return json.loads((out / "report.json").read_text())


def steady_reproducers(project: Path, folder: Path, offered: dict[str, set[str]]) -> int:
    """`offered` has the ids of each file's findings."""
    copy = shutil.copytree(folder / "reproducers", project / "tests/reproducers")
    shown = Counter[str]()
    try:
        for seed in range(REPRODUCER_RUNS):
            report = run(project, f"reproduced-{seed}", "--seed", seed, "--", "tests/reproducers")
            shown.update(
                file
                for file, ids in offered.items()
                if any(file in one["id"] and ids & {*one["findings"]} for one in report["tests"])
            )
    finally:
        shutil.rmtree(copy)
    return list(shown.values()).count(REPRODUCER_RUNS)


def row(package: str, work: Path, options: argparse.Namespace, selection: list[str]) -> str:
    name, _, version = package.partition("==")
    project = fetch(name, version, work / f"{name}-{version}")
    reports = [run(project, f"run-{n}", "--explore", *selection) for n in range(options.runs)]
    first, folder = reports[0], project.parent / "run-0"
    found = [{bug["id"] for bug in report["bugs"]} for report in reports]
    offered = defaultdict[str, set[str]](set)
    for finding in filter(lambda one: one.get("reproducer"), first["findings"]):
        offered[finding["reproducer"]].add(finding["id"])
    steady = steady_reproducers(project, folder, offered) if offered else 0
    later = ("--explore", "--explore-time", options.seed_time, "--baseline", folder / "report.json")
    verdicts = [
        run(project, f"seed-{seed}", *later, "--seed", seed, *selection)["verdict"]
        for seed in range(1, options.seeds + 1)
    ]
    cells = [
        f"{name} {version}",
        explored(first),
        f"{len(set.intersection(*found))} of {len(set.union(*found))}",
        f"{steady} of {len(offered)}",
        f"{verdicts.count('clean')} of {len(verdicts)}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder to work in, which is kept")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--seed-time", default="2m", metavar="TIME")
    parser.add_argument("packages", nargs="+")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:end])
    print("| Package | Explored | Bugs in every run | Steady reproducers | Clean |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.keep or Path(scratch)).resolve()
        for package in options.packages:
            print(row(package, work, options, sys.argv[end:]), flush=True)


if __name__ == "__main__":
    main()
