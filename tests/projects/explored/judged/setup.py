from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup

setup(
    py_modules=[],
    ext_modules=[
        Extension("judged", ["judged.c"], libraries=["pen"]),
        Pybind11Extension("shelves", ["shelves.cpp"], cxx_std=17, extra_compile_args=["-O1"]),
    ],
)
