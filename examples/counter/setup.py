from setuptools import Extension, setup

setup(ext_modules=[Extension("counter", ["counter.c"])], py_modules=[])
