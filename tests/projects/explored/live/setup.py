from Cython.Build import cythonize
from setuptools import Extension, setup

setup(py_modules=[], ext_modules=[Extension("live", ["live.c"]), *cythonize("lazy.pyx")])
