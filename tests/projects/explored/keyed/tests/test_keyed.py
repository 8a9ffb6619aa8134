import threading
import unittest

import keyed
import pytest


@pytest.fixture(scope="module")
def server():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    yield
    done.set()
    thread.join()


def test_fill(server):
    assert keyed.Box().fill("v1:abc")


class Feeding(unittest.TestCase):
    def test_feed(self):
        assert keyed.Box().feed("v1:abc")
