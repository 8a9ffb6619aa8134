import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import zoo
from together import together

HERE = Path(__file__).parent


def racing(function):
    code = f"import zoo, together; together.together(zoo.{function}, zoo.{function})"
    return [sys.executable, "-c", code]


def race():
    together(zoo.bump_in_child, zoo.bump_in_child)


def test_child_keeps_its_status():
    assert subprocess.run(racing("bump_in_child"), cwd=HERE).returncode == 0


def test_child_with_no_variables():
    subprocess.run(racing("bump_in_child"), cwd=HERE, env={}, capture_output=True)


def test_child_with_no_variables_and_no_site():
    site = os.path.dirname(zoo.__file__)
    python, _, code = racing("bump_in_child")
    subprocess.run([python, "-S", "-c", code], cwd=HERE, env={"PYTHONPATH": site})


def test_innocent_child_with_a_suppressed_race():
    subprocess.run(racing("known_noise"), cwd=HERE, env={}, capture_output=True)


def test_innocent_child_that_crashes():
    crash = [sys.executable, "-c", "import zoo; zoo.write_to_null()"]
    assert subprocess.run(crash).returncode == -signal.SIGSEGV


def test_forked_child():
    child = multiprocessing.get_context("fork").Process(target=race)
    child.start()
    child.join()


def through_a_forkserver(target):
    child = multiprocessing.get_context("forkserver").Process(target=target)
    child.start()
    child.join()


def test_innocent_forkserver():
    through_a_forkserver(os.getpid)


def test_second_forkserver():
    through_a_forkserver(race)


def test_innocent_after_children():
    pass


def test_killed_after_a_race():
    together(zoo.bump, zoo.bump)
    os.kill(os.getpid(), signal.SIGKILL)
