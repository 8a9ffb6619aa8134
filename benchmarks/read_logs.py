"""Times `ci-toolkit report` on 10 MB and 100 MB of a CI job's log.

    python benchmarks/read_logs.py

The log is what the zoo's races print under plain pytest, with GitHub's time stamps, repeated with
other addresses and with function names that make 200 findings and more.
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

ZOO = Path(__file__).parent.parent / "tests/projects/zoo"
TOOLKIT = (sys.executable, "-m", "ci_toolkit")
MEGABYTES = (10, 100)
TURNS = 5
VARIANTS = 200


def real_log() -> str:
    pytest = ("python", "-m", "pytest", "-sv", "-p", "no:cacheprovider", "tests/test_races.py")
    done = subprocess.run([*TOOLKIT, "run", "--", *pytest], cwd=ZOO, capture_output=True, text=True)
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


def main() -> None:
    sample = real_log()
    print("| Log | Reports | Time | Speed | Peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "job.log")
        for megabytes in (0.001, *MEGABYTES):  # one copy shows what starting costs
            reports = write_log(log, sample, int(megabytes * 1e6))
            size = log.stat().st_size / 1e6
            times, memories = zip(*(measure(log, reports) for _ in range(TURNS)), strict=True)
            seconds = statistics.median(times)
            cells = f"{seconds:.2f} s | {size / seconds:.0f} MB/s | {max(memories):.0f} MB"
            print(f"| {size:.1f} MB | {reports:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
