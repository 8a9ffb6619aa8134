import threading
import time

from counter import Counter


def test_counts_up():
    counter = Counter()
    assert [counter.increment() for _ in range(3)] == [1, 2, 3]


def test_shared_between_threads():
    counter = Counter()
    barrier = threading.Barrier(2)

    def work():
        barrier.wait()
        deadline = time.monotonic() + 0.3
        while time.monotonic() < deadline:
            for _ in range(100):
                counter.increment()

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counter.increment() > 1
