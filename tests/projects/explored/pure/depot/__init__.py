import itertools
import os
import random
import threading
import time

from depot.guard import CORRECTED, guarded

_labels = {}
_serials = itertools.count()


def label(name):
    """Walks a dict that a call with another name grows."""
    with guarded:
        if name not in _labels:
            longest = 0
            for known in _labels:
                longest = max(longest, len(known))
            _labels[name] = name.upper()
        return _labels[name]


class Tariff:
    """Publishes its cache before filling it, though a caller sees only a lookup."""

    def __init__(self, prices):
        self._prices, self._cache = prices, None

    def price(self, article):
        with guarded:
            if self._cache is None:
                self._cache = {}
                self._cache.update(self._prices)
            return self._cache.get(article)


class Stock:
    """Reads under its lock, and writes when it has taken that again."""

    def __init__(self):
        self._lock, self._count = threading.Lock(), 0

    def count(self):
        with self._lock:
            return self._count

    def deliver(self):
        with guarded:
            before = self.count()
            with self._lock:
                self._count = before + 1


class Dock:
    def __init__(self):
        self._lock = threading.Lock()

    def swap(self, other):
        outer, inner = sorted((self, other), key=id) if CORRECTED else (self, other)
        with outer._lock, inner._lock:
            pass


class Notepad:
    """Not safe to share, and it does not claim to be."""

    def __init__(self):
        self.text = ""

    def write(self, word):
        before = self.text
        self.text = before + word


class Ledger:
    """Correct, though its results differ from one run to the next."""

    def __init__(self):
        self._lock, self._entries = threading.Lock(), 0

    def stamp(self):
        with self._lock:
            self._entries += 1
        return time.time(), random.random(), object()


def serial():
    first = next(_serials)
    return 1000 * first + next(_serials)


class Memo:
    """Correct: it computes outside its lock, and keeps the first result."""

    def __init__(self, compute):
        self.compute, self._lock, self._known = compute, threading.Lock(), {}
        self._misses = 0

    def get(self, key):
        with self._lock:
            if key in self._known:
                return self._known[key]
            self._misses += 1
        value = Entry(self, self.compute(key))
        with self._lock:
            self._known.setdefault(key, value)
        return value

    def statistics(self):
        with self._lock:
            return self._misses, len(self._known)


class Entry:
    def __init__(self, memo, value):
        self.memo, self.value = memo, value


_handles = {}


def open_handles():
    """Correct, unless two threads are the first to call it after a fork."""
    for pid in list(_handles):
        if pid != os.getpid():
            del _handles[pid]
    return _handles.setdefault(os.getpid(), 1)
