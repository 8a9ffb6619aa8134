"""The toolkit's own toolchain, on a machine whose PATH has no compiler, no dpkg and no apt."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ci_toolkit.cache.store import Store
from ci_toolkit.cache.trees import link_tree
from tests.conftest import PROJECTS, Toolkit
from tests.repositories import write_files
from tests.servers import free_port, nginx, scripted

pytestmark = pytest.mark.e2e

ROOT = Path(__file__).parents[2]
HIDDEN = re.compile(
    r"(.*-linux-gnu-)?(clang|llvm|ld|lld|gcc|g\+\+|gfortran|cc$|c\+\+|cpp|c89|c99|ccache|g?make|ninja"
    r"|pkg-?conf|patch$|dpkg|apt|ar$|as$|nm$|obj|ranlib|readelf|strip)"
)
BINDING = {
    "setup.py": """
from setuptools import Extension, setup
setup(name="binding", ext_modules=[Extension("binding", ["binding.cc"], libraries=["yaml", "z"])])
""",
    "binding.cc": """
#include <Python.h>
#include <string>
#include <yaml.h>
#include <zlib.h>
static PyObject *versions(PyObject *, PyObject *) {
    auto both = std::string(yaml_get_version_string()) + " " + zlibVersion();
    return PyUnicode_FromString(both.c_str());
}
static PyMethodDef methods[] = {{"versions", versions, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "binding", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_binding() { return PyModuleDef_Init(&module), PyModule_Create(&module); }
""",
    "tests/test_binding.py": """
import bz2, ctypes, curses, lzma, readline, sqlite3, ssl, subprocess, _uuid, zlib
import binding

def test_the_machines_library_and_ours():
    assert binding.versions().startswith("0.2.") and binding.versions().endswith(zlib.ZLIB_VERSION)
    assert ssl.create_default_context().get_ca_certs()

def test_a_test_can_compile(tmp_path):
    (tmp_path / "seven.c").write_text("int seven(void) { return 7; }")
    subprocess.check_call(["cc", "-shared", "-fPIC", "seven.c", "-o", "seven.so"], cwd=tmp_path)
    assert ctypes.CDLL(tmp_path / "seven.so").seven() == 7
""",
}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """The variables of such a machine."""
    folder = tmp_path_factory.mktemp("bin")
    for program in Path("/usr/bin").iterdir():
        if not HIDDEN.match(program.name):
            (folder / program.name).symlink_to(program)
    return {"PATH": str(folder)}


@pytest.fixture(scope="module")
def published(shared_cache, bare, tmp_path_factory):
    """A folder whose `files` are a static cache with CPython."""
    folder = tmp_path_factory.mktemp("published")
    pushing = ("--remote-cache", folder / "files", "--push")
    Toolkit(shared_cache, PROJECTS)("build-tsan", "cpython", *pushing, env=bare, expect=0)
    return folder


@pytest.fixture
def fresh_toolkit(shared_cache, published, tmp_path):
    """Its cache has only the toolchain."""
    for entry in Store(shared_cache).all_entries():
        if entry.record.name == "toolchain":
            link_tree(entry.path, tmp_path / "elsewhere/entries" / entry.path.name)
    return Toolkit(tmp_path / "elsewhere", tmp_path)


def describe(files, address, to):
    script = [ROOT / "scripts/describe-public-cache", files, address]
    to.write_bytes(subprocess.check_output(script))
    return {"CI_TOOLKIT_PUBLIC_CACHE": str(to), "CI_TOOLKIT_CACHE_TOKEN": "not-for-strangers"}


def test_a_fresh_machine_takes_cpython_from_a_static_cache_and_sees_the_race(
    fresh_toolkit, published, bare, tmp_path
):
    project = shutil.copytree(ROOT / "examples/tally", tmp_path / "tally")
    with nginx(published, rules="if ($http_authorization) { return 400; }") as address:
        public = describe(published / "files", address, tmp_path / "public.json")
        done = fresh_toolkit("test", project, "--explore", "--json", env=bare | public, expect=1)
    assert "cpython: downloaded" in done.stderr
    assert [bug["title"].rpartition(" on ")[2] for bug in done.json["bugs"]] == ["one `Tally`"]
    assert done.json["checked"]["lines"]["raced"]


def test_the_machines_libraries_link_beside_ours(toolkit, published, bare, tmp_path):
    write_files(tmp_path, BINDING)
    done = toolkit("test", "--json", env=bare, expect=0)
    assert done.json["outcomes"] == {"passed": 2}


def test_keys_do_not_depend_on_the_machine(toolkit, cold_toolkit, bare):
    plan = ("build-tsan", "numpy", "--dry-run", "--json", "--lock", "lock.json")
    here = toolkit(*plan, "--toolchain", "managed", expect=0).json["steps"]
    there = cold_toolkit(*plan, env=bare, expect=0).json["steps"]
    assert [step["key"] for step in here] == [step["key"] for step in there]
    assert not list(cold_toolkit.cache.glob("entries/toolchain-*"))
    system = toolkit(*plan, "--toolchain", "system", expect=0).json["steps"]
    assert here[0]["key"] != system[0]["key"]


def test_the_systems_toolchain_is_not_replaced_if_it_was_asked_for(cold_toolkit, bare):
    done = cold_toolkit("doctor", "cpython", "--toolchain", "system", "--json", env=bare, expect=3)
    assert "clang" in done.json["missing"]


@pytest.mark.parametrize("fault", ["refused", "cut off"])
def test_a_failed_download_leaves_no_toolchain(cold_toolkit, bare, fault):
    with scripted([(200, b"PK", 10**6)] * 500) as (address, _):
        mirror = address if fault == "cut off" else f"http://127.0.0.1:{free_port()}"
        env = bare | {"CONDA_CHANNEL_ALIAS": mirror}
        done = cold_toolkit("build-tsan", "cpython", "--max-attempts", "1", env=env, expect=3)
    assert "Could not fetch the toolchain from conda-forge" in done.stderr
    assert not [*cold_toolkit.cache.glob("entries/*"), *cold_toolkit.cache.glob("partial/*")]
