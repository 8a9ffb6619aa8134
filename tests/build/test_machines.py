"""What differs among machines: package managers, compilers' layouts and randomized addresses."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from ci_toolkit.build import launcher, system, toolchain
from ci_toolkit.build.planning.keys import system_inputs
from ci_toolkit.sources import apt
from tests.repositories import write_files


def programs(folder, monkeypatch, scripts):
    for name, body in scripts.items():
        write_files(folder, {name: f"#!/bin/sh\n{body}\n"})
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CC", raising=False)


def test_without_dpkg_libraries_are_known_by_their_headers(tmp_path, monkeypatch):
    programs(tmp_path, monkeypatch, {})
    monkeypatch.setattr(system, "header_folders", lambda: [tmp_path])
    wanted = ["libssl-dev", "libunheard-of-dev"]
    machine = system.diagnose(wanted, compiles=False)
    assert machine.lacks == ("libssl-dev",) and "openssl/opensslv.h" in machine.as_error().hint
    keys = [system_inputs(wanted, None)]
    for version in ("3.0", "3.5"):
        write_files(tmp_path, {"openssl/opensslv.h": version})
        keys.append(system_inputs(wanted, None))
    assert system.diagnose(wanted, compiles=False).lacks == ()
    assert keys[0] != keys[1] != keys[2]


@pytest.mark.parametrize(("installed", "lacks"), [(19, ()), (18, ("the ThreadSanitizer runtime",))])
def test_only_its_own_runtime_makes_a_clang_complete(tmp_path, monkeypatch, installed, lacks):
    answer = f"[ $1 = --version ] && echo clang version 19.1.7 || echo {tmp_path}/lib/clang/19"
    names = ("clang", "clang++", "ld.lld", "llvm-symbolizer")
    programs(tmp_path / "bin", monkeypatch, dict.fromkeys(names, answer))
    runtime = f"lib/clang/{installed}/lib/linux/libclang_rt.tsan-{platform.machine()}.a"
    write_files(tmp_path, {runtime: ""})
    assert [one.lacks for one in toolchain.candidates()] == [lacks]


def test_apt_is_kept_from_asking_behind_sudo(tmp_path, monkeypatch):
    (tmp_path / "env").symlink_to(shutil.which("env"))
    scripts = {"sudo": 'exec env -i PATH="$PATH" "$@"', "apt-get": 'echo "$1:$DEBIAN_FRONTEND"'}
    programs(tmp_path, monkeypatch, scripts)
    monkeypatch.setattr(system.os, "geteuid", lambda: 1000)
    output = subprocess.check_output(system.install_command(["make"]), shell=True, text=True)
    assert "install:noninteractive" in output


@pytest.mark.e2e
def test_a_list_of_mirrors_gives_addresses_that_can_be_fetched(tmp_path, monkeypatch):
    files = {
        "mirrors.txt": "# near\nhttp://a.example/ubuntu/\tpriority:1\n\nhttps://b.example/ubuntu\n",
        "sources.list": f"deb mirror+file:{tmp_path}/mirrors.txt noble main\n",
        "apt.conf": f'Dir::Etc "{tmp_path}";',
    }
    monkeypatch.setenv("APT_CONFIG", str(write_files(tmp_path, files) / "apt.conf"))
    assert list(apt.pool_addresses("pool/x.dsc")) == [
        "http://a.example/ubuntu/pool/x.dsc",
        "https://b.example/ubuntu/pool/x.dsc",
    ]


@pytest.mark.e2e
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the range is that of x86-64")
def test_the_sanitizer_starts_where_randomizing_cannot_be_turned_off(toolkit, store, tmp_path):
    tools, narrow = system.diagnose(()).toolchain, tmp_path / "narrow"
    subprocess.run(
        [tools.cc, Path(__file__).with_name("narrow_layout.c"), "-o", narrow], check=True
    )
    probe = launcher._probe(store, tools)

    def failures(*command):
        return sum(bool(subprocess.run(command, capture_output=True).returncode) for _ in range(20))

    assert failures(narrow, probe) > 0
    assert failures(narrow, *launcher._PRELOADING, probe.with_name("address_layout.so"), probe) == 0
    # The interpreter needs no launcher, so a test's child with no variables starts too.
    loop = f"for n in 1 2 3 4 5 6 7 8; do {narrow} env -i $(command -v python) -V || exit; done"
    assert toolkit("run", "cpython", "--", "sh", "-c", loop, expect=0).stdout.count("Python") == 8
