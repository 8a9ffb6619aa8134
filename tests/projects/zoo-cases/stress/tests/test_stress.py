import os
import threading
from pathlib import Path

import pytest
import zoo
from together import together

shared = []


def test_races():
    zoo.count_calls()


def test_shares_state():
    shared.append(None)
    assert len(shared) == 1


def test_fails_anyway():
    raise AssertionError


def test_needs_one_thread(monkeypatch):
    assert threading.current_thread() is threading.main_thread()


@pytest.mark.thread_unsafe(reason="counts its rounds")
def test_races_in_one_round():
    mark = Path(os.environ["SCRATCH"], "raced")
    if not mark.exists():
        mark.touch()
        together(zoo.bump, zoo.bump)
