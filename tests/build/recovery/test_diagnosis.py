"""A failed build's first line, with a real apt on a mirror in a folder."""

import gzip
import hashlib
import os
import platform
import shutil
import subprocess
import uuid

import pytest

from ci_toolkit.build.recovery.diagnosis import diagnose
from ci_toolkit.build.recovery.missing_packages import PackageFinder, missing_in
from tests.build.plans import CLANG
from tests.repositories import write_files

pytestmark = pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt")

LIBRARIES = f"usr/lib/{platform.machine()}-linux-gnu"
CONTENTS = f"""\
usr/bin/frobgen                          devel/frobgen-extra,devel/frobgen
usr/include/frob/frob.h                  libdevel/libfrob-dev
usr/include/knob-2/knob.h                libdevel/libknob-dev
usr/include/one/config.h                 libdevel/libone-dev
usr/include/other/config.h               libdevel/libother-dev
usr/include/tucked/away.h                admin/dpkg
{LIBRARIES}/cmake/Frob/FrobConfig.cmake  libdevel/libfrob-cmake
{LIBRARIES}/libfrob.so                   libdevel/libfrob-dev
{LIBRARIES}/pkgconfig/frob-2.0.pc        libdevel/libfrob-dev
usr/lib/llvm-9/lib/libpar.so             libdevel/libpar-9-dev
usr/lib/llvm-{CLANG.major}/lib/libpar.so libdevel/libpar-{CLANG.major}-dev
usr/share/doc/frob/include/absent.h      doc/frob-doc
"""


def mirror(folder, contents, *, place="main/", packages=""):
    """The variables with which apt knows this mirror alone."""
    machine = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    files = {
        f"{place}Contents-{machine}": contents.encode(),
        f"{place}Contents-{machine}.gz": gzip.compress(contents.encode()),
        f"main/binary-{machine}/Packages": packages.encode(),
    }
    release = f"Suite: here\nComponents: main\nArchitectures: {machine}\nSHA256:\n"
    for name, content in files.items():
        (folder / "dists/here" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "dists/here" / name).write_bytes(content)
        release += f" {hashlib.sha256(content).hexdigest()} {len(content)} {name}\n"
    settings = {
        "Dir::Etc::sourcelist": folder / "sources.list",
        "Dir::Etc::sourceparts": "-",
        "Dir::Etc::parts": "-",
        "Dir::State::lists": folder / "lists",
        "Dir::Cache": folder / "lists",
    }
    texts = {
        "dists/here/Release": release,
        "sources.list": f"deb [trusted=yes] copy:{folder} here main\n",
        "apt.conf": "".join(f'{name} "{value}";\n' for name, value in settings.items()),
        "lists/partial/.keep": "",
    }
    return {"APT_CONFIG": str(write_files(folder, texts) / "apt.conf")}


@pytest.fixture
def cause(store, tmp_path, monkeypatch, request):
    place = getattr(request, "param", "main/")
    monkeypatch.setenv("APT_CONFIG", mirror(tmp_path / "m", CONTENTS, place=place)["APT_CONFIG"])
    source = write_files(tmp_path / "src", {"a.c": ""})
    finder = PackageFinder(store, CLANG.major)
    return lambda output, *more: diagnose(output, "3.13", finder, source, more)


@pytest.mark.parametrize("cause", ["main/", ""], ids=["debian", "ubuntu"], indirect=True)
def test_what_is_missing_is_turned_into_its_package(cause):
    for output, package in {
        "a.c:1:10: fatal error: 'frob/frob.h' file not found": "libfrob-dev",
        "/tmp/gone.c:2:18: fatal error: 'knob.h' file not found": "libknob-dev",
        "ld.lld: error: unable to find library -lfrob": "libfrob-dev",
        "ld.lld: error: unable to find library -lpar": f"libpar-{CLANG.major}-dev",
        "Package 'frob-2.0', required by 'virtual:world', not found": "libfrob-dev",
        'meson.build:3:6: ERROR: Dependency "frob-2.0" not found, tried cmake': "libfrob-dev",
        "CMake Error at x:1 (message):\n  Could NOT find FROB (missing: A)": "libfrob-cmake",
        "/bin/sh: 1: frobgen: not found": "frobgen",
        "make[1]: frobgen: No such file or directory": "frobgen",
        "error: [Errno 2] No such file or directory: 'frobgen'": "frobgen",
    }.items():
        found = cause(output)
        assert found.packages == (package,), output
        assert package in found.fact
        assert "--install-deps" in found.advice
    assert cause("error: install frob first", "frob-2.0").packages == ("libfrob-dev",)


def test_nothing_is_installed_on_a_guess(cause):
    for header in ("absent.h", "config.h"):
        found = cause(f"a.c:1:10: fatal error: '{header}' file not found")
        assert (found.fact, found.packages) == (f"it did not find the header {header}", ())
    assert (
        "CPPFLAGS=-I/usr/include/tucked" in cause("a.c:1:1: error: 'away.h' file not found").advice
    )
    assert missing_in("sh: 1: sh: not found") == []


def test_a_mirror_that_is_out_of_step_is_named_as_the_cause(cause, store, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(store.progress, "warn", warnings.append)
    indexes = {file: file.read_bytes() for file in tmp_path.glob("m/dists/here/main/Contents-*")}
    for file in indexes:
        file.write_bytes(gzip.compress(b"newer"))
    output = "ld.lld: error: unable to find library -lfrob"
    assert cause(output).packages == ()
    assert "Failed to fetch" in warnings[0]

    warnings.clear()
    for file, content in indexes.items():
        file.write_bytes(content)
    assert (cause(output).packages, warnings) == (("libfrob-dev",), [])


@pytest.mark.parametrize("output", ["cannot find -lomp", "error: 'omp.h' file not found"])
def test_the_compilers_openmp_is_named_without_the_index(store, tmp_path, monkeypatch, output):
    listed = "Package: libomp-99-dev\nVersion: 1\nArchitecture: all\nFilename: it.deb\n"
    monkeypatch.setenv("APT_CONFIG", mirror(tmp_path / "m", "", packages=listed)["APT_CONFIG"])
    subprocess.run(["apt-get", "update"], check=True)
    for version, package in {"99": "libomp-99-dev", "98": ""}.items():
        (found,) = PackageFinder(store, version).locate(missing_in(output))
        assert found.package == package


def test_a_probe_does_not_hide_the_real_error(cause):
    probe = "/tmp/gone.c:1:10: fatal error: 'frob/frob.h' file not found\n"
    found = cause(
        f"{probe}a.c:7:3: error: call to undeclared function '_PyOld'; ISO C99 and later x"
    )
    assert found.fact == "a.c:7 does not compile: call to undeclared function '_PyOld'"
    assert (found.packages, "does not declare _PyOld" in found.advice) == ((), True)
    assert cause("Traceback:\nRuntimeError: no luck\n").fact == "RuntimeError: no luck"


def test_only_strictness_is_relaxed(cause):
    def flags(*tags):
        output = "".join(f"a.c:1:1: error: so [{tag}]\n" for tag in tags)
        return cause(output).lenient_flags

    assert flags("-Wint-conversion", "-Werror,-Wshadow") == (
        "-Wno-error=int-conversion",
        "-Wno-error=shadow",
    )
    assert flags("-Wint-conversion", "-Wimplicit-function-declaration") == ()


@pytest.mark.parametrize(
    ("line", "hinted"),
    [
        ('error: "The free-threaded build requires CPython 3.14 or newer"', True),
        ("ValueError: this is not supported on Python 3.14 and older", False),
        ("error: Python 3.9 or newer is required", False),
        ("/usr/include/python3.14/x.h:1: error: Python object expected", False),
    ],
)
def test_only_a_complaint_about_a_newer_python_gives_that_hint(cause, line, hinted):
    assert ("--python 3.14" in cause(line).advice) == hinted


def test_only_names_in_cpythons_style_count_as_missing(cause):
    output = """a.c:1:1: error: call to undeclared function 'PyUnstable_EnableTryIncRef'; ISO C99
    a.c:2:1: fatal error: 'internal/pycore_stackref.h' file not found
    a.c:3:1: fatal error: 'zlib.h' file not found
    a.c:4:1: error: use of undeclared identifier 'count'"""
    assert cause(output).missing_api == ("PyUnstable_EnableTryIncRef", "pycore_stackref.h")


@pytest.mark.e2e
@pytest.mark.skipif(os.geteuid() != 0, reason="installs a package")
def test_install_deps_supplies_a_header_that_no_recipe_lists(toolkit, copy_project, tmp_path):
    name = f"ci-toolkit-test-{uuid.uuid4().hex[:8]}"
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\n"
    files = {"DEBIAN/control": control, f"usr/include/{name}.h": "#define ANSWER 42\n"}
    deb = write_files(tmp_path / "m", {".keep": ""}) / "it.deb"
    subprocess.run(["dpkg-deb", "-b", write_files(tmp_path / "deb", files), deb], check=True)
    listed = f"{control}Filename: it.deb\nSize: {deb.stat().st_size}\n"
    listed += f"SHA256: {hashlib.sha256(deb.read_bytes()).hexdigest()}\n"
    env = mirror(deb.parent, f"usr/include/{name}.h libdevel/{name}\n", packages=listed)
    (deb.parent / "lists/archives/partial").mkdir(parents=True)
    code = f"#include <{name}.h>\nint answer(void) {{ return ANSWER; }}\n"
    project = write_files(copy_project("tiny"), {"answer.c": code})
    try:
        refused = toolkit("build-tsan", cwd=project, env=env, expect=3).stderr
        (first,) = [line for line in refused.splitlines() if "Building tiny failed" in line]
        assert f"(Debian's {name}). Add --install-deps" in first
        toolkit("build-tsan", "--install-deps", cwd=project, env=env, expect=0)
    finally:
        subprocess.run(["dpkg", "--purge", name], capture_output=True)
