import threading
import time
from concurrent.futures import ThreadPoolExecutor

import racy


def test_bump():
    barrier = threading.Barrier(2)

    def work(_):
        barrier.wait()
        deadline = time.monotonic() + 0.3
        while time.monotonic() < deadline:
            results = [racy.bump() for _ in range(100)]
        return min(results)

    with ThreadPoolExecutor(2) as pool:
        assert min(pool.map(work, range(2))) > 0
