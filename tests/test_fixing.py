"""The very code that docs/fixing.md shows: each bug gets that advice, and each fix is clean."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path
from string import Template
from typing import get_args

import pytest

from ci_toolkit.events import Script
from ci_toolkit.findings import reproducers
from ci_toolkit.findings.model import Remedy
from tests.conftest import PROJECTS
from tests.traps.conftest import Trap

PAGE = (Path(__file__).parents[1] / "docs/fixing.md").read_text()
DIFFS = {
    title.lower().replace(" ", "-"): diff
    for title, diff in re.findall(r"(?ms)^## (.+?)\n.*?```diff\n(.*?)```", PAGE)
}
# What two threads share, and their calls.
NATIVE = {
    "critical-section": ("it = ext.Account()", "it.deposit()", "it.deposit()"),
    "iterator-and-owner": ("it = ext.Queue(); at = iter(it)", "it.grow()", "next(at, 0)"),
    "getter": ("it = ext.Tank()", "it.fill()", "it.level"),
    "atomic": ("", "ext.ticket(0)", "ext.ticket(0)"),
    "mutex": ("", "ext.swap(1)", "ext.swap(2)"),
    "buffer-on-the-stack": ("", "ext.hex(1)", "ext.hex(2)"),
    "reentrant-function": ("", "ext.word(0)", "ext.word(0)"),
    "one-time-initialization": ("", "ext.comma(0)", "ext.comma(0)"),
    "ready-at-import": ("", "ext.token(0)", "ext.token(0)"),
    "strong-reference": ("it = [1.5]", "it[0] = None", "ext.describe(it)"),
    "locked-container": ("it = {1: True}", "it[2] = True", "ext.count(it)"),
    "bounds": ("", "ext.clear(0)", "ext.clear(1)"),
    "lock-order": ("", "ext.sell(0)", "ext.refund(0)"),
}
# What one thread does, under the other sanitizers.
ALONE = {
    "after-a-callback": "it = Growing(); it.held = bytearray(9); ext.item((it.held, it))",
    "dangling-pointer": "ext.log(0); ext.close(0); ext.close(0)",
    "checked-arithmetic": "ext.area(2**20)",
    "unaligned-access": "ext.length(bytes(8))",
}
GROWING = """
import ext

class Growing:
    def __index__(self):
        self.held.extend(bytes(9999))
        return 1

def test_it():
"""
# The function in which the first call is stopped, the two calls, and what is read afterwards.
PYTHON = {
    "publish-last": ("price", "it.price('tea')", "it.price('tea')", ()),
    "walk-a-copy": ("check", "it.check()", "it.stock['jam'] = 1", ()),
    "one-lock": ("take", "it.take()", "it.take()", ("it.left",)),
}
SHOP = """\
import threading

class Shop:
    def __init__(self):
        self.rows, self.prices, self.stock = [("tea", 3)], None, {"tea": 1}
        self.lock, self.left = threading.Lock(), 5

"""
BINDING = {
    "ext.c": None,
    "ext.cpp": """
        #include <pybind11/pybind11.h>
        namespace py = pybind11;
        static const int primes[] = {2, 3, 5};
        PYBIND11_MODULE(ext, m, py::mod_gil_not_used()) {
            m.def("primes", [] { return py::make_iterator(primes + 0, primes + 3); });
        }
    """,
    "setup.py": """
        from pybind11.setup_helpers import Pybind11Extension
        from setuptools import setup
        module = Pybind11Extension("ext", ["ext.cpp"], extra_compile_args=["-O0"])
        setup(ext_modules=[module], py_modules=[])
    """,
}


def version(remedy, *, fixed):
    dropped = "-" if fixed else "+"
    return "".join(line[1:] + "\n" for line in DIFFS[remedy].splitlines() if line[:1] != dropped)


def racing(setup, first, second):
    script = Script(modules=["ext"], setup=[setup], first=first, second=second)
    return reproducers.write("example", "An example.", [(["ext.call"], script)]).text


def native_project(cache, folder, *, fixed, alone=False):
    parts = {name.replace("-", "_"): version(name, fixed=fixed) for name in (*NATIVE, *ALONE)}
    source = Template((PROJECTS / "fixing/ext.c.in").read_text()).substitute(parts)
    tests = {f"tests/test_{name}.py": racing(*calls) for name, calls in NATIVE.items()}
    if alone:
        tests = {f"tests/test_{name}.py": f"{GROWING}    {line}\n" for name, line in ALONE.items()}
    return Trap(cache, folder).lay({"a.c": None, "b.c": None, "ext.c": source, **tests})


@pytest.fixture(scope="module")
def runs(shared_cache, tmp_path_factory):
    """Without the fixes, and with them."""
    return [
        native_project(shared_cache, tmp_path_factory.mktemp("fixing"), fixed=fixed).test("-j1")
        for fixed in (False, True)
    ]


def bugs_in(run, file):
    findings = [one for one in run.report["findings"] if file in str(one["tests"])]
    return [bug for bug in run.report["bugs"] if bug["id"] in {one["bug"] for one in findings}]


def test_every_piece_of_advice_has_an_example_that_is_built():
    assert {*DIFFS} == {*get_args(Remedy)} == {*NATIVE, *ALONE, *PYTHON, "newer-binding-tool"}


@pytest.mark.e2e
@pytest.mark.parametrize("remedy", NATIVE)
def test_a_native_bug_gets_the_advice_of_its_example(runs, remedy):
    bugs = bugs_in(runs[0], f"test_{remedy}.py")
    assert bugs, runs[0].output
    if remedy != "bounds":  # only exploring knows that two calls were given nothing in common
        assert {one for bug in bugs for one in bug["remedies"]} == {remedy}


@pytest.mark.e2e
def test_the_native_fixes_are_clean(runs):
    assert (runs[1].code, len(runs[1].report["tests"])) == (0, len(NATIVE)), runs[1].output


@pytest.mark.e2e
@pytest.mark.parametrize("fixed", [False, True])
def test_a_fault_of_one_thread_gets_its_advice_until_it_is_fixed(shared_cache, tmp_path, fixed):
    project = native_project(shared_cache, tmp_path, fixed=fixed, alone=True)
    run = project.test("--sanitizer", "address,undefined", expect=int(not fixed))
    for remedy in ALONE:
        given = [bug["remedies"] for bug in bugs_in(run, f"test_{remedy}.py")]
        assert given == [[remedy]] * (not fixed)


@pytest.mark.e2e
def test_a_newer_binding_tool(shared_cache, tmp_path):
    trap = Trap(shared_cache, tmp_path)
    trap.lay(BINDING | {"tests/test_it.py": racing("", "ext.primes()", "ext.primes()")})
    rest = (trap.project / "pyproject.toml").read_text().split("\n", 2)[2]
    for fixed, remedies in ((False, {"newer-binding-tool"}), (True, set())):
        trap.lay({"pyproject.toml": version("newer-binding-tool", fixed=fixed) + rest})
        run = trap.test("-j1", expect=int(not fixed))
        assert {bug["remedy"] for bug in run.report["bugs"]} == remedies


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("remedy", PYTHON)
def test_a_python_bug_shows_until_it_is_fixed(tmp_path, remedy, fixed):
    function, first, second, later = PYTHON[remedy]
    (tmp_path / "shop.py").write_text(SHOP + textwrap.indent(version(remedy, fixed=fixed), "    "))
    script = Script(
        modules=["shop"],
        setup=["it = shop.Shop()"],
        first=first,
        second=second,
        harness="stopping",
        stops_in=("shop.py", function),
        later=later,
    )
    command = [sys.executable, "-c", reproducers.as_program(script)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "no order gives" in done.stderr) == (int(not fixed), not fixed)
