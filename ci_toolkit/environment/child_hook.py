"""Installed in every environment, and imported at start-up through a `.pth` file.

It serves the Python processes that tests start, which the runner cannot reach otherwise. Outside
a test run it does nothing. It runs in every such process, so it imports nothing new.
"""

import atexit
import os

# The runner holds a file of this name open in each worker; its folder takes the worker's logs.
ANCHOR = ".ci-toolkit-worker"
BARE_PREFIX = "bare"
WATCH_VARIABLE = "CI_TOOLKIT_WATCH_MODULES"
_MAX_ANCESTORS = 64


def _ancestors() -> list[int]:
    found: list[int] = []
    pid = os.getppid()
    try:
        while pid > 1 and len(found) < _MAX_ANCESTORS:
            found.append(pid)
            with open(f"/proc/{pid}/stat", "rb") as stat:
                pid = int(stat.read().rpartition(b")")[2].split()[1])
    except OSError:
        pass
    return found


def _log_folder(pid: int) -> str | None:
    try:
        descriptors = os.listdir(f"/proc/{pid}/fd")
        if os.stat(f"/proc/{pid}").st_uid != os.getuid():
            return None
    except OSError:
        return None
    for descriptor in descriptors:
        try:
            folder, name = os.path.split(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        except OSError:
            continue
        if name == ANCHOR:
            return folder
    return None


def _adopt() -> None:
    """Sends the reports of a process that lost TSAN_OPTIONS to the worker that it came from."""
    # The session comes first: an orphan's parents are gone, but it is still in its worker's.
    for pid in (os.getsid(0), *_ancestors()):
        if folder := _log_folder(pid):
            __import__("_ci_toolkit_canary").report_to(os.path.join(folder, BARE_PREFIX))
            return


def _note_loaded(watched: str) -> None:
    """Creates `watched`.loaded if this process has mapped a file that `watched` names."""
    try:
        with open(watched, "rb") as names, open("/proc/self/maps", "rb") as maps:
            mapped = maps.read()
            if any(b"/" + name in mapped for name in names):
                open(watched + ".loaded", "wb").close()
    except OSError:
        pass


if "log_path=" not in os.environ.get("TSAN_OPTIONS", ""):
    _adopt()
if WATCH_VARIABLE in os.environ:
    atexit.register(_note_loaded, os.environ[WATCH_VARIABLE])
