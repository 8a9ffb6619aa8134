import subprocess
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest

from ci_toolkit.errors import InputError
from ci_toolkit.executors.mounts import Mounts, container_path


@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        (PurePosixPath("/Users/zoë/my project"), "/Users/zoë/my project"),
        (PurePosixPath("/usr/src/project"), "/host/usr/src/project"),
        (PurePosixPath("/opt"), "/host/opt"),
        (PureWindowsPath(r"C:\Users\zoë\project"), "/host/c/Users/zoë/project"),
        (PureWindowsPath(r"\\server\share\project"), "/host/server/share/project"),
    ],
)
def test_names_inside_the_container(outside, inside):
    assert container_path(outside) == inside


def listed(mounts):
    return [(mount["Source"], not mount["ReadOnly"]) for mount in mounts.listed()]


def test_a_project_brings_its_repository_read_only(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    project = tmp_path / "python"
    (project / "out").mkdir(parents=True)
    mounts = Mounts()
    mounts.add_project(project, writable=True)
    mounts.add(project / "out", writable=True)
    mounts.add(tmp_path / "rules.txt")
    assert listed(mounts) == [(str(tmp_path), False), (str(project), True)]


def test_a_link_is_followed(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    assert Mounts().add(tmp_path / "link") == str(tmp_path / "real")


def test_the_whole_disk_is_never_mounted():
    with pytest.raises(InputError, match="whole disk"):
        Mounts().add(Path("/"))
