import os
import time
from pathlib import Path

import pytest
import zoo
from together import together

# Suppressed, but the runtime starts its symbolizer to find that out.
together(zoo.known_noise, zoo.known_noise)


@pytest.fixture
def meet(request):
    """Returns once both workers have got this far."""

    def wait():
        scratch = Path(os.environ["SCRATCH"])
        (scratch / f"{request.node.name}.here").touch()
        while len(list(scratch.glob("*.here"))) < 2:
            time.sleep(0.001)

    return wait
