"""Run in this order by one worker. Each racy test stands behind its corrected twin."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import zoo

is_skipping = ctypes.c_bool.in_dll(ctypes.CDLL(None), "ci_toolkit_is_alone").__bool__


def beside_a_late_thread(function):
    assert is_skipping()
    zoo.count_calls()
    other = threading.Thread(target=function)
    other.start()
    assert not is_skipping()
    function()
    other.join()


def test_late_thread_clean():
    beside_a_late_thread(zoo.bump_locked)


def test_native_thread_clean():
    assert is_skipping()  # again, since the last test's thread has ended
    zoo.with_own_thread(True)
    assert not is_skipping()


def test_late_thread_racy():
    beside_a_late_thread(zoo.bump)


def test_native_thread_racy():
    assert is_skipping()
    zoo.with_own_thread(False)


@pytest.fixture(scope="module")
def pool():
    with ThreadPoolExecutor(1) as threads:
        threads.submit(int).result()
        yield threads


def beside_a_pool(pool, function):
    assert not is_skipping()
    done = pool.submit(function)
    function()
    done.result()


def test_pool_starts(pool):
    pool.submit(zoo.count_calls).result()


def test_pool_clean(pool):
    beside_a_pool(pool, zoo.bump_locked)
    zoo.count_calls()


def test_pool_racy(pool):
    beside_a_pool(pool, zoo.clear_left)
