"""Where an agent starts. Its one argument names the descriptors of its line to the host."""

import gc
import importlib
import io
import os
import random
import sys
from collections.abc import Callable, Container
from typing import TYPE_CHECKING

from . import internals
from .bytecode import BytecodeCache
from .calls import Calls
from .channel import host
from .ending import Ending
from .explore_messages import Explore
from .messages import CaseFields, Collected, Continue, Exit, Failure, Run, Start, Verdict
from .runtime import (
    Runtime,
    gil_is_on,
    join_finished_threads,
    native,
    note_libraries,
    plant_faults,
    take_over_process,
)
from .thread_hooks import ThreadHooks
from .watch import Watch

if TYPE_CHECKING:
    from .explore.explorer import Stage

_IDLE, _TESTING = 0, 1  # as lines.c numbers its modes
# The module whose `run(agent, task)` serves each kind of task.
_MODULES = {
    "pytest": "pytest_suite.driver",
    "absltest": "unittest_suite",
    "regrtest": "unittest_suite",
}


class Agent:
    """What every kind of suite works with."""

    def __init__(self, settings: Start) -> None:
        self.settings = settings
        self.runtime = Runtime(settings)
        # CPython's own tests look at how threads start and end.
        self.hooks = ThreadHooks(wrap=settings["task"]["kind"] != "regrtest")
        self.watch = Watch(self.runtime, self.hooks)
        self.ending = Ending(self.watch, self.hooks)
        self.bytecode = BytecodeCache(
            settings["bytecode_folder"], settings["built_bytecode"], settings["bytecode_helper"]
        )
        self._thresholds = gc.get_threshold()
        # Imports make little garbage, and looking for it is slow.
        gc.set_threshold(0)
        random.seed(settings["seed"])
        self.bytecode.serve_imports()
        self.calls = Calls(settings)

    def end_collecting(self) -> None:
        self.bytecode.stop_helper()
        join_finished_threads()
        self.calls.write_news()
        if gc.get_threshold()[0] == 0:
            gc.set_threshold(*self._thresholds)

    def collected(self, cases: list[CaseFields], errors: list[Failure]) -> Collected:
        note_libraries()
        errors = errors + self.hooks.take_errors()
        return {"event": "collected", "cases": cases, "errors": errors, "gil": gil_is_on()}

    def serve(
        self,
        known: Container[str],
        run: Callable[[str, Run], Verdict],
        stage: "Callable[[], Stage]",
    ) -> Exit:
        """Runs the tests that the host hands out, one at a time, or else explores them."""
        self.watch.become_worker()
        while (order := host.receive_any(Run, Explore, Exit))["do"] != "exit":
            if order["do"] == "explore":
                from .explore.explorer import Explorer

                Explorer(self.settings, order["task"], self.calls, stage()).serve()
            (test,) = order["tests"]
            if test not in known:
                host.send({"event": "unknown", "id": test})
                continue
            self.watch.begin(test, order["prefix"], order)
            host.send({"event": "started", "id": test})
            native.count_lines(_TESTING, *order["ranks"])
            verdict = run(test, order)
            self.watch.find_leak()
            self.calls.write_news()
            finished = self.watch.conclude(test, verdict)
            if reached := self.calls.newly_reached():
                finished["reached"] = reached
            host.send(finished)
        return order  # type: ignore[no-any-return]

    def ask_next(self) -> str:
        """Which test this worker runs next. Empty if it is to retire."""
        host.send({"event": "next?", "spent": bool(self.watch.find_leak())})
        return host.receive(Continue)["next_test"] or ""


def _check(settings: Start, imports: list[str]) -> None:
    tells_order = native.can_tell_order()
    if not (gil := gil_is_on()):  # the two threads would wait for each other
        plant_faults(settings)
    host.send({"event": "checked", "gil": gil, "tells_order": tells_order})
    for name in imports:
        try:
            importlib.import_module(name)
        except Exception as error:
            print(f"{name}: {error!r}")  # whether it can be imported is for the tests to find
    host.send({"event": "checked", "gil": gil_is_on(), "tells_order": tells_order})
    os._exit(0)


def main() -> None:
    host.connect(*map(int, sys.argv[1].split(",")))
    settings = host.receive(Start)
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    take_over_process(settings)
    internals.PYTHON.check()
    native.count_lines(_IDLE, 0, 0)
    if (task := settings["task"])["kind"] == "canary":
        _check(settings, task["imports"])
    if task["kind"] == "explore":
        from .explore import explorer

        explorer.run(settings, task)
    # As under `python -m`, but still right after a test changes the working directory.
    sys.path.insert(0, os.getcwd())
    agent = Agent(settings)
    importlib.import_module(f"{__package__}.{_MODULES[task['kind']]}").run(agent, task)
