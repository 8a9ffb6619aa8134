from Cython.Build import cythonize
from setuptools import Extension, setup

setup(ext_modules=[Extension("in_c", ["in_c.c"]), *cythonize("in_cython.pyx")], py_modules=[])
