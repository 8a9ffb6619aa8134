import os
from pathlib import Path

import zoo
from together import together


def is_first_time(name):
    mark = Path(os.environ["SCRATCH"], name)
    first = not mark.exists()
    mark.touch()
    return first


def test_steady():
    pass


def test_fails_once():
    assert not is_first_time("fails")


def test_crashes_once():
    if is_first_time("crashes"):
        os._exit(1)


def test_races_and_fails_once():
    if is_first_time("races"):
        together(zoo.bump, zoo.bump)
        raise AssertionError


def test_always_fails():
    raise AssertionError
