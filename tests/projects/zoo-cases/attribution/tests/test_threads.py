import _thread
import threading
import time

import pytest
import zoo
from together import together


def fail():
    raise ValueError("in a thread")


@pytest.mark.filterwarnings("ignore")
def test_exception_behind_a_filter():
    together(fail)


def test_exception_behind_recwarn(recwarn):
    together(fail)


@pytest.mark.xfail(reason="known to fail")
def test_exception_behind_xfail():
    together(fail)
    raise AssertionError


def test_exception_in_a_bare_thread():
    _thread.start_new_thread(fail, ())


def test_exception_in_a_thread_left_running():
    threading.Timer(0.3, fail).start()


def leave_racing(delay):
    for _ in range(2):
        threading.Timer(delay, zoo.bump).start()


def test_leaves_a_race_behind():
    leave_racing(0.3)


def test_innocent_after_a_leak():
    time.sleep(0.5)


def test_innocent_that_leaves_a_waiting_thread():
    threading.Thread(target=threading.Event().wait, daemon=True).start()


def test_innocent_that_sees_no_other_thread():
    assert threading.active_count() == 1
