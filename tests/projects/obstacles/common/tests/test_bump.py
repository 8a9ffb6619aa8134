import threading
import time

import racy


def work(bump, start, end):
    start.wait()
    deadline = time.monotonic() + 0.3
    while time.monotonic() < deadline:
        for _ in range(100):
            bump()
    # A thread that ended before the other began would order their accesses by its exit.
    end.wait()


def test_bump():
    arguments = (racy.bump, threading.Barrier(2), threading.Barrier(2))
    other = threading.Thread(target=work, args=arguments)
    other.start()
    work(*arguments)
    other.join()
    assert racy.bump() > 1
