"""Times `ci-toolkit report` on 10 MB and 100 MB of a CI job's log.

    python benchmarks/read_logs.py

The log is what the zoo's races print under plain pytest, with GitHub's time stamps, repeated with
other addresses, and with up to 200 names for one of the functions.
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ci_toolkit.report.merge import build_report
from ci_toolkit.sanitizer.frames import parse_frame
from ci_toolkit.sanitizer.report_builder import numbered_frame

ZOO = Path(__file__).parent.parent / "tests/projects/zoo"
TOOLKIT = (sys.executable, "-m", "ci_toolkit")
MEGABYTES = (10, 100)
TURNS = 5
VARIANTS = 200


def real_log() -> str:
    alone = ("--noconftest", "--config-file=pyproject.toml", "-p", "no:cacheprovider")
    pytest = ("python", "-m", "pytest", *alone, "-sv", "tests/test_races.py")
    done = subprocess.run([*TOOLKIT, "run", "--", *pytest], cwd=ZOO, capture_output=True, text=True)
    if "WARNING: ThreadSanitizer" not in done.stderr:
        sys.exit(f"The zoo showed no race:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def write_log(path: Path, sample: str, size: int) -> int:
    """Returns how many reports it holds."""
    chance, copies, clock = random.Random(0), 0, 0
    with path.open("w") as file:
        while file.tell() < size:
            text = sample.replace(" bump ", f" bump_{copies % VARIANTS} ")
            text = re.sub(r"0x[0-9a-f]{12}", lambda _: f"0x{chance.getrandbits(48):012x}", text)
            for line in text.splitlines():
                clock += 1
                file.write(f"2026-01-02T03:04:{clock // 10**7:02}.{clock % 10**7:07}Z {line}\n")
            copies += 1
    return copies * sample.count("WARNING: ThreadSanitizer")


def measure(log: Path, reports: int) -> tuple[float, float]:
    """Seconds and megabytes of the whole command."""
    out = log.parent / "out"
    started = time.monotonic()
    child = subprocess.Popen([*TOOLKIT, "report", log, "--out", out], stdout=subprocess.DEVNULL)
    usage = os.wait4(child.pid, 0)[2]
    seconds = time.monotonic() - started
    findings = json.loads((out / "report.json").read_text())["findings"]
    if sum(finding["count"] for finding in findings) != reports:
        sys.exit("Reports were lost.")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def read(log: Path) -> float:
    """Seconds from the file to its merged findings, without starting Python or writing reports."""
    parse_frame.cache_clear()
    numbered_frame.cache_clear()
    started = time.monotonic()
    build_report([log])
    return time.monotonic() - started


def main() -> None:
    sample = real_log()
    print(
        "| Log | Reports | Command | Its speed | Reading alone | Peak memory |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "job.log")
        for megabytes in MEGABYTES:
            reports = write_log(log, sample, megabytes * 10**6)
            size = log.stat().st_size / 1e6
            times, memories = zip(*(measure(log, reports) for _ in range(TURNS)), strict=True)
            seconds = statistics.median(times)
            reading = statistics.median(read(log) for _ in range(TURNS))
            speeds = f"{size / seconds:.0f} MB/s | {size / reading:.0f} MB/s"
            cells = f"{seconds:.2f} s | {speeds} | {max(memories):.0f} MB"
            print(f"| {size:.0f} MB | {reports:,} | {cells} |")


if __name__ == "__main__":
    main()
