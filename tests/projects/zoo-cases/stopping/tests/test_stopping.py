import os
import subprocess
from pathlib import Path

import zoo
from together import together


def test_before():
    pass


def test_stuck():
    together(zoo.bump, zoo.bump)
    daemon = subprocess.Popen(["sleep", "1000"], start_new_session=True, env={})
    partial = Path(os.environ["SCRATCH"], "partial")
    partial.write_text(f"{os.getpid()} {os.getppid()} {daemon.pid}")
    partial.rename(partial.with_name("pids"))
    zoo.wait_forever()


def test_after():
    pass
