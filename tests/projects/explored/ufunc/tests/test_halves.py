import halves
import numpy


def test_a_large_array():
    assert halves.halve(numpy.ones(2000)).sum() == 1000
