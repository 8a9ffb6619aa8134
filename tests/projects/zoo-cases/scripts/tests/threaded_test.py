"""Runs its tests at the same time through a suite class of its own, as JAX's scripts do."""

import functools
import unittest

import zoo
from absl import flags
from absl.testing import absltest
from together import together

flags.DEFINE_integer("level", 0, "Given to every script.")


class ThreadedSuite(unittest.TestSuite):
    def run(self, result, debug=False):
        tests = [test for suite in self for test in suite]
        together(*(functools.partial(test, result) for test in tests))


class ThreadedLoader(absltest.TestLoader):
    suiteClass = ThreadedSuite


class ThreadedTest(absltest.TestCase):
    def test_one(self):
        zoo.clear_left()

    def test_other(self):
        zoo.clear_left()


if __name__ == "__main__":
    absltest.main(testLoader=ThreadedLoader())
