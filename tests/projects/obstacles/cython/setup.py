from Cython.Build import cythonize
from setuptools import setup

setup(
    name="racy",
    version="1.0",
    package_dir={"": "src"},
    packages=["racy"],
    ext_modules=cythonize("src/racy/_core.pyx"),
)
