"""Runs `ci-toolkit test`, with no recipe and only `--install-deps`, in the sdists of real packages.

    python benchmarks/real_packages.py [--keep FOLDER] [--explore TIME] [--walltime TIME]
                                       [--source NAME=SOURCE] [NAME[==VERSION]...]

Prints one row of a table for each. The tests that failed run again under plain pytest or unittest
in the same environment, and the row counts those that pass there: their failure may be ours. It
needs the package index, and installs system packages.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests

from ci_toolkit.cache.archives import unpack
from ci_toolkit.environment.interactive import interactive
from ci_toolkit.environment.workspace import stage
from ci_toolkit.pipeline.building import prepare
from ci_toolkit.progress import Progress
from ci_toolkit.recipe.project.metadata import read_metadata
from ci_toolkit.report.document import read_document
from ci_toolkit.sources.index import find_sdist
from ci_toolkit.spec.model import Spec

PACKAGES = {
    "markupsafe": "3.0.4",
    "ujson": "6.1.0",
    "msgpack": "1.2.4",
    "simplejson": "4.3.0",
    "mapbox-earcut": "2.1.0",
    "multidict": "6.6.4",
    "bitarray": "3.8.0",
    "cbor2": "6.3.0",
    "ciso8601": "2.3.3",
    "crc32c": "2.8",
    "cysignals": "1.12.5",
    "frozenlist": "1.8.0",
    "hiredis": "3.5.0",
    "immutables": "0.21",
    "kiwisolver": "1.4.9",
    "lazy-object-proxy": "1.12.0",
    "lru-dict": "1.4.1",
    "mmh3": "5.2.0",
    "propcache": "0.5.4",
    "pycairo": "1.29.2",
    "pywavelets": "1.9.0",
    "pyyaml": "6.0.5",
    "regex": "2026.12.23",
    "siphash24": "1.8",
    "uarray": "0.9.4",
    "wrapt": "2.0.1",
    "xxhash": "3.6.0",
    "brotli": "1.2.1",
    "cffi": "2.1.1",
    "greenlet": "3.5.6",
    "ijson": "3.6.0",
    "lxml": "6.2.1",
    "pillow": "13.0.0",
    "psutil": "7.2.2",
    "pybase64": "1.5.4",
    "pyrsistent": "0.20.0",
    "setproctitle": "1.3.8",
    "websockets": "17.4",
    "zstandard": "0.26.0",
    "argon2-cffi-bindings": "26.2.0",
    "audioop-lts": "0.3.1",
    "cytoolz": "1.2.0",
    "google-crc32c": "1.9.1",
    "httptools": "0.9.0",
    "msgspec": "0.23.0",
    "murmurhash": "1.0.16",
    "python-rapidjson": "1.26",
    "tornado": "6.6.2",
    "yarl": "1.25.1",
    "zope-interface": "8.7",
}
PLAIN_SECONDS = 600


def fetch(name: str, version: str, folder: Path) -> Path:
    if not folder.exists():
        response = requests.get(find_sdist(name, version, attempts=3).url, timeout=60)
        response.raise_for_status()
        with tempfile.NamedTemporaryFile() as archive:
            archive.write(response.content)
            archive.flush()
            unpack(Path(archive.name), folder, name)
    return next(path for path in folder.iterdir() if path.name.endswith(version))


def explored(report: dict) -> str:
    if not (summary := report.get("explored")):
        return ""
    lines, cut = report["checked"]["lines"], ", cut short" * summary["ran_out"]
    return (
        f"{lines['raced']:,} of {lines['reached']:,} lines, {summary['schedules']:,} schedules{cut}"
    )


def passing_plainly(project: Path, run: Path) -> str:
    """How many of a run's failed tests pass without the runner. The output is kept beside it."""
    report = read_document(run)
    failed = [test.id for test in report.tests if test.is_failure and not test.only_findings]
    if not (failed and report.request):
        return ""
    spec = Spec.model_validate({**report.request.model_dump(), "target": str(project)})
    if report.suite_kind == "pytest":
        runner, passed = ["pytest", "-rp", "--tb=line"], r"^PASSED "
    else:
        runner, passed = ["unittest", "--verbose"], r" \.\.\. ok$"
    log = project.parent / "plain.txt"
    with (
        prepare(spec, Progress()) as environment,
        stage(environment) as workspace,
        interactive(environment, ()) as variables,
        log.open("w") as output,
    ):
        variables |= environment.suite.env
        variables["PYTHONPATH"] = os.pathsep.join(map(str, workspace.python_path))
        command = ["timeout", str(PLAIN_SECONDS), *environment.launcher, "python", "-m", *runner]
        done = subprocess.run(
            [*command, *failed],
            cwd=workspace.cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    count = len(re.findall(passed, log.read_text(errors="replace"), re.MULTILINE))
    ending = "" if done.returncode in (0, 1) else f" (it exits {done.returncode})"
    return f"{count} of {len(failed)}{ending}"


def row(name: str, version: str, work: Path, options: list[str]) -> str:
    project = fetch(name, version, work / f"{name}-{version}")
    started = time.monotonic()
    with (project.parent / "output.txt").open("w") as output:
        command = [sys.executable, "-m", "ci_toolkit", "test", "--install-deps", *options]
        code = subprocess.run(command, cwd=project, stdout=output, stderr=output).returncode
    seconds = time.monotonic() - started
    cells = [f"{name} {version}", read_metadata(project).backend.split(".")[0], str(code)]
    if reports := sorted(project.glob(".ci-toolkit/runs/*/report.json")):
        report = json.loads(reports[-1].read_text())
        outcomes = ", ".join(f"{count:,} {word}" for word, count in report["outcomes"].items())
        owners = [finding["owner"] for finding in report["findings"]]
        findings = ", ".join(f"{owners.count(one)} in {one}" for one in dict.fromkeys(owners))
        cells += [outcomes, passing_plainly(project, reports[-1]), explored(report)]
        cells += [findings or "none", str(len(report["bugs"])), f"{seconds:.0f} s"]
        cells += report["problems"][:1]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder to work in, which is kept")
    parser.add_argument("--explore", metavar="TIME", help="explore each for this long")
    parser.add_argument("--walltime", metavar="TIME", default="10m", help="the limit for each")
    parser.add_argument("--source", help="as for `test`, where an archive cannot be downloaded")
    parser.add_argument("packages", nargs="*", default=list(PACKAGES))
    arguments = parser.parse_args()
    options = ["--walltime", arguments.walltime]
    options += ["--explore", "--explore-time", arguments.explore] if arguments.explore else []
    options += ["--source", arguments.source] if arguments.source else []
    print("| Package | Back end | Exit | Tests | Failed tests that pass plainly ", end="")
    print("| Explored | Findings | Bugs | Time | Problem |\n" + "|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for package in arguments.packages:
            name, _, version = package.partition("==")
            work = (arguments.keep or Path(scratch)).resolve()
            print(row(name, version or PACKAGES[name], work, options), flush=True)


if __name__ == "__main__":
    main()
