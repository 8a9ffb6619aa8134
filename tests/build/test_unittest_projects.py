"""Projects that run their tests with unittest, or have none."""

import pytest

from ci_toolkit.recipe.project.test_requirements import detect_suite
from tests.repositories import write_files

CASES = '''
import doctest, unittest

class Base(unittest.TestCase):
    def test_it(self):
        self.assertEqual(self.value, 1)

class Real(Base):
    value = 1

class Given(unittest.TestCase):
    def __init__(self, name="test_it", value=None):
        super().__init__(name)
        self.value = value

    def test_it(self):
        self.assertEqual(self.value, 1)

def documented():
    """
    >>> 1 + 1
    2
    """

def test_suite():
    real = unittest.defaultTestLoader.loadTestsFromTestCase(Real)
    return unittest.TestSuite([real, Given(value=2), doctest.DocTestSuite(__name__)])
'''
MIXIN = """
import unittest

class TestMixin:
    def test_it(self):
        self.assertTrue(True)

class Mixed(TestMixin, unittest.TestCase):
    pass
"""
TOX = "[testenv]\ncommands = python -m unittest discover -p 'check_*.py'\n"


@pytest.mark.parametrize(
    ("files", "pattern"),
    [
        ({"test_a.py": CASES}, ""),
        ({"test_a.py": MIXIN}, None),
        ({"test_a.py": MIXIN, "Makefile": "test:\n\tpython -m unittest\n"}, ""),
        ({"check_a.py": MIXIN, "tox.ini": TOX}, "check_*.py"),
        ({"test_a.py": CASES, "conftest.py": ""}, None),
        ({"test_a.py": CASES, "test_b.py": "def test_plain(): pass"}, None),
    ],
)
def test_signs_of_unittest(tmp_path, files, pattern):
    found = detect_suite(write_files(tmp_path, files), "it", "3.13").unittest
    assert (found and found.pattern) == pattern


@pytest.mark.e2e
def test_the_tests_are_those_of_unittests_loader(toolkit, tmp_path):
    write_files(tmp_path, {"test_a.py": CASES, "test_b.py": MIXIN, "test_c.txt": ">>> 1\n2"})
    report = toolkit("test", "--json", "--threads=2", expect=1).json
    assert {test["id"]: test["outcome"] for test in report["tests"]} == {
        "test_a.py::Real::test_it": "passed",
        "test_a.py::Given.test_it": "failed",
        "test_a.py::documented": "passed",
        "test_b.py::Mixed::test_it": "passed",
    }


@pytest.mark.e2e
def test_an_sdist_without_tests_says_where_they_are(toolkit, tmp_path):
    write_files(tmp_path, {"PKG-INFO": "Name: it\nProject-URL: Source, https://example.org/it\n"})
    (problem,) = toolkit("test", "--json", expect=3).json["problems"]
    assert problem.startswith("This sdist has no tests")
    assert "https://example.org/it" in problem
