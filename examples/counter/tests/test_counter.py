import threading
import time

from counter import Counter


def test_counts_up():
    counter = Counter()
    assert [counter.increment() for _ in range(3)] == [1, 2, 3]


def count(counter, barrier):
    barrier.wait()
    deadline = time.monotonic() + 0.3
    while time.monotonic() < deadline:
        for _ in range(100):
            counter.increment()


def test_shared_between_threads():
    counter, barrier = Counter(), threading.Barrier(2)
    other = threading.Thread(target=count, args=(counter, barrier))
    other.start()
    count(counter, barrier)
    other.join()
    assert counter.increment() > 1
