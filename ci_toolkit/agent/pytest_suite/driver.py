"""Runs pytest: to collect, and in each worker for the tests that the host hands out."""

import gc
import glob
import os
import shlex
import sys
from collections.abc import Generator
from typing import cast

import pytest

from .. import internals
from ..channel import host
from ..ending import leave
from ..forking import Forker
from ..main import Agent
from ..messages import Exit, Place, PytestCollected, PytestTask, Search, is_a
from . import hooks, plugins
from .collection import Collection
from .parts import Parts, idle_option
from .session_end import (
    Handover,
    after_tests,
    check_status,
    drop_hooks,
    end_in_fork,
    object_by,
)
from .threads import Threading
from .worker import Worker

# Output goes to the host through a pipe, so it survives a crash and forks share no file.
_NO_CAPTURE = "--capture=no"
_OUR_ARGUMENTS = (
    # The other styles take seconds to render a first failure.
    "--tb=native",
    "--color=no",
    # It only warns, and filters, recwarn and xfail defeat even that. `Watch` fails the test.
    "-p",
    "no:threadexception",
    # The host owns time-outs.
    "-o",
    "faulthandler_timeout=0",
)


class Driver:
    def __init__(self, agent: Agent, task: PytestTask) -> None:
        self._agent, self._task = agent, task
        self._forker = None if task["place"] else Forker(agent.runtime, agent.bytecode.processes)
        self._coverage = plugins.Coverage()
        self._project = os.getcwd()
        self.collection = Collection(task["only"])
        self.parts = Parts(task, self.collection, self._forker, plugins.temporary_folder)
        self.place = task["place"]  # a fork gets its own
        self.handover: Handover | None = None  # in a worker that has something to hand over
        self.has_collected = self.has_its_turn = False
        self.expected_status = 0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        host.send({"event": "collecting", "file": "conftest.py"})
        self.collection.dist = plugins.switch_off_xdist(early_config.known_args_namespace)
        with self._coverage.loading(early_config, is_first=self._task["is_first"]):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None]:
        plugins.adapt_options(config, self._agent.settings["seed"])
        defaults = self._task["default_tests"]
        # pytest drops those of its `testpaths` that the copy lacks.
        roots = config.option.file_or_dir or [*config.args, *config.getini("testpaths")]
        self._search: Search = {
            "named": bool(config.option.file_or_dir),
            "roots": [] if config.option.pyargs else sorted(set(map(str, roots))),
            "patterns": [*config.getini("python_files"), "conftest.py"],
            "never_entered": config.getini("norecursedirs"),
        }
        if defaults and not config.option.file_or_dir:
            config.args = [
                match for name in defaults for match in sorted(glob.glob(name)) or [name]
            ]
        if config.option.pyargs:
            config.args = [_as_module_name(name) for name in config.args]
        return (yield)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """The host applies pytest-timeout's limits, stretched to suit this interpreter."""
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        agent, config = self._agent, session.config
        internals.PYTEST.check(session=session, config=config)
        items = self.collection.by_id(session.items)
        threading = Threading(session, self._task["threads"])
        maxfail, config.option.maxfail = config.option.maxfail, 0
        if session.testsfailed:  # errors of collection, which the host reports
            internals.SHOULD_FAIL.set(False, session)
            internals.SHOULD_STOP.set(False, session)
        self._coverage.lift_limit()
        handover = Handover(config, self._task["handover_folder"])
        self.has_collected = True
        agent.end_collecting()
        # Collections in workers would otherwise visit, and so copy, every page of the parent. But
        # a frozen function never becomes immortal, and its stock reference count orders threads.
        if agent.settings["may_freeze"]:
            gc.freeze()
            # One is overdue by now. In each worker it would stop, and so order, the first test's
            # threads. With all frozen, it costs next to nothing here.
            gc.collect()
        if self._forker:
            collected: PytestCollected = {
                **agent.collected(self.collection.describe(items, threading), []),
                "uncollected": self.collection.errors,
                "deselected": self.collection.deselected,
                "maxfail": maxfail or 0,
                "idle_option": idle_option(config),
                "hazard": self._hazard(self._forker, config),
                "was_alone": self._forker.was_always_alone(),
                "own_session_hook": hooks.hook_for_own_session(config, self._project),
                "controller_judges": bool(self.collection.dist) or handover.is_needed,
                "temporary_folder": plugins.temporary_folder(config),
                "search": self._search,
            }
            host.send(collected)
            served = self._forker.serve()
            if is_a(served, Exit):
                self._end_as_collector(session, handover, served)
                return True
            self.place = cast(Place, served)
            agent.ending.set_handlers_aside()
        assert self.place
        self._work(Worker(agent, session, items, threading), session, self.place, handover)
        if not self._forker:
            return True
        end_in_fork(session, self.expected_status)
        self.hand_over()
        agent.ending.wait_for_turn()
        self.has_its_turn = True
        drop_hooks(config)
        pytest.exit("This fork is finalizing.", returncode=0)

    @staticmethod
    def _hazard(forker: Forker, config: pytest.Config) -> str:
        hazard = forker.hazard()
        finishers = hooks.foreign(config, "pytest_sessionfinish")
        if finishers and forker.has_processes():
            plugin = hooks.package_of(finishers[0].function)
            return f"importing the tests left a process running, which {plugin} may end"
        return hazard

    def _end_as_collector(self, session: pytest.Session, handover: Handover, order: Exit) -> None:
        if self.parts.role:  # the session is that of the process which it was forked from
            os._exit(0)
        if order.get("role") != "controller":
            with self._coverage.measuring():
                pass  # saves what the imports ran, for the controller to add up
        elif handover.is_needed:
            handover.replay()
        self.expected_status = after_tests(session, thorough=True)

    def _work(
        self, worker: Worker, session: pytest.Session, place: Place, handover: Handover
    ) -> None:
        config = session.config
        has_hooks = bool(hooks.foreign(config, *hooks.SESSION_END))
        posing = plugins.as_worker(
            config,
            place,
            like_xdist=bool(self.collection.dist),
            is_judged=has_hooks or handover.is_needed,
        )
        handover.listen()
        with self._coverage.measuring(), posing:
            last_order = worker.serve(place["temporary_folder"])
            self.expected_status = after_tests(session, thorough=last_order["finalize"])
        if last_order.get("role") == "worker" and handover.is_needed:
            handover.prepare(place)
            self.handover = handover

    def hand_over(self) -> None:
        if self.handover:
            self.handover.write()
            self.handover = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self.has_collected and self.place is None:
            host.send(self._coverage.summary())


def _as_module_name(argument: str) -> str:
    """Lets the id of an installed test, such as `pkg/test_a.py::test_b`, name it to --pyargs."""
    path, separator, rest = argument.partition("::")
    if "/" not in path or os.path.exists(path):
        return argument
    if not any(os.path.exists(os.path.join(folder, path)) for folder in sys.path):
        return argument
    return path.removesuffix(".py").strip("/").replace("/", ".") + separator + rest


def run(agent: Agent, task: PytestTask) -> None:
    internals.PYTEST.check()
    agent.bytecode.serve_pytest()
    arguments = [*_OUR_ARGUMENTS, f"--basetemp={task['temporary_folder']}"]
    if task["default_tests"]:
        # This makes pytest load their conftest.py files before it parses the options.
        arguments += ["-o", f"testpaths={shlex.join(task['default_tests'])}"]
    if task["threads"] > 1:
        arguments.append(f"--parallel-threads={task['threads']}")
    arguments += [*task["args"], _NO_CAPTURE]
    if not task["is_first"]:
        # Whatever else was asked for, it must not empty the folder that others use.
        arguments.append(f"--basetemp={task['temporary_folder']}")
    sys.argv = [pytest.__file__.replace("__init__", "__main__"), *arguments]
    driver = Driver(agent, task)
    try:
        status = pytest.main(arguments, plugins=[driver, driver.collection, driver.parts])
    except (Exception, SystemExit, pytest.fail.Exception) as error:
        if not driver.has_collected:
            raise
        object_by(error)
    else:
        if not driver.has_collected:
            leave(0 if status in (0, 1, 5) else int(status))
        check_status(status, driver.expected_status)
    driver.hand_over()
    if driver.place is None:
        host.send({"event": "ended", "has_threads": agent.watch.has_threads()})
    elif not driver.has_its_turn:
        agent.ending.wait_for_turn()
    agent.ending.prepare_to_finalize()
