"""The code that ran is the code that was built, and the sanitizer saw it."""

import shutil

import pytest

from ci_toolkit.build.toolchain import candidates

pytestmark = pytest.mark.e2e

GCC, CLANG = shutil.which("gcc"), next(candidates()).path
PARTS = ("foreign", "archived", "partial", "ignored", "unwatched", "bypassed")


def part(name):
    return f"long {name}_count; void {name}(void) {{ {name}_count++; }}"


def of_parts(setup):
    """An extension in which each function races in one object. `setup` makes `objects`."""
    racy = "".join(f"void {name}(void); RACY(call_{name}, {name}())\n" for name in PARTS)
    methods = ", ".join(f"METHOD(call_{name})" for name in PARTS)
    tests = "".join(f"def test_{name}(): both(ext.call_{name})\n" for name in PARTS)
    return {
        **{f"vendor/{name}.c": part(name) for name in PARTS},
        "ext.c": f'#include "ext.h"\n{racy}MODULE({methods})',
        "ignore.txt": "src:*\n",
        "tests/test_it.py": f"import ext\nfrom both import both\n{tests}",
        "setup.py": (
            "import subprocess, setuptools\n"
            "def run(command): subprocess.run(command, shell=True, check=True)\n"
            "def make(name, compiler): run(f'{compiler} -fPIC -c vendor/{name}.c -o {name}.o')\n"
            f"{setup}\n"
            "setuptools.setup(py_modules=[], ext_modules=["
            "setuptools.Extension('ext', ['ext.c'], extra_objects=objects)])"
        ),
    }


BUILD = f"""
make('foreign', '{{other}}')
make('archived', '{{other}}')
run('{shutil.which("strip")} --strip-debug archived.o && ar rcs libstock.a archived.o')
make('partial', '{{other}}')
make('ignored', 'cc -fsanitize-ignorelist=ignore.txt')
run('ld -r partial.o ignored.o -o joined.o')
make('unwatched', 'cc -fno-sanitize-thread-memory-access')
make('bypassed', '{CLANG} -g -fsanitize=thread -mllvm -tsan-instrument-memory-accesses=0')
objects = ['foreign.o', 'libstock.a', 'joined.o', 'unwatched.o', 'bypassed.o']
"""


def test_each_object_is_judged_and_no_flag_blinds_one(trap):
    project = trap(of_parts(BUILD.format(other=GCC)))
    run = project.test(expect=3)
    (problem,) = run.report["problems"]
    assert "vendor/archived.c, vendor/foreign.c and vendor/partial.c would go unseen" in problem
    assert {name for name in PARTS if run.functions(f"test_{name}")} == set(PARTS[3:])
    project.lay({"ci-toolkit.yaml": "build: {uninstrumented: ['vendor/*']}"})
    assert "vendor/foreign.c" in project.test(expect=1).notes


def test_with_our_compiler_every_object_is_seen(trap):
    run = trap(of_parts(BUILD.format(other="cc"))).test(expect=1)
    assert all(run.functions(f"test_{name}") for name in PARTS)


def test_fortran_is_named_also_when_another_compiler_links(trap):
    setup = f"""
        import os, subprocess, setuptools
        subprocess.run(["gfortran", "-fPIC", "-c", "solver.f90"], check=True)
        os.environ["LDSHARED"] = "{GCC} -shared -fno-sanitize=thread"
        setuptools.setup(py_modules=[], ext_modules=[
            setuptools.Extension("ext", ["ext.c", "a.c", "b.c"], extra_objects=["solver.o"])])
    """
    solver = "subroutine solve(n)\ninteger :: n\nn = n + 1\nend subroutine\n"
    tests = "import ext\ndef test_it(): pass"
    run = trap({"setup.py": setup, "solver.f90": solver, "tests/test_it.py": tests}).test(expect=3)
    assert "Races in solver.f90 would go unseen" in run.problems


@pytest.mark.parametrize("linked", ["kernel.s", "kernel.o"])
def test_assembly_is_a_note_also_when_the_link_assembles_it(trap, linked):
    setup = f"""
        import subprocess, setuptools
        subprocess.run(["cc", "-c", "kernel.s"], check=True)
        setuptools.setup(py_modules=[], ext_modules=[
            setuptools.Extension("ext", ["ext.c", "a.c", "b.c"], extra_objects=["{linked}"])])
    """
    kernel = ".text\n.globl kernel\nkernel: ret\n"
    tests = "import ext\ndef test_it(): pass"
    run = trap({"setup.py": setup, "kernel.s": kernel, "tests/test_it.py": tests}).test(expect=0)
    assert "are not instrumented: kernel.s." in run.notes


LOADS = """
    import ctypes, ext, os, subprocess, sys, tempfile

    def test_in_the_worker():
        with tempfile.TemporaryDirectory() as folder:
            command = "{compiler} -shared -fPIC -xc -o".split()
            subprocess.run([*command, f"{{folder}}/libhere.so", "-"], input=b"int n;", check=True)
            ctypes.CDLL(f"{{folder}}/libhere.so")

    def test_in_a_child(tmp_path):
        command = "{compiler} -shared -fPIC -xc -o".split()
        subprocess.run([*command, tmp_path / "there.bin", "-"], input=b"int n;", check=True)
        code = f"import ctypes; ctypes.CDLL('{{tmp_path}}/there.bin')"
        subprocess.run([sys.executable, "-c", code], env={{}}, check=True)
"""


def test_a_library_that_ctypes_loads_is_judged(trap):
    run = trap({"tests/test_it.py": LOADS.format(compiler=GCC)}).test(expect=3)
    assert [problem.split()[2] for problem in run.report["problems"]] == ["libhere.so", "there.bin"]
    trap({"tests/test_it.py": LOADS.format(compiler=f"{CLANG} -fsanitize=thread")}).test(expect=0)


def test_a_namesake_of_the_extension_does_not_count_as_loaded(trap, tmp_path):
    project = trap({"tests/test_it.py": "def test_it(): import ext"})
    code = "import sysconfig as s; print(s.get_path('include'), s.get_config_var('EXT_SUFFIX'))"
    build = f'set -- $(python -c "{code}"); {GCC} -shared -fPIC -I$1 *.c -o {tmp_path}/ext$2'
    project.toolkit("run", "--", "sh", "-c", build, expect=0)
    project.lay(
        {
            "tests/test_it.py": f"import sys\nsys.path.insert(0, '{tmp_path}')\n"
            + "def test_it(): import ext"
        }
    )
    assert "No test loaded the native code of ext" in project.test(expect=3).problems


FALLS_BACK = """
    def test_it():
        try:
            import ext
        except ImportError:
            pass
"""


def test_an_import_that_failed_does_not_count_as_loaded(trap):
    module = """
        #include <Python.h>
        PyMODINIT_FUNC PyInit_ext(void) {
            static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext"};
            if (getenv("REFUSE")) return PyErr_Format(PyExc_ImportError, "no");
            return PyModuleDef_Init(&definition);
        }
    """
    # Its name is computed, so only the wheel tells it.
    setup = """
        from setuptools import Extension, setup
        setup(name="e" + "xt", ext_modules=[Extension("ext", ["ext.c"])])
    """
    files = {"ext.c": module, "setup.py": setup, "pyproject.toml": None}
    project = trap({**files, "tests/test_it.py": FALLS_BACK})
    assert "No test loaded the native code" in project.test("--env=REFUSE=1", expect=3).problems
    project.test(expect=0)


@pytest.mark.parametrize(("body", "code"), [("pass", 3), ("import ext", 0)])
def test_an_empty_shard_does_not_lose_the_check(trap, body, code):
    run = trap({"tests/test_it.py": f"def test_it(): {body}"}).test("--shards", 2, expect=code)
    assert ("No test loaded" in run.problems) == bool(code)


def test_an_optional_extension_that_did_not_compile_is_named(trap):
    setup = """
        from setuptools import Extension, setup
        setup(py_modules=[], ext_modules=[
            Extension("ext", ["ext.c", "a.c", "b.c"]),
            Extension("fast", ["extra/fast.c"], optional=True),
            Extension("linked", ["extra/linked.c"], libraries=LIBRARIES, optional=True),
        ])
    """
    project = trap(
        {
            "setup.py": setup.replace("LIBRARIES", "['absent']"),
            "extra/fast.c": '#include "absent.h"',
            "extra/linked.c": "int linked;",
            "tests/test_it.py": "import ext\ndef test_it(): pass",
        }
    )
    fast, linked = project.test(expect=3).report["problems"]
    assert fast.startswith("extra/fast.c did not compile")
    assert linked.startswith("linked.cpython-")
    project.lay({"setup.py": setup.replace("LIBRARIES", "[]"), "extra/fast.c": "int fast;"})
    assert "No test loaded these parts of ext: fast." in project.test(expect=0).notes


def test_the_gil_stays_off_in_children(trap):
    tests = """
        import ext, os, pytest, shutil, subprocess, sys, venv

        CHILD = "import ext, sys; sys.exit(sys._is_gil_enabled())"

        @pytest.mark.parametrize("flags", [[], ["-I"], ["-E"]])
        @pytest.mark.parametrize("env", [None, {}, {"TSAN_OPTIONS": os.environ["TSAN_OPTIONS"]}])
        def test_off(flags, env):
            subprocess.run([sys.executable, *flags, "-c", CHILD], env=env, check=True)

        def test_without_site():
            find = f"import sys; sys.path += {sys.path!r}; "
            subprocess.run([sys.executable, "-S", "-c", find + CHILD], env={}, check=True)

        def test_in_a_virtual_environment(tmp_path):
            venv.create(tmp_path, symlinks=True)
            shutil.copy(ext.__file__, next(tmp_path.glob("lib/*/site-packages")))
            subprocess.run([tmp_path / "bin/python", "-c", CHILD], env={}, check=True)

        def test_asked_for():
            assert subprocess.run([sys.executable, "-X", "gil=1", "-c", CHILD], env={}).returncode
    """
    assert "asked for the GIL" in trap({"tests/test_it.py": tests}).test(expect=0).notes


BUILDING_ELSEWHERE = """
    import contextlib, os, shutil, tempfile
    from setuptools import build_meta

    def build_wheel(folder, config_settings=None, metadata_directory=None):
        with tempfile.TemporaryDirectory() as scratch:
            with contextlib.chdir(shutil.copytree(".", f"{scratch}/copy")):
                os.rename("ext.c.in", "ext.c")
                return build_meta.build_wheel(folder)
"""


def test_lines_count_when_a_back_end_builds_in_a_copy(trap):
    project = trap(
        {
            "backend/elsewhere.py": BUILDING_ELSEWHERE,
            "ext.c": None,
            "ext.c.in": '#include "ext.h"\nlong n;\nRACY(bump, n++)\nMODULE(METHOD(bump))',
            "tests/test_it.py": "import both, ext\ndef test_bump(): both.both(ext.bump)",
        }
    )
    settings = project.project / "pyproject.toml"
    backend = '"elsewhere"\nbackend-path = ["backend"]'
    settings.write_text(settings.read_text().replace('"setuptools.build_meta"', backend))
    run = project.test(expect=1)
    assert run.report["checked"]["lines"]["raced"] > 0
    assert "3 | RACY(bump, n++)" in run.output
