import os
import subprocess
import time
from pathlib import Path


def spend(seconds):
    """Moves the clock of a run whose clock stands still."""
    with open(os.environ["CLOCK"], "ab") as clock:
        clock.write(bytes(seconds))


def run_away():
    """For a test that hangs. One jump could come before the runner has seen it start."""
    subprocess.Popen(["sh", "-c", 'while sleep 1; do truncate -s +600 "$CLOCK"; done'])


def mark(name):
    Path(os.environ["SCRATCH"], name).touch()


def wait_for(name):
    while not Path(os.environ["SCRATCH"], name).exists():
        time.sleep(0.05)
