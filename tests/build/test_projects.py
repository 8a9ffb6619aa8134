"""`ci-toolkit test` with no recipe and no option, in projects that get in its way."""

import shutil

import pytest

from tests.conftest import PROJECTS
from tests.repositories import commit, git, write_files, write_tar

pytestmark = pytest.mark.e2e

CALLERS_FLAGS = {"CFLAGS": "-g0 -O3", "CXXFLAGS": "-fno-sanitize=all", "LDFLAGS": "-s", "CC": "gcc"}


@pytest.fixture
def obstacle(copy_project):
    def lay_out(name):
        project = copy_project("obstacles/common")
        return shutil.copytree(PROJECTS / "obstacles" / name, project, dirs_exist_ok=True)

    return lay_out


def assert_race_with_its_source(report, test="tests/test_bump.py::test_bump"):
    (finding,) = [one for one in report["findings"] if one["owner_role"] == "project"]
    assert (finding["tests"], report["problems"]) == ([test], [])
    assert all("bump" in function for function in finding["functions"])
    assert all(place["line"] for place in finding["locations"])
    assert finding["stacks"][0]["source"]


@pytest.mark.parametrize("name", ["meson", "pybind11", "nanobind", "cython"])
def test_each_back_end_comes_out_instrumented_with_symbols(toolkit, obstacle, name):
    report = toolkit("test", "--json", cwd=obstacle(name), env=CALLERS_FLAGS, expect=1).json
    assert_race_with_its_source(report)
    assert any("Py_mod_gil" in note for note in report["notes"]) == (name == "meson")


def test_a_project_that_strips_and_takes_its_version_from_git(toolkit, obstacle):
    project = obstacle("strips")
    commit(project)
    git(project, "tag", "v2.5.0")
    report = toolkit("test", "--json", cwd=project, env=CALLERS_FLAGS, expect=1).json
    assert_race_with_its_source(report)
    assert report["environment"]["packages"]["racy"] == "2.5.0"
    assert git(project, "status", "--porcelain") == ""


def test_tests_inside_a_flat_package_run_against_the_build(toolkit, obstacle):
    project = obstacle("flat")
    (project / "tests/test_bump.py").rename(project / "racy/tests/test_bump.py")
    report = toolkit("test", "--json", cwd=project, expect=1).json
    assert_race_with_its_source(report, "racy/tests/test_bump.py::test_bump")


def test_a_fall_back_to_pure_python_is_incomplete(toolkit, obstacle):
    report = toolkit("test", "--json", cwd=obstacle("falls-back"), expect=3).json
    assert "fell back to a pure-Python wheel" in report["problems"][0]
    assert "absent.h" in "".join(report["problem_details"].values())


def test_rust_code_is_named_as_not_instrumented(toolkit, copy_project):
    """Beside instrumented C. It is known by the mark that rustc leaves in its objects."""
    project = copy_project("tiny")
    with (project / "answer.c").open("a") as source:
        source.write(r'__asm__(".ident \"rustc version 1.85.0\"");')
    report = toolkit("test", "--json", cwd=project, expect=3).json
    assert "Rust code, which is not instrumented" in report["problems"][0]


def sdist(folder, name, version, script):
    metadata = f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n"
    setup = (
        f"import setuptools, sys\n{script}\nsetuptools.setup(name={name!r}, version={version!r})"
    )
    files = {"PKG-INFO": metadata, "setup.py": setup, f"{name}.py": ""}
    top = f"{name}-{version}"
    write_tar(folder / f"{top}.tar.gz", {f"{top}/{file}": text for file, text in files.items()})


def test_requirements_without_a_wheel_are_built_or_done_without(seeded_toolkit, tmp_path):
    (tmp_path / "sdists").mkdir()
    fails = "'bdist_wheel' in sys.argv and sys.exit('no compiler for that')"
    sdist(tmp_path / "sdists", "cit_builds", "1.0", "")
    sdist(tmp_path / "sdists", "cit_fails", "1.0", fails)
    files = {
        "requirements-test.txt": "cit_builds==1.0\ncit_fails\n",
        "test_it.py": "import cit_builds\ndef test_it(): pass\n",
    }
    place = {
        "cwd": write_files(tmp_path / "project", files),
        "env": {"UV_FIND_LINKS": str(tmp_path / "sdists")},
    }
    first = seeded_toolkit("test", "--json", **place, expect=0)
    notes = " ".join(first.json["notes"])
    assert "come from requirements-test.txt" in notes
    assert "the tests run without cit-fails" in notes
    assert "installing" not in seeded_toolkit("test", **place, expect=0).stderr

    insisted = seeded_toolkit("test", "--with=cit_fails", **place, expect=3)
    assert "cit-fails 1.0 has no wheel" in insisted.stdout
    assert "no compiler for that" in insisted.stdout


def test_the_back_ends_warnings_stay_off_the_terminal(toolkit, copy_project, tmp_path):
    script = f"# {tmp_path}\nimport setuptools, warnings\nwarnings.warn('Old!')\nsetuptools.setup()"
    project = write_files(copy_project("tiny"), {"setup.py": script})
    assert "Old!" not in toolkit("build-tsan", cwd=project, expect=0).output


def test_code_that_calls_the_sanitizer_loads_where_nothing_is_detected(toolkit, copy_project):
    """A build imports it so, as does the second run of a failed test."""
    code = """#include <sanitizer/tsan_interface.h>
        void __sanitizer_print_stack_trace(void), AnnotateIgnoreReadsBegin(const char *, int);
        void *unused[] = {__sanitizer_print_stack_trace, AnnotateIgnoreReadsBegin};
        int answer(void) { return __tsan_get_current_fiber() ? 41 : 0; }"""
    project = write_files(copy_project("tiny"), {"answer.c": code})
    script = (
        'for python in bin/python libexec/build-python; do "$CI_TOOLKIT_PREFIX/$python" -Ic '
        "'import tiny; print(tiny.answer())'; done"
    )
    assert toolkit("run", "--", "sh", "-ec", script, cwd=project, expect=0).stdout == "41\n0\n"
