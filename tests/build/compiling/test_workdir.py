import os

import pytest

from ci_toolkit.build.compiling.workdir import edited_files, further_requirements

BEFORE = {"file a.c": "1", "file a.h": "1", "file a.pyx": "1", "cflags": "-O1"}


@pytest.mark.parametrize(
    ("now", "edited"),
    [
        (BEFORE, []),
        (BEFORE | {"file a.c": "2", "file a.h": "2"}, ["a.c", "a.h"]),
        (BEFORE | {"file a.c": "2", "file a.pyx": "2"}, None),
        (BEFORE | {"file new.c": "1"}, None),
        (BEFORE | {"cflags": "-O2"}, None),
        (BEFORE | {"outside file /b.h": "2"}, None),
        ({name: value for name, value in BEFORE.items() if name != "file a.h"}, None),
    ],
)
def test_a_build_folder_is_kept_only_for_edits_of_c_files(now, edited):
    assert edited_files(BEFORE, now) == edited


@pytest.mark.parametrize(
    ("now", "installs", "asks_again"),
    [
        (BEFORE | {"file a.c": "2", "file a.h": "2"}, False, False),
        (BEFORE | {"file a.pyx": "2"}, False, True),
        (BEFORE | {"file new.c": "1"}, False, True),
        (BEFORE, True, True),
    ],
)
def test_a_back_end_is_asked_for_its_requirements_unless_only_c_was_edited(
    tmp_path, monkeypatch, now, installs, asks_again
):
    (programs := tmp_path / "bin").mkdir()
    os.utime(programs, (0, 0))
    monkeypatch.setenv("PATH", str(programs))
    assert further_requirements(BEFORE, tmp_path, lambda: ["cmake"]) == ["cmake"]
    if installs:
        (programs / "cmake").touch()
    assert further_requirements(now, tmp_path, list) == ([] if asks_again else ["cmake"])
