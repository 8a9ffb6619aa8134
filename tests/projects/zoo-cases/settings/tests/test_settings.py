import os
import time
import warnings
from pathlib import Path

import pytest
import zoo
from together import together


def test_slower_than_its_limit():
    time.sleep(1)


def test_warns():
    warnings.warn("an error here", UserWarning, stacklevel=1)


def test_retires_its_worker():
    together(zoo.bump, zoo.bump)


def test_knows_its_worker(worker_id):
    assert worker_id == os.environ["PYTEST_XDIST_WORKER"]


def test_captures(capfd):
    os.write(1, b"seen")
    assert capfd.readouterr().out == "seen"


@pytest.mark.xdist_group("one")
@pytest.mark.parametrize("number", range(4))
def test_grouped(number):
    Path(os.environ["SCRATCH"], f"group-{os.getpid()}").touch()
