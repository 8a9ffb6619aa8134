from setuptools import Extension, setup

setup(
    name="racy",
    version="1.0",
    packages=["racy", "racy.tests"],
    ext_modules=[Extension("racy.racy", ["racy.c"])],
)
