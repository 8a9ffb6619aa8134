"""Python warns only of the first module that turns the GIL on. The report names them all."""

import pytest

pytestmark = pytest.mark.e2e

MODULE = """
#include <Python.h>
static PyModuleDef_Slot slots[] = {{{slot}{{0}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", .m_slots = slots}};
PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModuleDef_Init(&definition); }}
"""
SLOTS = {"first": "", "declared": "{Py_mod_gil, Py_MOD_GIL_NOT_USED}, ", "last": ""}
SETUP = f"""
from setuptools import Extension, setup
setup(ext_modules=[Extension(name, [name + ".c"]) for name in {list(SLOTS)}], py_modules=[])
"""


def test_every_module_that_needs_the_gil_is_named(trap):
    files = {f"{name}.c": MODULE.format(name=name, slot=slot) for name, slot in SLOTS.items()}
    files |= {"setup.py": SETUP, "tests/test_it.py": "import first\ndef test_it(): pass"}
    (note,) = (one for one in trap(files).test(expect=0).report["notes"] if "Py_mod_gil" in one)
    assert "your users: first, last." in note
