"""Serves the host's orders to explore, in a worker or in a process that has no tests."""

import contextlib
import gc
import importlib
import os
import random
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NoReturn, Protocol

from ..calls import Calls
from ..channel import host
from ..explore_messages import ExploreTask, Replay, Simple, Trial, Twin
from ..inventory import imported_parts, members_of
from ..messages import Start
from ..runtime import native
from . import footprints, schedules, trials
from .forks import Forks, Inside, fork_when_idle
from .project import Project, is_a
from .replays import Replaying, Scout, Visitor
from .sanitizer import sanitizer
from .tracking import Tracker
from .twins import Twins

_MODES: dict[str, Callable[[trials.Bench], None]] = {
    "probe": trials.probe,
    "pairs": trials.pairs,
    "turns": trials.turns,
    "overlap": trials.overlap,
    "program": trials.program,
    "forking-program": trials.program,
    "changes": footprints.changes,
    "footprints": footprints.footprints,
    "native-footprints": footprints.footprints,
    "schedule": schedules.schedule,
}
Body = Callable[[], object]


class Stage(Protocol):
    """How a kind of suite runs a test for exploring. Each method is called in a new fork."""

    folder: str  # for the tests' temporary files

    def file_of(self, test: str) -> str: ...

    def perform(self, test: str, around_body: Callable[[Body], None]) -> None:
        """With its set-up and its teardown. The outcome does not matter."""

    def perform_twice(self, test: str, play: Callable[[Sequence[Body]], None]) -> None:
        """Sets up two bodies that share as little as possible. Nothing is torn down."""


class Explorer:
    def __init__(
        self, settings: Start, task: ExploreTask, calls: Calls, stage: Stage | None
    ) -> None:
        self._task, self._calls, self._stage = task, calls, stage
        self._import_errors = _import_all(task["imports"])
        calls.write_news()
        self._project = Project(calls.inventory, task["packages"])
        sanitizer.count_lines(trials.EXPLORING, 0, 0)
        sanitizer.stop_inlining()
        if settings["compares_threads"]:
            sanitizer.add_stop_points()
        sanitizer.make_steady(os.urandom, True)
        self._forks = Forks(task["scratch"], settings["stacks_prefix"])
        self._tracker: Tracker | None = None

    def serve(self) -> NoReturn:
        guards = self._forks.run(lambda inside: inside.add({"guards": inside.guards}))
        host.send(
            {
                "event": "exploring",
                "guards": guards.get("guards", []),
                "import_errors": self._import_errors,
            }
        )
        while True:
            order = host.receive_any(Trial, Replay, Twin, Simple)
            if order["do"] == "try":
                self._try(order, {})
            elif order["do"] == "replay":
                self._replay(order)
            elif order["do"] == "twin":
                self._twin(order)
            else:
                self._survey()
                self._forks.look_at_mappings()

    def _try(self, trial: Trial, live: dict[str, Any]) -> None:
        if not trial["mode"].endswith("program"):
            for line in (*trial["setup"], *(line for lines in trial["threads"] for line in lines)):
                trials.compiled(line)

        def work(inside: Inside) -> None:
            if self._tracker:
                self._tracker.tracks.clear()
            else:  # a live call may read a file by a relative path
                os.chdir(self._forks.scratch)
            bench = trials.Bench(trial, live, self._project, self._calls, inside)
            bench.run(_MODES[trial["mode"]])

        host.send(
            {
                "event": "tried",
                "outcome": self._forks.run(work, may_fork=trial["mode"] == "forking-program"),
            }
        )

    def _serve_at_spot(self, live: dict[str, Any]) -> None:
        self._forks.look_at_mappings()
        while (order := host.receive_any(Trial, Simple))["do"] == "try":
            self._try(order, live)

    def _begin(self, order: Replay | Twin) -> Stage:
        assert self._stage
        self._project.test_file = self._stage.file_of(order["test"])
        random.seed(f"{order['seed']} {order['test']}".encode(errors="replace"))
        return self._stage

    def _replay(self, order: Replay) -> None:
        """In a fork that is not confined: there the test does what it did the first time."""
        if (pid := fork_when_idle()) == 0:
            sanitizer.call_afresh(lambda: self._replay_here(order))
        if not pid or os.waitpid(pid, 0)[1]:
            self._forks.drain_symbolizer()
            host.send({"event": "replayed", "passed": []})
        self._forks.remove_stacks(pid or 0)

    def _replay_here(self, order: Replay) -> NoReturn:
        stage, purpose, pid = self._begin(order), order["purpose"], os.getpid()
        track: Replaying
        if purpose.startswith("scout"):
            track = scout = Scout(order, self._project)
            sanitizer.count_lines(trials.EXPLORING, order["rank"], 0)
            on_line = scout.note_line if purpose == "scout-python" else None
            self._tracker = Tracker(self._project, on_line=on_line)
        else:
            track = Visitor(order, self._project, self._calls, self._serve_at_spot)
            self._tracker = Tracker(self._project, thorough=purpose == "transcribe")

        def around_body(body: Body) -> None:
            track.begin_body()
            body()

        self._tracker.follow(track)
        with contextlib.suppress(BaseException):
            stage.perform(order["test"], around_body)
        track.finish()
        if os.getpid() == pid:  # and not in a process that the test forked
            host.send({"event": "replayed", "passed": list(track.passed.values())})
        os._exit(0)

    def _twin(self, order: Twin) -> None:
        def work(inside: Inside) -> None:
            def finish() -> None:
                inside.add({"concurrent": self._calls.newly_concurrent()})
                inside.end()

            def play(bodies: Sequence[Body]) -> None:
                Twins(order["spots"], self._project, inside, finish).run(bodies)

            with contextlib.suppress(BaseException):
                self._begin(order).perform_twice(order["test"], play)

        assert self._stage
        outcome = self._forks.run(
            work, writable=[self._stage.folder, os.getcwd()], busy_seconds=order["seconds"]
        )
        host.send({"event": "tried", "outcome": outcome})

    def _survey(self) -> None:
        inventory, modules = self._calls.inventory, imported_parts(self._calls.packages)
        examples, has_python = {}, False
        for name in filter(self._project.has_module, list(sys.modules)):
            things: list[Any] = [sys.modules[name], *vars(sys.modules[name]).values()]
            things = [one for one in things if _is_of(one, name) or inventory.key_of_own(one)]
            things += [m for one in things if is_a(one, type) for m in members_of(one).values()]
            has_python |= any(type(one) is FunctionType for one in things)
            texts = (getattr(one, "__doc__", None) for one in things)
            examples[name] = sorted({one for one in texts if type(one) is str and ">>>" in one})
        constants = inventory.constants.values()
        host.send(
            {
                "event": "surveyed",
                "operations": list(inventory.operations.values()),
                "names": inventory.names(modules),
                "constants": {
                    f"{m}.{name}": inventory.kind_of(type(c)) for m, name, c in constants
                },
                "examples": examples,
                "has_python": has_python,
            }
        )


def _is_of(thing: object, module: str) -> bool:
    is_defined = is_a(thing, (type, FunctionType)) and thing.__module__ == module
    return is_defined or thing is sys.modules[module]


def _import_all(modules: Sequence[str]) -> dict[str, str]:
    """Why some could not be imported."""
    errors = {}
    for name in modules:
        try:
            importlib.import_module(name)
        except BaseException as error:
            errors[name] = f"{type(error).__name__}: {error}"
    return errors


def run(settings: Start, task: ExploreTask) -> NoReturn:
    gc.disable()
    native.catch_overflows()
    native.allow_tracing_by(settings["host_pid"])
    sys.path.insert(0, os.getcwd())
    Explorer(settings, task, Calls(settings), None).serve()
