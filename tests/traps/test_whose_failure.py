"""Failures that would be the runner's do not happen, and all others are told apart."""

import shutil

import pytest

pytestmark = pytest.mark.e2e

SHARES_A_FOLDER = """
    import os, pathlib, tempfile, time
    import ext, pytest

    SCRATCH = pathlib.Path({made})
    SCRATCH.mkdir(exist_ok=True)

    @pytest.mark.parametrize("text", "abcd")
    def test_it(text):
        (SCRATCH / "note").write_text(text)
        time.sleep(0.3)
        assert (SCRATCH / "note").read_text() == text
"""
LOOKS_AROUND = f"""
    import os, subprocess, sys, sysconfig, tempfile
    import ext

    with tempfile.TemporaryDirectory():
        pass

    def test_no_socket():
        links = (f"/proc/self/fd/{{name}}" for name in os.listdir("/proc/self/fd"))
        assert not [one for one in links if os.path.lexists(one) and "socket" in os.readlink(one)]

    def test_compiling_with_the_interpreters_flags_gives_no_warning(tmp_path):
        (tmp_path / "a.c").write_text("int a;")
        command = " ".join(sysconfig.get_config_vars("CC", "CFLAGS")).split()
        subprocess.run([*command, "-Werror", "-c", "a.c"], cwd=tmp_path, check=True)

    def test_embedding(tmp_path):
        (tmp_path / "a.c").write_text(
            '#include <Python.h>\\nint main() {{ Py_Initialize(); '
            'PyRun_SimpleString("import zlib, ext; print(zlib.crc32(bytes(1)))"); '
            'return Py_FinalizeEx(); }}'
        )
        flags = subprocess.getoutput("python3-config --includes --ldflags --embed").split()
        subprocess.run(["{shutil.which("gcc")}", "a.c", *flags], cwd=tmp_path, check=True)
        assert subprocess.check_output(tmp_path / "a.out") == b"3523407757\\n"
"""
FAILS = """
    import ctypes, os, time
    import ext

    SANITIZED, seen = hasattr(ctypes.CDLL(None), "__tsan_flush_memory"), []

    def test_first(): seen.append(1)
    def test_after_another(): assert not seen
    def test_wrong(): assert 1 == 2
    def test_too_large(): assert not SANITIZED
    def test_too_slow():
        while SANITIZED:
            os.truncate(os.environ["CLOCK"], os.path.getsize(os.environ["CLOCK"]) + 600)
            time.sleep(1)
"""
RACES = "import ext\nfrom both import both\ndef test_race(): both(ext.fresh)"


def test_an_exit_handler_that_ends_its_children_finds_no_worker_among_them(trap):
    tidies_up = """
        import atexit, contextlib, glob, os, signal
        import ext

        @atexit.register
        def end_children():
            for pid in map(int, glob.glob("[0-9]*", root_dir="/proc")):
                with contextlib.suppress(ChildProcessError):  # it is no child
                    if not os.waitpid(pid, os.WNOHANG)[0]:
                        os.kill(pid, signal.SIGKILL)
                        os.waitpid(pid, 0)

        def test_it(): pass
    """
    trap({"tests/test_it.py": tidies_up}).test("--timeout", 30, expect=0)


@pytest.mark.parametrize("made", ["tempfile.mkdtemp(dir='.')", "f'work-{os.getpid()}'"])
def test_workers_do_not_share_a_folder_that_an_import_made(trap, made):
    project = trap({"tests/test_it.py": SHARES_A_FOLDER.format(made=made)})
    assert "made a temporary folder" in project.test("--jobs", 2, expect=0).notes


@pytest.mark.parametrize("isolation", ["auto", "fresh"])
def test_a_test_sees_no_socket_of_ours_and_can_embed_python(trap, isolation):
    run = trap({"tests/test_it.py": LOOKS_AROUND}).test("--isolation", isolation, expect=0)
    assert "temporary" not in run.notes


@pytest.fixture(scope="module")
def failing(trap):
    return trap({"tests/test_it.py": FAILS, "tests/test_other.py": RACES}).stop_clock()


def test_each_failure_says_when_it_fails(failing):
    run = failing.test("--jobs", 1, "--", "tests/test_it.py", expect=1)
    assert {name: (test["outcome"], test.get("fails")) for name, test in run.tests.items()} == {
        "test_first": ("passed", None),
        "test_after_another": ("failed", "beside-others"),
        "test_wrong": ("failed", "anyway"),
        "test_too_large": ("failed", "under-the-sanitizer"),
        "test_too_slow": ("timeout", "under-the-sanitizer"),
    }
    assert "(without the sanitizer too)" in run.output


UNLUCKY = """
    import pathlib, random
    import ext

    def test_it():
        first, drawn = pathlib.Path({first!r}), str(random.random())
        if not first.exists():
            first.write_text(drawn)
        assert drawn == first.read_text()
"""


def test_a_failure_is_run_again_with_the_seeds_of_its_round(trap, tmp_path):
    project = trap({"tests/test_it.py": UNLUCKY.format(first=str(tmp_path / "first"))})
    assert project.test("--repeat", 2, expect=1).tests["test_it"]["fails"] == "anyway"


@pytest.mark.parametrize(
    ("tests", "code", "words"),
    [
        ("first or wrong", 0, "1 failed test did not count"),
        ("wrong or race", 1, "1 failed test did not count"),
        ("wrong", 3, "No test passed"),
    ],
)
def test_gating_on_findings_alone(failing, tests, code, words):
    run = failing.test("--fail-on", "findings", "--", "-k", tests, expect=code)
    assert words in run.output
    failing.toolkit("report", run.folder, "--out", run.folder.with_suffix(".again"), expect=code)
