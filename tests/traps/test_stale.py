"""Nothing stale is reused: neither an entry of the cache nor a generated file."""

import os
import subprocess
import sys
import uuid

import pytest

pytestmark = pytest.mark.e2e

RACY, ATOMIC = "#define BUMP(n) n++\n", "#define BUMP(n) __atomic_fetch_add(&n, 1, 0)\n"
TESTS = "import ext\nfrom both import both\ndef test_bump(): both(ext.bump)"


def extension(header):
    return (
        f'#include "ext.h"\n#include "{header}"\nlong n;\nRACY(bump, BUMP(n))\nMODULE(METHOD(bump))'
    )


def test_a_header_outside_the_project_is_in_the_key(trap, tmp_path):
    header = tmp_path / "a folder" / "bump.h"
    header.parent.mkdir()
    project = trap({"ext.c": extension(header), "tests/test_it.py": TESTS})
    header.write_text(ATOMIC)
    project.test(expect=0)
    header.write_text(RACY)
    assert f"outside file {header}" in project.test(expect=1).output
    for text in (ATOMIC, RACY):
        header.write_text(text)
        assert project.toolkit("build-tsan", "--json", expect=0).statuses["ext"] == "cached"


def test_make_sees_which_files_are_out_of_date(trap):
    setup = """
        import subprocess, setuptools
        subprocess.run(["make", "bump.h", "a.o"], check=True)
        setuptools.setup(py_modules=[], ext_modules=[
            setuptools.Extension("ext", ["ext.c"], extra_objects=["a.o"])])
    """
    files = {
        "setup.py": setup,
        "Makefile": "CFLAGS = -fPIC\nbump.h: bump.txt\n\tcp bump.txt bump.h\n",
        "ext.c": extension("bump.h"),
        "bump.h": ATOMIC,
        "bump.txt": RACY,
        "a.o": "left by an earlier build, and newer than a.c",
        "tests/test_it.py": TESTS,
    }
    project = trap(files)
    os.utime(project.project / "bump.h", (0, 0))
    assert project.test(expect=1).functions("test_bump") == {"bump"}
    project.lay({"bump.h": RACY, "bump.txt": ATOMIC})
    os.utime(project.project / "bump.h", (0, 0))
    project.test(expect=0)


PYX = """
    # cython: freethreading_compatible=True
    from posix.unistd cimport usleep
    cdef long n
    {step}
    def bump():
        for _ in range(200):
            step()
            usleep(500)
"""


def test_cythons_old_output_is_not_built_and_its_includes_are_in_the_key(trap, tmp_path):
    setup = """
        import setuptools, Cython.Build
        setuptools.setup(ext_modules=Cython.Build.cythonize("ext.pyx"), py_modules=[])
    """
    project = trap(
        {"setup.py": setup, "ext.pyx": PYX.format(step="cdef void step(): pass"), "ext.c": None}
    )
    settings = project.project / "pyproject.toml"
    settings.write_text(settings.read_text().replace('"setuptools"]', '"setuptools", "cython"]'))
    subprocess.run([sys.executable, "-m", "cython", "ext.pyx"], cwd=project.project, check=True)
    included = tmp_path / "statement.pxi"
    project.lay({"ext.pyx": PYX.format(step=f'include "{included}"'), "tests/test_it.py": TESTS})
    for statement, code in (("n += 1", 1), ("pass", 0)):
        included.write_text(f"cdef void step():\n    global n\n    {statement}\n")
        project.test(expect=code)


MESON = """
    project('ext', 'c', 'cython')
    python = import('python').find_installation(pure: false)
    python.extension_module('ext', 'ext.pyx', cython_args: ['-I', '{outside}'], install: true)
"""


def test_what_a_cython_under_meson_read_is_in_the_key(trap, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    project = trap(
        {
            "pyproject.toml": "[build-system]\nrequires = ['meson-python', 'cython']\n"
            "build-backend = 'mesonpy'\n[project]\nname = 'ext'\nversion = '1'",
            "meson.build": MESON.format(outside=outside),
            "ext.pyx": PYX.format(step="from counting cimport add\n    cdef void step(): add(&n)"),
            "ext.c": None,
            "tests/test_it.py": TESTS,
        }
    )
    for statement, code in (("pass", 0), ("at[0] += 1", 1)):
        (outside / "counting.pxd").write_text(f"cdef inline void add(long* at):\n    {statement}\n")
        project.test(expect=code)
    assert project.toolkit("build-tsan", "--json", expect=0).statuses["ext"] == "cached"


def with_setup(more=""):
    module = f'Extension("ext", ["ext.c", "other.c"], {more})'
    return f"from setuptools import *\nsetup(py_modules=[], ext_modules=[{module}])"


def edit_twice(trap, files, first, second):
    """The first edit of bump.h leaves the code clean, and the second gives it a race."""
    unique = {"other.c": f"int other_{uuid.uuid4().hex};", "tests/test_it.py": TESTS}
    project = trap({"setup.py": with_setup(), "ext.c": extension("bump.h"), **unique, **files})
    project.toolkit("build-tsan", expect=0)
    project.lay({"bump.h": first}).test(expect=0)
    built = project.lay({"bump.h": second}).toolkit("build-tsan", "--json", expect=0)
    key = built.json["steps"][-1]["key"]
    assert project.test(expect=1).functions("test_bump") == {"bump"}
    return project, (project.toolkit.cache / "logs" / f"ext-{key[:12]}.log").read_text()


def test_a_further_edit_runs_only_the_commands_that_it_affects(trap):
    project, log = edit_twice(trap, {"bump.h": ATOMIC, "racy.h": ATOMIC}, f"{ATOMIC}//", RACY)
    assert "making ext.o again" in log and "other.o" not in log and "back end" not in log

    project.lay({"bump.h": '#include "racy.h"'}).test(expect=0)
    project.lay({"racy.h": RACY}).test(expect=1)
    assert "bump.h:1" in project.lay({"bump.h": "a typo"}).test(expect=3).output
    project.lay({"bump.h": ATOMIC + "\n"}).test(expect=0)


def test_an_edit_of_a_file_that_setup_py_reads_runs_the_back_end(trap):
    switched = f"#if SWITCH\n{RACY}#else\n{ATOMIC}#endif\n"
    macros = '[("SWITCH", str(int("racy" in open("bump.h").read())))]'
    files = {"setup.py": with_setup(f"define_macros={macros}"), "bump.h": switched}
    assert "back end" in edit_twice(trap, files, f"{switched}//", f"{switched}// racy")[1]
