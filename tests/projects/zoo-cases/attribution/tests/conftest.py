import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def marks_its_worker():
    mark = Path(os.environ["SCRATCH"], f"session-{os.getpid()}")
    mark.write_text("set up")
    yield
    mark.write_text("torn down")
