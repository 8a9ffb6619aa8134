"""Code that a test compiles is instrumented, whichever compiler the test finds."""

import pytest

from ci_toolkit.build.toolchain import candidates

pytestmark = pytest.mark.e2e

MESON = """
    project('made', 'c', 'cython', default_options: ['werror=true'])
    python = import('python').find_installation()
    python.extension_module('made', 'made.pyx')
    run_command(python, '-c', 'import ctypes; ctypes.CDLL(None).__tsan_flush_memory', check: true)
"""
PYX = """
    # cython: freethreading_compatible=True
    cdef long count
    def racy():
        global count
        count += 1
    def safe():
        return count
"""
C = """
    #ifdef __cplusplus
    extern "C" {
    #endif
    static long count, careful;
    void racy(void) { count++; }
    void safe(void) { __atomic_fetch_add(&careful, 1, __ATOMIC_RELAXED); }
    #ifdef __cplusplus
    }
    #endif
"""
FORTRAN = """
    subroutine racy() bind(c)
        integer, save :: count = 0
        count = count + 1
    end subroutine
    subroutine safe() bind(c)
        integer :: count
        count = 1
    end subroutine
"""
COMMANDS = {
    "gcc": "gcc -shared -fPIC -Wl,--no-undefined $HERE/made.c -o libmade.so",
    "cxx": "c++ -fPIC -xc++ -c $HERE/made.c && c++ -shared made.o -o libmade.so",
    "clang": f"{next(candidates()).path.name} -Werror -shared -fPIC $HERE/made.c -o libmade.so",
    "fortran": "gfortran -shared -fPIC $HERE/made.f90 -o libmade.so",
}
TESTS = f"""
    import ctypes, os, subprocess, sys
    import pytest
    import ext
    from both import both

    def shell(command, folder):
        variables = os.environ | {{"HERE": os.path.dirname(__file__)}}
        subprocess.run(command, shell=True, cwd=folder, env=variables, check=True)

    COMMANDS = {COMMANDS!r}

    @pytest.mark.parametrize("function", ["safe", "racy"])
    @pytest.mark.parametrize("way", COMMANDS)
    def test_library(way, function, tmp_path):
        shell(COMMANDS[way], tmp_path)
        both(getattr(ctypes.CDLL(tmp_path / "libmade.so"), function))

    def test_meson(tmp_path):
        shell("meson setup . $HERE && meson compile", tmp_path)
        sys.path.append(str(tmp_path))
        import made
        both(made.safe)
        both(made.racy)

    @pytest.mark.parametrize("flags", ["", "-static", "-fsanitize=undefined"])
    def test_program(flags, tmp_path):
        (tmp_path / "main.c").write_text("int n; int main(void) {{ return n; }}")
        shell(f"cc -v && cc {{flags}} -c main.c && cc {{flags}} main.o && ./a.out", tmp_path)
"""


@pytest.fixture(scope="module")
def run(trap):
    sources = {"meson.build": MESON, "made.pyx": PYX, "made.c": C, "made.f90": FORTRAN}
    files = {f"tests/{name}": text for name, text in {**sources, "test_it.py": TESTS}.items()}
    return trap(files).test("--with=meson", "--with=ninja", "--with=cython", expect=1)


def test_the_run_is_complete_and_only_the_races_fail(run):
    assert not run.report["problems"]
    failed = {name for name, outcome in run.outcomes.items() if outcome != "passed"}
    assert failed == {"test_meson", *(f"test_library[{way}-racy]" for way in COMMANDS)}


@pytest.mark.parametrize("way", COMMANDS)
def test_a_race_shows_and_its_twin_is_clean(run, way):
    assert "racy" in run.functions(f"test_library[{way}-racy]")
    assert not run.functions(f"test_library[{way}-safe]")


def test_meson_and_cython_build_for_the_instrumented_interpreter(run):
    (function,) = run.functions("test_meson")
    assert "racy" in function
