import numpy
from setuptools import Extension, setup

halves = Extension("halves", ["halves.c"], include_dirs=[numpy.get_include()])
setup(py_modules=[], ext_modules=[halves])
