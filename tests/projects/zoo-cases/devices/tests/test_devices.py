import os
import time
from pathlib import Path

import pytest
import zoo  # noqa: F401

# Libraries read it when they are imported.
DEVICES = os.environ.get("CUDA_VISIBLE_DEVICES")


@pytest.mark.parametrize("number", range(2))
def test_meets_the_other(number):
    scratch = Path(os.environ["SCRATCH"])
    (scratch / str(number)).write_text(DEVICES)
    while len(list(scratch.iterdir())) < 2:
        time.sleep(0.01)
