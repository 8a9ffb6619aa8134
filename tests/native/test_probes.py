"""The C that finds its way in the sanitizer's runtime, against other releases and processors."""

import os
import subprocess
from pathlib import Path

import pytest

from ci_toolkit.build.system import diagnose
from ci_toolkit.shipped import NATIVE
from ci_toolkit.sources.apt import PrivateApt

pytestmark = pytest.mark.e2e

SOURCES = [Path(__file__).with_name("probes.c"), NATIVE / "module/overflow.c"]
QEMU = ["setarch", "-R", "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


@pytest.fixture
def probe(toolkit, tmp_path):
    asking = ("python", "-c", "import sysconfig; print(sysconfig.get_path('include'))")
    copying = f'cp -r "$("$@")" {tmp_path}/include'
    toolkit("run", "cpython", "--", "sh", "-c", copying, "sh", *asking, expect=0)
    tools = diagnose(()).toolchain

    def probe(runtime=tools.runtime, flags=(), through=()):
        compiler = [tools.cc, "-fuse-ld=lld", f"--ld-path={tools.linker}", *flags]
        instrumented = ["-fsanitize=thread", "-fno-sanitize-link-runtime", "-no-pie"]
        linked = ["-Wl,--whole-archive", runtime, "-Wl,--no-whole-archive", "-lm", "-lresolv"]
        program, headers = tmp_path / "probes", [f"-I{NATIVE}", f"-I{tmp_path}/include"]
        subprocess.check_call(
            [*compiler, *instrumented, *headers, *SOURCES, *linked, "-o", program]
        )
        variables = {**os.environ, "TSAN_OPTIONS": "symbolize=0"}
        done = subprocess.run(
            [*through, program], env=variables, capture_output=True, text=True, timeout=600
        )
        assert done.stdout.split() == ["calls", "clock", "unordered", "ordered"], done.stderr
        assert "the stack is too deep for the sanitizer" in done.stderr and done.returncode

    return probe


def test_with_the_machines_runtime(probe):
    probe()


@pytest.mark.slow
@pytest.mark.parametrize("major", [18, 19, 20, 21, 22])
def test_with_other_releases(probe, forge, tmp_path, major):
    packages = forge.resolve("the runtime", [f"compiler-rt_linux-64 {major}.*"])
    runtimes = [one for one in packages if one.name.startswith("compiler-rt")]
    forge.install("the runtime", runtimes, tmp_path / "conda", "/nowhere", step="runtime")
    (runtime,) = (tmp_path / "conda").glob("lib/clang/*/lib/*/libclang_rt.tsan[-.]*a")
    probe(runtime)


@pytest.mark.slow
@pytest.mark.parametrize("major", [19, 22])
def test_on_aarch64_under_emulation(probe, tmp_path, major):
    settings = 'APT::Architectures {"arm64";};\n'
    apt = PrivateApt(
        tmp_path, f'{settings}Acquire::IndexTargets::deb::Packages::DefaultEnabled "true";'
    )
    apt.update()
    apt.run("download", f"libclang-rt-{major}-dev:arm64")
    subprocess.check_call(["dpkg-deb", "--extract", *tmp_path.glob("*.deb"), tmp_path / "debian"])
    (runtime,) = (tmp_path / "debian").rglob("libclang_rt.tsan-aarch64.a")
    # Later releases put the libraries at a third of what they reserve, which must suit the runtime.
    is_old = "version 7." in subprocess.check_output([*QEMU, "--version"], text=True)
    reserving = [] if is_old else ["-R", "0x17b00000000"]
    probe(runtime, ["--target=aarch64-linux-gnu"], [*QEMU, *reserving])
