import os
import time
from pathlib import Path


def spend(seconds):
    """Moves the clock of a run whose clock stands still."""
    with open(os.environ["CLOCK"], "ab") as clock:
        clock.write(bytes(seconds))


def mark(name):
    Path(os.environ["SCRATCH"], name).touch()


def wait_for(name):
    while not Path(os.environ["SCRATCH"], name).exists():
        time.sleep(0.05)
