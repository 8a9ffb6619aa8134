"""Files in a project that came from running this toolkit there, and so are not its source."""

import contextlib
import glob
import os
from collections.abc import Iterator
from pathlib import Path

_USUAL = ("/*.log", "/nohup.out", "/slurm-*.out", "/tsan-report*.zip")
_REPORT_FILES = ("report.html", "report.sarif", "junit.xml", "summary.md", "durations.json")


def _reports(root: Path) -> list[str]:
    """A baseline, or a report that was unpacked here for `repro`."""
    found = []
    for path in filter(Path.is_file, root.glob("*.json")):
        with path.open("rb") as file:
            start = file.read(4096)
        if b'"schema"' in start and b'"verdict"' in start:
            found.append(path.name)
    return [*found, *(_REPORT_FILES if "report.json" in found else ())]


def _redirections(root: Path) -> Iterator[str]:
    """What `> FILE` or `| tee FILE` is writing. It would change between hashing and copying."""
    inside = os.path.join(os.path.realpath(root), "")
    for process in glob.glob("/proc/[0-9]*"):
        with contextlib.suppress(OSError):
            is_tee = Path(process, "comm").read_bytes() == b"tee\n"
            for number in set(os.listdir(f"{process}/fd")) - {"0"} if is_tee else ("1", "2"):
                if (target := os.readlink(f"{process}/fd/{number}")).startswith(inside):
                    yield target.removeprefix(inside)


def output_patterns(root: Path) -> list[str]:
    """As in .gitignore."""
    return [*_USUAL, *(f"/{glob.escape(name)}" for name in (*_reports(root), *_redirections(root)))]
