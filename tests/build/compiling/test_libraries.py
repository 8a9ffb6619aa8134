"""A race in the C library below a binding is found, with that library's source line."""

import shutil

import pytest

from tests.traps.conftest import trap

__all__ = ["trap"]
pytestmark = pytest.mark.e2e

RACY = "long tickets;\nvoid take_ticket(void) { tickets++; }\n"
SAFE = "_Atomic long tickets;\nvoid take_ticket(void) { tickets++; }\n"
BUILD_FILES = {
    "autotools": {
        "configure.ac": "AC_INIT([desk], [1])\nAM_INIT_AUTOMAKE([foreign])\nLT_INIT\nAC_PROG_CC\n"
        "AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
        "Makefile.am": "lib_LTLIBRARIES = libdesk.la\nlibdesk_la_SOURCES = desk.c\n"
        "include_HEADERS = desk.h\n",
    },
    "cmake": {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(desk C)\n"
        "add_library(desk desk.c)\ninstall(TARGETS desk)\ninstall(FILES desk.h TYPE INCLUDE)\n"
    },
    "meson": {
        "meson.build": "project('desk', 'c')\nlibrary('desk', 'desk.c', install: true)\n"
        "install_headers('desk.h')\n"
    },
}
BINDING = {
    "a.c": None,
    "b.c": None,
    "ext.c": '#include "ext.h"\n#include <{header}>\nRACY(call, {call})\nMODULE(METHOD(call))',
    "setup.py": "from setuptools import Extension, setup\nsetup(py_modules=[], "
    "ext_modules=[Extension('deep.down.ext', ['ext.c'], libraries=['{name}'])])",
    "tests/test_it.py": "from deep.down import ext\nfrom both import both\n"
    "def test_it(): both(ext.call)",
}


def binding(**words):
    return {name: text and text.format(**words) for name, text in BINDING.items()}


def with_desk(trap, build_files):
    library = {**build_files, "desk.c": RACY, "desk.h": "void take_ticket(void);"}
    project = trap(
        binding(header="desk.h", call="take_ticket()", name="desk")
        | {f"../desk/{name}": text for name, text in library.items()}
        | {"ci-toolkit.yaml": "needs: [desk]"}
        | {"desk.yaml": "source: {url: ../desk.tar.gz}\nbuild: {library: auto}"}
    )
    return pack(project)


def pack(project):
    shutil.make_archive(project.folder / "desk", "gztar", project.folder, "desk")
    return project


@pytest.mark.parametrize("tool", BUILD_FILES)
def test_the_race_has_the_librarys_line(trap, tool):
    finding = with_desk(trap, BUILD_FILES[tool]).test(expect=1).finding("take_ticket")
    assert finding["owner"] == "desk"
    assert [(one["file"], one["line"]) for one in finding["locations"]] == [("desk/desk.c", 2)]


@pytest.mark.parametrize("more", ["", "runtime_library_dirs=['/opt/elsewhere']"])
def test_a_module_that_is_laid_over_its_source_loads_the_library(trap, more):
    setup = (
        "from setuptools import Extension, setup\nsetup(packages=['deep'], "
        f"ext_modules=[Extension('deep.down.ext', ['ext.c'], libraries=['desk'], {more})])"
    )
    project = with_desk(trap, BUILD_FILES["cmake"]).lay(
        {"deep/__init__.py": "#", "setup.py": setup}
    )
    assert project.test(expect=1).finding("take_ticket")["owner"] == "desk"


def test_the_corrected_library_is_clean(trap):
    project = with_desk(trap, BUILD_FILES["cmake"]).lay({"../desk/desk.c": SAFE})
    assert "desk" not in pack(project).test(expect=0).notes


def test_a_source_with_no_build_system_is_refused(trap):
    assert "has none of configure" in with_desk(trap, {}).test(expect=3).output


def test_a_system_library_is_named_with_the_lines_that_instrument_it(trap):
    call = "static yaml_document_t one; yaml_document_initialize(&one, 0, 0, 0, 0, 0)"
    project = trap(binding(header="yaml.h", call=call, name="yaml"))
    assert "add `needs: [libyaml]` to ci-toolkit.yaml" in project.test().notes
    run = project.lay({"ci-toolkit.yaml": "needs: [libyaml]"}).test(expect=1)
    finding = run.finding("yaml_document_initialize")
    assert {one["file"] for one in finding["locations"]} == {"libyaml/src/api.c"}
    assert "libyaml" not in run.notes
