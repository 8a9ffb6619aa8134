"""Notices what makes pytest fail although every test has passed.

As under pytest-xdist, each worker runs the hooks that end a session, and then the controlling
process does, with the workers' reports and output.
"""

import contextlib
import gc
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from .. import internals
from ..channel import describe, host
from ..messages import Place
from . import hooks, plugins


def _unraisables_fail() -> bool:
    category = pytest.PytestUnraisableExceptionWarning
    # Without the GIL, 3.14 keeps the filters in force in a context, and not in the module.
    in_context = internals.WARNING_FILTERS.get()
    filters = in_context() if in_context else warnings.filters
    return any(one[0] == "error" and issubclass(category, one[2]) for one in filters)


def after_tests(session: pytest.Session, *, thorough: bool) -> int:
    """What pytest itself would do between its last test and its exit, and a fork never does.

    Returns the status that the tests alone would give it.
    """
    if not session.testsfailed and (reason := session.shouldfail or session.shouldstop):
        host.fail_session({"message": f"A plugin stopped pytest's session: {reason}", "detail": ""})
    is_watched = session.config.pluginmanager.has_plugin("unraisableexception")
    if is_watched and _unraisables_fail() and (collect := internals.RAISE_UNRAISABLE.get()):
        if thorough:
            gc.unfreeze()
        gc.collect()
        try:
            collect(session.config)
        except Exception as error:
            host.fail_session(describe(error, "At the end of pytest's session: "))
    if session.testsfailed:
        return pytest.ExitCode.TESTS_FAILED
    return pytest.ExitCode.OK if session.testscollected else pytest.ExitCode.NO_TESTS_COLLECTED


def object_by(error: BaseException) -> None:
    host.send({"event": "objected", **describe(error, "At the end of pytest's session: ")})


def check_status(status: int, expected: int) -> None:
    if status not in (pytest.ExitCode.OK, expected):
        message = f"A hook ended pytest's session with status {int(status)}."
        host.send({"event": "objected", "message": message, "detail": ""})


@contextlib.contextmanager
def _objecting() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit, pytest.fail.Exception) as error:
        if not isinstance(error, pytest.exit.Exception) or error.returncode:
            object_by(error)


def end_in_fork(session: pytest.Session, status: int) -> None:
    """Runs other people's hooks. pytest's own would remove what the fork's siblings still use."""
    config, manager = session.config, session.config.pluginmanager

    def call(hook: str, **arguments: object) -> None:
        theirs = [one.plugin for one in hooks.foreign(config, hook)]
        others = [one for one in manager.get_plugins() if one not in theirs]
        manager.subset_hook_caller(hook, others)(**arguments)

    session.exitstatus = status
    with _objecting():
        call("pytest_sessionfinish", session=session, exitstatus=status)
        if reporter := manager.get_plugin("terminalreporter"):
            summary = "pytest_terminal_summary"
            call(summary, terminalreporter=reporter, exitstatus=status, config=config)
    check_status(session.exitstatus, status)


def drop_hooks(config: pytest.Config) -> None:
    """Lets a fork return from pytest without ending the session, which is its parent's."""
    for plugin in config.pluginmanager.get_plugins():
        config.pluginmanager.unregister(plugin)
    internals.UNCONFIGURE.set(lambda: None, config)


def _mergers(config: pytest.Config) -> list[Callable[..., object]]:
    """The hooks with which those who judge a session take in what xdist's workers send."""
    judges = hooks.foreign(config, "pytest_sessionfinish")
    packages = {hooks.package_of(one.function) for one in judges}
    found = [
        lambda hook=one, **given: hook.function(*(given[name] for name in hook.argnames))
        for one in hooks.foreign(config, "pytest_testnodedown")
        if hooks.package_of(one.function) in packages
    ]
    # syrupy registers its own only beside xdist, and without it finds every snapshot unused.
    deferred = internals.SNAPSHOT_MERGER
    has_xdist = config.pluginmanager.has_plugin("xdist")
    if deferred.module in packages & sys.modules.keys() and not has_xdist and deferred.is_in(None):
        return [*found, deferred.get()().pytest_testnodedown]
    return list(found)


class Handover:
    """Carries what the workers saw to the controlling process, in files, if a hook needs it."""

    def __init__(self, config: pytest.Config, folder: str) -> None:
        self._config: Any = config
        self._folder = Path(folder)
        self._mergers = _mergers(config)
        self._wants_reports = hooks.judges_by_reports(config)
        self._reports: list[pytest.TestReport] = []
        self.is_needed = bool(self._mergers) or self._wants_reports

    def listen(self) -> None:
        if self._wants_reports:
            self._config.pluginmanager.register(self, "ci-toolkit-handover")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def prepare(self, place: Place) -> None:
        """In a worker that saw only some of the tests, before its hooks run."""
        if self._mergers:
            plugins.pose_as_xdist_worker(self._config, place)

    def write(self) -> None:
        config = self._config
        serialize = config.hook.pytest_report_to_serializable
        seen = {
            "reports": [serialize(config=config, report=report) for report in self._reports],
            "input": getattr(config, "workerinput", None),
            "output": getattr(config, "workeroutput", None),
        }
        # xdist, too, loses what cannot be sent.
        with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
            (self._folder / str(os.getpid())).write_bytes(pickle.dumps(seen))

    def replay(self) -> None:
        config, latest = self._config, dict[str, list[object]]()
        files = sorted(self._folder.iterdir(), key=os.path.getmtime)
        with _objecting():
            workers = [pickle.loads(file.read_bytes()) for file in files]
            # Rounds and retries run a test again, where plain pytest would have one result.
            for seen in workers:
                by_test: dict[str, list[object]] = {}
                for data in seen["reports"]:
                    by_test.setdefault(data["nodeid"], []).append(data)
                latest |= by_test
            for data in (data for reports in latest.values() for data in reports):
                report = config.hook.pytest_report_from_serializable(config=config, data=data)
                config.hook.pytest_runtest_logreport(report=report)
            for seen in (seen for seen in workers if seen["input"]):
                node = SimpleNamespace(
                    config=config,
                    workerinput=seen["input"],
                    workeroutput=seen["output"],
                    gateway=SimpleNamespace(id=seen["input"]["workerid"]),
                )
                for merge in self._mergers:
                    merge(node=node, error=None)
