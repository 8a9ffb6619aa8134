import ctypes
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import zoo
from clock import run_away
from together import together


def test_abort():
    print("last words")
    os.abort()


def test_fatal_error():
    ctypes.pythonapi.Py_FatalError(b"the stack is corrupt")


def test_failed_assertion():
    ctypes.CDLL(None)["__assert_fail"](b"size > 0", b"box.c", 12, b"take")


def test_uncaught_exception():
    ctypes.CDLL("libstdc++.so.6")["_ZSt9terminatev"]()


def test_segfault_in_a_thread():
    together(zoo.write_to_null)


def test_exit_status():
    os._exit(7)


def test_sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


def test_kills_its_group():
    os.killpg(0, signal.SIGTERM)


def test_closes_every_file():
    os.closerange(3, 1000)


def test_sys_exit():
    sys.exit(0)


def test_pytest_exit():
    pytest.exit("enough")


def test_keyboard_interrupt():
    raise KeyboardInterrupt


def test_flood():
    print("first line")
    for _ in range(200):
        os.write(1, b"\xff" + b"x" * 50_000 + b"\n")
    print("last line")
    raise AssertionError


def test_prints_a_secret():
    raise AssertionError(os.environ["SERVICE_TOKEN"])


def test_gets_no_secret_unasked():
    assert "OTHER_TOKEN" not in os.environ


def test_changes_directory():
    os.chdir("/")


def test_replaces_standard_output():
    sys.stdout = None


@pytest.mark.skip(reason="not today")
def test_skipped():
    pass


def test_deselected():
    pass


def test_last():
    pass


def test_hangs_with_a_daemon():
    daemon = subprocess.run(
        "setsid sleep 1000 >/dev/null 2>&1 & echo $!", shell=True, capture_output=True, text=True
    )
    Path(os.environ["SCRATCH"], "daemon").write_text(daemon.stdout)

    def stuck_in_a_thread():
        run_away()
        zoo.wait_forever()

    threading.Thread(target=stuck_in_a_thread).start()
    threading.Event().wait()
