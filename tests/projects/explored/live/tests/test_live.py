import ctypes
import json
import mmap
import os
import socket
import threading
import unittest

import lazy
import live
import pytest


@pytest.mark.parametrize("name", ["deflate", "zstandard", "lzma"])
def test_names(name):
    live.by_name(name)


def test_document():
    live.by_document(json.dumps(dict.fromkeys(range(900))))


def test_file(tmp_path):
    (tmp_path / "page.ps").write_text("%!PS")
    live.by_file(str(tmp_path / "page.ps"))


def test_callback_beside_a_live_thread():
    over = threading.Event()
    threading.Thread(target=over.wait).start()
    try:
        assert live.by_callback(lambda word: ... if word == "ripe" else None)
    finally:
        over.set()


def test_raising():
    unittest.TestCase().assertRaisesRegex(ValueError, "forbid", live.by_raising, "forbidden")


def test_ctypes():
    assert ctypes.CDLL(live.__file__).by_ctypes()


def test_libc():
    live.by_libc()


def test_state():
    shelf = live.Shelf()
    for _ in range(30):
        shelf.by_state()


def test_subclass():
    class Sale(live.Shelf):
        discount = 5

    Sale().by_subclass()


def test_unready_type():
    assert sum(1 for _ in live.Shelf().walk()) == 9


def test_destructor():
    token = live.Token()
    del token


def test_generator():
    assert len(list(lazy.serials(3))) == 3


def test_coroutine():
    with pytest.raises(StopIteration):
        lazy.fetch().send(None)


def test_what_is_open_is_untouched(tmp_path):
    """Exploring runs this again, so it tells of each run where that can be seen."""
    ours, theirs = socket.socketpair()
    with ours, theirs, (tmp_path / "log").open("w") as log, mmap.mmap(-1, 1) as shared:
        assert live.mark(log.fileno(), ours.fileno(), shared) == 2
        marks = os.path.getsize(log.name), len(theirs.recv(99)), shared[0]
    with open(os.environ["LIVE_MARKS"], "a") as told:
        print(*marks, file=told)
