import os
import signal
from pathlib import Path


def kill_the_first_worker():
    """The first fork is the canary."""
    scratch = Path(os.environ["SCRATCH"])
    forks = len(list(scratch.glob("fork-*")))
    (scratch / f"fork-{forks}").touch()
    if forks == 1:
        os.kill(os.getpid(), signal.SIGKILL)


os.register_at_fork(after_in_child=kill_the_first_worker)
