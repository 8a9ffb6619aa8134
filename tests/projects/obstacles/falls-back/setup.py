from setuptools import Extension, setup

optional = Extension("racy", ["racy.c"], extra_compile_args=["-include", "absent.h"], optional=True)
setup(name="racy", version="1.0", py_modules=[], ext_modules=[optional])
