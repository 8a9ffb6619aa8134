"""Files in a project that came from running this toolkit there, and so are not its source."""

import contextlib
import glob
import os
from pathlib import Path

from ci_toolkit.runfolder import OUTPUT_FILES, looks_like_report

# Tells the toolkit in a container about the host's processes, which it cannot see.
REDIRECTIONS_VARIABLE = "CI_TOOLKIT_REDIRECTIONS"

_USUAL = ("nohup.out", "slurm-*.out", "tsan-report*.zip")


def _reports(root: Path) -> list[str]:
    """A baseline, or a report that was unpacked here for `repro`."""
    files = filter(Path.is_file, root.glob("*.json"))
    found = [path.name for path in files if looks_like_report(path)]
    return [*found, *(OUTPUT_FILES if "report.json" in found else ())]


def redirections() -> set[str]:
    """What `> FILE` or `| tee FILE` is writing. It would change between hashing and copying."""
    found = set(os.environ.get(REDIRECTIONS_VARIABLE, "").split("\n"))
    for process in glob.glob("/proc/[0-9]*"):
        with contextlib.suppress(OSError):
            is_tee = Path(process, "comm").read_bytes() == b"tee\n"
            for number in set(os.listdir(f"{process}/fd")) - {"0"} if is_tee else ("1", "2"):
                found.add(os.readlink(f"{process}/fd/{number}"))
    return {path for path in found if os.path.isfile(path)}


def output_files(root: Path) -> set[str]:
    """Relative to `root`."""
    inside = os.path.join(os.path.realpath(root), "")
    redirected = (path.removeprefix(inside) for path in redirections() if path.startswith(inside))
    usual = (path.name for pattern in _USUAL for path in root.glob(pattern))
    return {*usual, *_reports(root), *redirected}
