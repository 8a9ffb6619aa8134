"""Keeps a project's settings for pytest and its popular plugins working under this runner."""

import argparse
import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from .. import internals
from ..messages import Place, Summary


def switch_off_xdist(options: argparse.Namespace) -> str:
    """The host distributes the tests. Returns the way in which xdist would have."""
    if not hasattr(options, "numprocesses"):
        return ""
    asked = options.dist if options.dist != "no" else "load" if options.numprocesses else ""
    vars(options).update(numprocesses=None, dist="no", distload=False, tx=[], looponfail=False)
    return str(asked)


def adapt_options(config: pytest.Config, seed: int) -> None:
    options = config.option
    switch_off_xdist(options)
    # Beside xdist, it would start a server for xdist's workers, whose thread rules out forking.
    if internals.SERVES_XDIST.module in sys.modules:
        internals.SERVES_XDIST.set(False)
    options.usepdb = options.trace = False
    # No process sees every result. The run folder's junit.xml does.
    options.xmlpath = None
    if getattr(options, "randomly_seed", None) == "default":
        options.randomly_seed = seed
    # pytest ends with full collections. `after_tests` makes one where its warnings would count.
    if (key := internals.COLLECTIONS.get()) is not None:
        config.stash[key] = 0


def temporary_folder(config: pytest.Config) -> str:
    """Made before any worker starts: pytest empties the folder when it is first used."""
    if not config.pluginmanager.has_plugin("tmpdir"):
        return ""
    factory = internals.TEMPORARY_FOLDERS.get(config)
    internals.PYTEST.check(tmp_path_factory=factory)
    return str(factory.getbasetemp())


def declared_timeout(item: pytest.Item) -> float | None:
    """pytest-timeout's limit for this test."""
    if not item.config.pluginmanager.has_plugin("timeout"):
        return None
    mark = item.get_closest_marker("timeout")
    given = mark and (mark.args[0] if mark.args else mark.kwargs.get("timeout"))
    try:
        return float(
            given if given is not None else internals.DEFAULT_TIMEOUT.get(item.config) or 0
        )
    except (TypeError, ValueError):
        return None


def lift_hypothesis_deadline(item: pytest.Item) -> None:
    """Its 200 ms for an example, and its check for slow data, assume an ordinary interpreter."""
    function = getattr(item, "obj", None)
    if not hasattr(getattr(function, "hypothesis", None), "inner_test"):
        return
    hypothesis, settings = sys.modules["hypothesis"], internals.TEST_SETTINGS.get(function)
    unchecked = list({*settings.suppress_health_check, hypothesis.HealthCheck.too_slow})
    lifted = hypothesis.settings(settings, deadline=None, suppress_health_check=unchecked)
    while function is not None:
        if internals.TEST_SETTINGS.is_in(function):
            internals.TEST_SETTINGS.set(lifted, getattr(function, "__func__", function))
        function = getattr(function, "__wrapped__", None)


class _QuietReporter:
    """Stands in for the terminal reporter, which plugins look up. It prints nothing of tests."""

    def __init__(self, reporter: Any) -> None:
        self._reporter = reporter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reporter, name)


class _CountingReporter(_QuietReporter):
    """For hooks that look at the reporter's counts when the session ends."""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        config = self._reporter.config
        category = config.hook.pytest_report_teststatus(report=report, config=config)[0]
        self._reporter.stats.setdefault(category, []).append(report)

    def pytest_warning_recorded(self, warning_message: Any, nodeid: str) -> None:
        self._reporter.pytest_warning_recorded(warning_message, nodeid)


def pose_as_xdist_worker(config: Any, place: Place) -> None:
    name, count = f"gw{place['seat']}", place["seats"]
    config.workerinput = {"workerid": name, "workercount": count, "testrunuid": place["run"]}
    vars(config).setdefault("workeroutput", {})
    os.environ.update(PYTEST_XDIST_WORKER=name, PYTEST_XDIST_WORKER_COUNT=str(count))


def stop_posing(config: Any) -> None:
    if vars(config).pop("workerinput", None):
        os.environ.pop("PYTEST_XDIST_WORKER", None)


@contextlib.contextmanager
def as_worker(config: Any, place: Place, *, like_xdist: bool, is_judged: bool) -> Iterator[None]:
    """`is_judged`: hooks will look at what the tests did, and need the real reporter then."""
    plugins = config.pluginmanager
    if reporter := plugins.get_plugin("terminalreporter"):
        plugins.unregister(reporter)
        stand_in = (_CountingReporter if is_judged else _QuietReporter)(reporter)
        plugins.register(stand_in, "terminalreporter")
    if plugins.has_plugin("tmpdir"):
        folder = Path(place["temporary_folder"])
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        internals.BASE_FOLDER.set(folder, internals.TEMPORARY_FOLDERS.get(config))
    if like_xdist:
        # Projects that run under xdist keep their workers' ports and databases apart by these.
        pose_as_xdist_worker(config, place)
    try:
        yield
    finally:
        stop_posing(config)
        if reporter and is_judged:
            plugins.unregister(stand_in)
            plugins.register(reporter, "terminalreporter")


class Coverage:
    """pytest-cov. Each worker writes its own data file, which the collector combines.

    Only the main thread is measured. Threads that record their lines take the same locks at each
    call, which would order them and hide their races.
    """

    def __init__(self) -> None:
        self._plugin: Any = None
        self._limit = 0.0

    @contextlib.contextmanager
    def loading(self, config: pytest.Config, *, is_first: bool) -> Iterator[None]:
        options = config.known_args_namespace
        # Switching contexts takes far longer than a test does, and only the totals are kept.
        options.cov_context = None
        if not is_first:
            options.cov_append = True  # or it would erase what its siblings have measured
        is_wanted = getattr(options, "cov_source", None)
        if is_wanted and os.environ.get("COVERAGE_CORE") != "pytrace":
            os.environ["COVERAGE_CORE"] = "ctrace"  # sys.monitoring cannot leave a thread out
        yield
        self._plugin = config.pluginmanager.get_plugin(internals.COV_PLUGIN)
        if self._plugin:
            internals.PYTEST_COV.check(plugin=self._plugin)
        elif is_wanted:
            internals.PYTEST_COV.lacks(f"plugin {internals.COV_PLUGIN}")
        if measurer := self._measurer():
            internals.COVERAGE.check(coverage=measurer)
            internals.TRACES_THREADS.set(None, measurer)
            threading.settrace(None)

    def _measurer(self) -> Any:
        controller = self._plugin and internals.COV_CONTROLLER.get(self._plugin)
        return controller and controller.cov

    def lift_limit(self) -> None:
        """It makes a note and fails nothing, since a shard cannot reach it."""
        if self._plugin:
            self._limit = float(internals.COV_LIMIT.get(self._plugin) or 0)
            internals.COV_LIMIT.set(0, self._plugin)

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        # Before pytest-cov 7, a fork would measure anew for each test, and share its parent's file.
        if (measurer := self._measurer()) and internals.COV_PID.get(self._plugin) != os.getpid():
            internals.COV_PID.set(os.getpid(), self._plugin)
            internals.DATA_SUFFIX.set(True, measurer)
        try:
            yield
        finally:
            if measurer := self._measurer():
                internals.WARN_NO_DATA.set(False, measurer)
                internals.WARN_UNIMPORTED.set(False, measurer)
                measurer.stop()
                measurer.save()
                internals.COV_CONTROLLER.set(None, self._plugin)
                internals.COV_REPORTS.set({}, self._plugin)
                internals.COV_LIMIT.set(None, self._plugin)

    def summary(self) -> Summary:
        total = self._plugin and internals.COV_TOTAL.get(self._plugin)
        table = "" if total is None else internals.COV_TABLE.get(self._plugin).getvalue()
        return {"event": "summary", "coverage": total, "required": self._limit, "table": table}
