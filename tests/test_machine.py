import os

import pytest

from ci_toolkit.machine import usable_cores, usable_memory
from tests.repositories import write_files


@pytest.mark.parametrize(
    "files",
    [
        {"member": "0::/a/b\n", "a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}
        | {"a/b/memory.max": "1000", "a/memory.max": "max"},
        {"member": "2:cpu,cpuacct:/a\n1:memory:/a\n", "memory/a/memory.limit_in_bytes": "1000"}
        | {"cpu,cpuacct/a/cpu.cfs_quota_us": "100000", "cpu,cpuacct/a/cpu.cfs_period_us": "100000"},
    ],
    ids=["version 2", "version 1"],
)
def test_a_control_groups_limits_apply(tmp_path, files):
    write_files(tmp_path, files)
    assert usable_cores(tmp_path, tmp_path / "member") == 1
    assert usable_memory(tmp_path, tmp_path / "member") == 1000


def test_without_a_quota_the_affinity_mask_decides(tmp_path):
    assert usable_cores(tmp_path, tmp_path / "none") == len(os.sched_getaffinity(0))
