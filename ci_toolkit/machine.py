"""How much of the machine this process may really use."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ci_toolkit.errors import MachineError

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _read(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _cgroups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """This process's control groups and their parents, of either version: any may set a limit."""
    for line in _read(membership):
        _, controllers, group = [*line.split(":", 2), "", ""][:3]
        if controllers and controller not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            yield root / controllers / level


def usable_cores(root: Path = _CGROUP_ROOT, membership: Path = _MEMBERSHIP) -> int:
    """The affinity mask's cores, lowered to a control group's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for group in _cgroups("cpu", root, membership):
        limit = _read(group / "cpu.max") or (
            _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        )
        if len(limit) == 2 and limit[0].isdigit():
            cores = min(cores, math.ceil(int(limit[0]) / int(limit[1])))
    return max(cores, 1)


def usable_memory(root: Path = _CGROUP_ROOT, membership: Path = _MEMBERSHIP) -> int:
    """Available bytes, lowered to a control group's limit."""
    import psutil

    memory = psutil.virtual_memory().available
    for group in _cgroups("memory", root, membership):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            memory = min(memory, int(limit[0]))
    return memory


def require_linux() -> None:
    if sys.platform != "linux":
        raise MachineError(
            "Building and testing under a sanitizer need Linux.",
            hint="Add `--container debian:13` to `test` or `build-tsan`, to run it in Docker.",
        )
