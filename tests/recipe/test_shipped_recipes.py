"""NumPy, JAX, CPython's own suite and released packages. They need the index and many minutes."""

import subprocess
import tarfile

import pytest

from tests.repositories import unpack_shipped, write_files

pytestmark = [pytest.mark.e2e, pytest.mark.slow]

JAX_TEST = """
import threading
import jax, numpy

def test_threads_trace_one_function_for_many_shapes():
    function, barrier = jax.jit(lambda x: x + 1), threading.Barrier(4)

    def trace(first):
        with jax.explain_cache_misses(True):
            barrier.wait()
            for size in range(first, 100, 4):
                function.trace(numpy.zeros(size, "float32"))

    threads = [threading.Thread(target=trace, args=[first]) for first in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""
MULTIDICT_TEST = """
import threading, time
from multidict import MultiDict

def test_each_thread_fills_its_own():
    barrier = threading.Barrier(2)

    def fill():
        barrier.wait()
        own, deadline = MultiDict(), time.monotonic() + 0.3
        while time.monotonic() < deadline:
            own.add("key", 1)

    threads = [threading.Thread(target=fill) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""
MATMUL_TEST = """
import numpy, threading

def test_each_thread_multiplies_its_own():
    barrier = threading.Barrier(4)

    def multiply():
        own = numpy.ones((64, 64))
        barrier.wait()
        assert numpy.matmul(own, own)[0, 0] == 64

    threads = [threading.Thread(target=multiply) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""
OPENBLAS = ("--option=numpy.blas=instrumented", "--option=numpy.simd=off")


def test_numpys_threading_tests_are_clean_on_openblas(toolkit, tmp_path):
    write_files(tmp_path, {"test_matmul.py": MATMUL_TEST})
    tests = ("numpy._core.tests.test_multithreading", tmp_path / "test_matmul.py")
    report = toolkit("test", "numpy", *OPENBLAS, "--json", "--", *tests, expect=0).json
    assert report["outcomes"]["passed"] > 20
    modules = report["environment"]["modules"]
    assert [one["instrumented"] for one in modules if one["owner"] == "openblas"] == [True]


def test_a_race_in_openblas_shows_at_its_line(toolkit, tmp_path):
    source = unpack_shipped("openblas", toolkit.cache, tmp_path / "openblas")
    gemm = source / "interface/gemm.c"
    before, mark, after = gemm.read_text().partition("PRINT_DEBUG_CNAME;")
    gemm.write_text(f"{before}{mark} static volatile long calls; calls++;{after}")
    test = write_files(tmp_path, {"test_matmul.py": MATMUL_TEST}) / "test_matmul.py"
    planted = (*OPENBLAS, f"--source=openblas={source}")
    (finding,) = toolkit("test", "numpy", *planted, "--json", "--", test, expect=1).json["findings"]
    assert finding["owner"] == "openblas"
    places = {(one["function"], one["file"], one["line"]) for one in finding["locations"]}
    assert places == {("cblas_dgemm", "openblas/interface/gemm.c", before.count("\n") + 1)}


def test_numpys_shards_hold_exactly_what_pytest_collects(toolkit):
    for number, out in ((1, "a"), (2, "b")):
        toolkit("test", "numpy", f"--shard={number}/2", f"--out={out}", "--", "numpy.polynomial")
    merged = toolkit("report", "a", "b", "--json", expect=0).json
    collect = ("pytest", "--collect-only", "-q", "--rootdir=/", "--pyargs", "numpy.polynomial")
    listed = toolkit("run", "numpy", "--", *collect, expect=0).stdout.splitlines()
    plain = sorted(line.partition("site-packages/")[2] for line in listed if "::" in line)
    assert [test["id"] for test in merged["tests"]] == plain
    assert len(plain) > 500
    toolkit("report", "a", expect=3)


def test_the_exported_pip_installs_the_instrumented_numpy(toolkit, tmp_path):
    toolkit("export", "numpy", "--out=exported", expect=0)
    with tarfile.open(tmp_path / "exported/python-tsan.tar.gz") as tarball:
        tarball.extractall(tmp_path / "elsewhere", filter="tar")
    python, index = tmp_path / "elsewhere/python/bin/python3", tmp_path / "exported/simple"
    install = ("pip", "--isolated", "install", "--no-compile", "-i", index.as_uri(), "numpy")
    subprocess.run([python, "-m", *install], check=True)
    asked = "import numpy; print(numpy._core._multiarray_umath.__file__)"
    file = subprocess.check_output([python, "-c", asked], text=True).strip()
    assert file.startswith(str(tmp_path / "elsewhere"))
    assert b"__tsan_func_entry" in (tmp_path / file).read_bytes()


def test_the_stock_jaxlib_is_named_and_its_reports_are_unverified(toolkit):
    done = toolkit("test", "jax", "--prebuilt=jaxlib", "--json", expect=0)
    report = done.json
    assert "found:" not in done.stderr
    assert report["outcomes"] == {"passed": 8}
    assert "jaxlib" in report["environment"]["uninstrumented"]
    assert "numpy" not in report["environment"]["uninstrumented"]
    assert "jaxlib" in [group["library"] for group in report["unverified"]]
    assert "Prebuilt, and so not checked: jaxlib." in report["notes"]


@pytest.mark.parametrize(("version", "code"), [("0.7.2", 1), ("0.8.0", 0)])
def test_an_exception_in_jaxs_threads_fails_the_test(toolkit, tmp_path, version, code):
    write_files(tmp_path, {"test_trace.py": JAX_TEST})
    done = toolkit("test", f"--with=jax=={version}", "--prebuilt=jaxlib", "--json", expect=code)
    (test,) = done.json["tests"]
    assert ("changed size during iteration" in test.get("message", "")) == bool(code)


def test_cpythons_own_tests(toolkit):
    done = toolkit("test", "cpython", "--json", "--", "test_threading", "test_queue")
    assert done.json["problems"] == []
    assert done.json["outcomes"]["passed"] > 300


@pytest.mark.parametrize(("version", "owners"), [("6.6.4", {"multidict"}), ("6.9.0", set())])
def test_multidicts_version_counter(toolkit, tmp_path, version, owners):
    recipe = f"version: {version}\nsource: {{pypi: multidict}}\nsuites: {{default: {{files: t}}}}\n"
    files = {"multidict.yaml": f"name: multidict\n{recipe}", "t/test_fill.py": MULTIDICT_TEST}
    write_files(tmp_path, files)
    findings = toolkit("test", "multidict.yaml", "--json", expect=len(owners)).json["findings"]
    assert {finding["owner"] for finding in findings} == owners
    assert any("NEXT_VERSION" in finding["functions"] for finding in findings) == bool(owners)


def test_markupsafe_is_clean_in_four_threads(toolkit, tmp_path):
    recipe = "version: 3.0.4\nsource: {pypi: markupsafe}\nsuites: {default: {directory: source}}\n"
    write_files(tmp_path, {"markupsafe.yaml": f"name: markupsafe\n{recipe}"})
    report = toolkit("test", "markupsafe.yaml", "--threads=4", "--json", expect=0).json
    assert report["outcomes"]["passed"] > 70
