"""The process as the sanitizer sees it: where reports go, and what could keep it from seeing."""

import contextlib
import faulthandler
import os
import threading
from typing import Any

from . import internals, procfs
from .messages import Start

# Built into every environment from native/module.
native = __import__("_ci_toolkit_native")
child_hook: Any = __import__("_ci_toolkit_child")


def take_over_process(settings: Start) -> None:
    """Before any of the project's code. Its children do not get our preloaded library."""
    os.environ.pop("LD_PRELOAD", None)
    if settings["own_preload"]:
        os.environ["LD_PRELOAD"] = settings["own_preload"]
    native.follow_python(os.fsencode(settings["stacks_prefix"]))


class Runtime:
    def __init__(self, settings: Start) -> None:
        self.settings = settings
        self._child_prefix = ""
        self._inherited_pipes: list[int] = []
        self._parent_symbolized = False
        native.catch_overflows()
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)
        self.enter(settings["folder"])

    def enter(self, folder: str) -> None:
        """Makes `folder` the place for the reports of this process and of its children."""
        self.folder = folder
        native.report_to(f"{folder}/shared")
        native.allow_tracing_by(self.settings["host_pid"])
        self.name_children("shared")
        faulthandler.register(self.settings["stacks_signal"], file=2, all_threads=True)

    def name_children(self, prefix: str) -> str:
        """Processes started from now on log under `prefix`. Returns the prefix before."""
        earlier, self._child_prefix = self._child_prefix, prefix
        for variable, options in self.settings["child_options"].items():
            os.environ[variable] = f'{options} log_path="{self.folder}/{prefix}"'
        return earlier

    def has_symbolized(self) -> bool:
        """True after any race, even a suppressed one: rules are matched against symbols."""
        return self._parent_symbolized or bool(procfs.symbolizers(procfs.children()))

    def _before_fork(self) -> None:
        self._inherited_pipes = procfs.symbolizer_pipes()

    def _after_fork(self) -> None:
        # Processes that share a symbolizer hang or get each other's names. With its pipes
        # unwritable, the runtime starts one of its own.
        if self._inherited_pipes:
            self._parent_symbolized = True
            unwritable = os.open(os.devnull, os.O_RDONLY)
            for descriptor in self._inherited_pipes:
                os.dup2(unwritable, descriptor, inheritable=False)
            os.close(unwritable)
        native.report_to(f"{self.folder}/{self._child_prefix}")


def note_libraries() -> None:
    """Tells the host of those that were loaded since the last call, as by ctypes."""
    if child_hook.journal:
        child_hook.journal.note_libraries()


def gil_is_on() -> bool:
    return bool(internals.IS_GIL_ENABLED.get()())


def join_finished_threads() -> None:
    """Until it is joined, the runtime counts a thread as alive, and then allows no fork."""
    running = threading.enumerate()
    for thread in list(internals.THREAD_OBJECTS.get()):
        if thread.ident is not None and thread not in running:
            with contextlib.suppress(RuntimeError):  # a thread that Python did not start
                thread.join(1)


def plant_faults(settings: Start) -> None:
    """A race takes two threads. Any other gets a process, which its report may end."""
    for call in (getattr(native, name) for name in settings["plants"]):
        if settings["compares_threads"]:
            pair = [threading.Thread(target=call) for _ in range(2)]
            for thread in pair:
                thread.start()
            for thread in pair:
                thread.join()
        elif os.fork() == 0:
            call()
            os._exit(0)
    with contextlib.suppress(ChildProcessError):
        while not settings["compares_threads"]:
            os.wait()
