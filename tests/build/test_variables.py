"""`--build-env`, `--apt`, and what cibuildwheel's settings say."""

import pytest

from ci_toolkit.errors import InputError
from ci_toolkit.pipeline.building import system_packages
from ci_toolkit.recipe.project.cibuildwheel import release_packages, release_variables
from ci_toolkit.spec.model import Spec
from tests.repositories import write_files

SETTINGS = """
[tool.cibuildwheel]
environment = {NOT_ON_LINUX = "1"}
[tool.cibuildwheel.linux]
environment = 'FAST=1 CFLAGS="$CFLAGS -DA" PREFIX=/opt/x WHERE=$(pwd) PIP_X=1 CC=gcc'
before-all = "yum install -y wget libffi-devel bzip2-devel || apt-get -y install libz-dev"
[[tool.cibuildwheel.overrides]]
select = "cp3{13,14}t-*"
inherit.environment = "append"
environment = {CFLAGS = "${CFLAGS} -DB"}
[[tool.cibuildwheel.overrides]]
select = "*-musllinux*"
environment = {MUSL = "1"}
"""
SWITCHED = """
import os, setuptools
on = os.environ.get("WITH_SPEED") == "1"
print("the password is", os.environ.get("DB_PASSWORD"))
ext = setuptools.Extension("tiny", ["module.c", "answer.c"])
setuptools.setup(name="switched", version="1", py_modules=[], ext_modules=[ext] if on else [])
"""


def test_what_cibuildwheel_says_of_this_platform(tmp_path):
    write_files(tmp_path, {"pyproject.toml": SETTINGS})
    assert release_variables(tmp_path, "3.13") == {"FAST": "1", "CFLAGS": "-DA -DB"}
    assert release_variables(tmp_path, "3.15")["CFLAGS"] == "-DA"
    expected = [("libffi-dev",), ("bzip2-dev", "libbzip2-dev"), ("libz-dev",)]
    assert release_packages(tmp_path, "3.13") == expected


def test_apt_adds_to_the_packages(tmp_path):
    spec = Spec(target=str(tmp_path), apt=("LibFrob-dev, knob",))
    assert {"libfrob-dev", "knob", "libssl-dev"} <= set(system_packages(spec))


@pytest.mark.parametrize(
    "given",
    [{"apt": (text,)} for text in ("-oDebug=1", "a;b", "make-", "")]
    + [{"build_env": (text,)} for text in ("1A=b", "=b", "NOT_SET_ANYWHERE")],
)
def test_bad_names_are_refused(tmp_path, given):
    with pytest.raises(InputError, match=r"^--(apt|build-env)"):
        system_packages(Spec.read({"target": str(tmp_path), **given}))


@pytest.fixture
def switched(copy_project):
    return write_files(copy_project("tiny"), {"pyproject.toml": "", "setup.py": SWITCHED})


@pytest.mark.e2e
def test_a_switch_is_named_and_then_given(toolkit, switched, tmp_path):
    secret = "--build-env=DB_PASSWORD=hunter2-${{ x }}"
    refused = toolkit("test", secret, "--out", tmp_path / "out", cwd=switched, expect=3)
    assert "--build-env WITH_SPEED=1" in refused.stdout
    written = [*toolkit.cache.glob("logs/switched-*"), *tmp_path.glob("out/*.json*")]
    assert not [file for file in written if "hunter2" in file.read_text()]
    toolkit("build-tsan", "--build-env=WITH_SPEED=1", cwd=switched, expect=0)
    other = toolkit("build-tsan", "--build-env=WITH_SPEED=0", "--dry-run", "--json", cwd=switched)
    assert other.statuses["switched"] == "missing"


@pytest.mark.e2e
def test_cibuildwheels_switch_and_code_that_only_gcc_takes(toolkit, switched):
    files = {
        "pyproject.toml": '[tool.cibuildwheel.environment]\nWITH_SPEED = "1"\n',
        "answer.c": "int answer(void) { return 41; }\nint (*loose)(long) = answer;\n",
    }
    report = toolkit("test", "--json", cwd=write_files(switched, files), expect=0).json
    notes = " ".join(report["notes"])
    assert "without them: WITH_SPEED=1" in notes
    assert "-Wno-error=incompatible-function-pointer-types" in notes


@pytest.mark.e2e
def test_only_the_named_objects_are_left_unoptimized(toolkit, copy_project):
    project = copy_project("tiny")
    module = (project / "module.c").read_text()
    files = {
        "ci-toolkit.yaml": "build: {cflags: -O2, env: {UNOPTIMIZED_OBJECTS: '* */answer.o'}}",
        "answer.c": "#ifdef __OPTIMIZE__\n#error optimized\n#endif\nint answer(void) {return 41;}",
        "module.c": f"#ifndef __OPTIMIZE__\n#error not optimized\n#endif\n{module}",
    }
    refused = toolkit("build-tsan", cwd=write_files(project, files), expect=3)
    assert "not optimized" in refused.stderr
    files["ci-toolkit.yaml"] = files["ci-toolkit.yaml"].replace("'* ", "'other.o ")
    toolkit("test", cwd=write_files(project, files), expect=0)
