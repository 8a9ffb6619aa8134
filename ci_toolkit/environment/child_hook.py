"""Installed in every environment, and imported at start-up through a `.pth` file or by start.c.

It serves the agent, and the Python processes that tests start, which the runner cannot reach.
Outside a test run it does nothing. It runs in every such process, so it imports nothing new.
"""

import _thread
import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The runner holds a file of this name open in each worker. Its folder takes the worker's logs, and
# it holds the value of JOURNAL_VARIABLE.
ANCHOR = ".ci-toolkit-worker"
BARE_PREFIX = "bare"
# Names the file to which all processes of a run add what they load: a mark, a path and a zero byte.
JOURNAL_VARIABLE = "CI_TOOLKIT_JOURNAL"
UNINSTRUMENTED, INSTRUMENTED, IMPORTED, NOT_IMPORTED, GIL_ASKED_FOR = "0", "1", "i", "n", "g"
_NATIVE = "_ci_toolkit_native"
_MAX_ANCESTORS = 64
threads_linger = True  # the agent may say otherwise


def stacks_prefix(journal: str) -> str:
    """Each process of a run keeps its Python stacks beside the journal, under its own number."""
    return f"{journal}-stacks-"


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


def _adopt(*, has_log: bool) -> str:
    """For a process that lost our variables: finds its worker, and returns the journal's path."""
    # The session comes first: an orphan's parents are gone, but it is still in its worker's.
    for pid in (os.getsid(0), *_ancestors()):
        if folder := _log_folder(pid):
            if not has_log:
                __import__(_NATIVE).report_to(os.path.join(folder, BARE_PREFIX))
            try:
                with open(os.path.join(folder, ANCHOR), "rb") as anchor:
                    return os.fsdecode(anchor.read())
            except OSError:
                break
    return ""


class Journal:
    """Tells the runner which native code really ran."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._native = __import__(_NATIVE)
        self._loads = 0
        self._noted: set[bytes] = set()
        self._native.follow_python(os.fsencode(stacks_prefix(path)))
        # Bound now, because tests may replace them.
        self._open, self._write, self._close = os.open, os.write, os.close

    def note(self, *entries: bytes) -> None:
        if new := [entry for entry in entries if entry not in self._noted]:
            self._noted.update(new)
            try:
                file = self._open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CLOEXEC)
                try:
                    self._write(file, b"\0".join(new) + b"\0")
                finally:
                    self._close(file)
            except OSError:
                pass  # the run is over

    def note_libraries(self) -> None:
        loads, self._loads = self._loads, self._native.count_loads()
        if loads != self._loads:
            entries = self._native.list_libraries().split(b"\0")[:-1]
            self.note(*(entry[:1] + _absolute(entry[1:]) for entry in entries))

    def follow_imports(self) -> None:
        """A library that is mapped may still have failed to import."""
        loader = sys.modules["_frozen_importlib_external"].ExtensionFileLoader
        for name, on_success in (("create_module", ""), ("exec_module", IMPORTED)):
            setattr(loader, name, self._noting(getattr(loader, name), on_success))

    def _noting(self, step: "Callable[[Any, Any], Any]", on_success: str) -> "Callable[..., Any]":
        def noted_step(loader: "Any", argument: "Any") -> "Any":
            mark = NOT_IMPORTED
            self._native.count_imports(1)
            try:
                result = step(loader, argument)
                mark = on_success
                return result
            finally:
                self._native.count_imports(-1)
                self._native.hook_library(os.fsencode(loader.path))
                if mark and "/lib-dynload/" not in (path := os.fspath(loader.path)):
                    self.note(mark.encode() + _absolute(os.fsencode(path)))
                    self.note_libraries()

        return noted_step


def _absolute(path: bytes) -> bytes:
    try:
        return os.path.abspath(path)
    except OSError:  # the working directory is gone
        return path


def _wrap_run(thread: "Any", native: "Any") -> None:
    """Guards the thread's stack, and has it linger when its work is done.

    A thread's end takes locks of the interpreter's, and so does the next one's start. A short
    thread would thus be ordered before those that begin late, and race with none.
    """
    attributes = vars(thread)
    own_run = attributes.get("run")

    def run() -> None:
        attributes.pop("run", None)
        if own_run:
            attributes["run"] = own_run
        # Dropping the last reference to an argument would order this thread before its parent.
        kept = attributes.copy()
        native.guard_thread()
        try:
            thread.run()
        finally:
            native.linger()
            del kept

    attributes["run"] = run


def _follow_threads() -> None:
    """Beneath `threading`, which most processes have yet to import."""
    native, start = __import__(_NATIVE), vars(_thread)["start_joinable_thread"]

    def start_joinable_thread(function: "Any", *arguments: "Any", **options: "Any") -> "Any":
        if threads_linger and getattr(function, "__qualname__", "") == "Thread._bootstrap":
            _wrap_run(function.__self__, native)
        return start(function, *arguments, **options)

    vars(_thread)["start_joinable_thread"] = start_joinable_thread
    if threading := sys.modules.get("threading"):
        vars(threading)["_start_joinable_thread"] = start_joinable_thread


def _join_run() -> Journal | None:
    has_log = any(
        "log_path=" in os.environ[one] for one in os.environ if one.endswith("SAN_OPTIONS")
    )
    adopted = "" if has_log and JOURNAL_VARIABLE in os.environ else _adopt(has_log=has_log)
    path = os.environ.get(JOURNAL_VARIABLE, adopted)
    if not path:
        return None
    journal = Journal(path)
    journal.follow_imports()
    _follow_threads()
    atexit.register(journal.note_libraries)
    # `env={}` and `-I` both lose PYTHON_GIL=0, which the user's own interpreter needs.
    if (asked := getattr(sys.flags, "gil", None)) is None:
        __import__(_NATIVE).keep_gil_off()
    elif asked:
        journal.note(GIL_ASKED_FOR.encode())
    return journal


# The host imports this module too, for its constants.
journal = _join_run() if __name__ == "_ci_toolkit_child" else None
