"""Runs the tests that the host hands out, one at a time, through pytest's own protocol."""

import functools
import itertools
import os
import re
from collections.abc import Generator
from time import monotonic
from typing import Any

import pytest

from .. import internals
from ..channel import describe, host
from ..main import Agent
from ..messages import Exit, Run, Verdict
from . import plugins
from .collection import skip_reason
from .stage import PytestStage
from .threads import Threading

_RANK = {"passed": 0, "skipped": 1, "xfailed": 2, "failed": 3}
_MACHINERY = re.compile(
    r'^ *(?:\| +)?File "[^"\n]*/(?:_pytest/|pluggy/|_ci_toolkit_).*\n(?:    .*\n)*',
    re.MULTILINE,
)


def _describe(report: pytest.TestReport) -> Verdict:
    if report.failed:
        detail = _MACHINERY.sub("", report.longreprtext + "\n").strip()
        crash = getattr(report.longrepr, "reprcrash", None)
        errors = [line[1:].strip() for line in detail.splitlines() if line.startswith("E ")]
        message = crash.message if crash else errors[0] if errors else detail.rpartition("\n")[2]
        logged = [f"{name}:\n{text}" for name, text in report.sections if " log " in name]
        return {
            "outcome": "failed",
            "message": str(message) if report.when == "call" else f"In {report.when}: {message}",
            "detail": "\n\n".join([detail, *logged]),
        }
    # A subtest that was skipped does not speak for its test.
    if report.skipped and not hasattr(report, "context"):
        if hasattr(report, "wasxfail"):
            return {"outcome": "xfailed", "message": str(report.wasxfail or "")}
        return {"outcome": "skipped", "message": skip_reason(report)}
    return {"outcome": "passed"}


class Worker:
    def __init__(
        self,
        agent: Agent,
        session: pytest.Session,
        items: dict[str, pytest.Item],
        threading: Threading,
    ) -> None:
        self._agent, self._watch = agent, agent.watch
        self._session, self._items, self._threading = session, items, threading
        # Only a guess for plugins that look at `nextitem`. `_tear_down` finds out the real one.
        self._after = dict(itertools.pairwise(session.items))
        self._item: pytest.Item | None = None
        self._next: str | None = None  # None until the host has been asked
        self._verdict: Verdict | None = None
        self._setup_seconds = 0.0
        self._called = False
        self._tear_down_for = internals.TEAR_DOWN.get(session)
        internals.TEAR_DOWN.set(self._tear_down, session)
        session.config.pluginmanager.register(self, "ci-toolkit-worker")

    def serve(self, folder: str) -> Exit:
        stage = functools.partial(PytestStage, self._session, self._items, folder)
        order = self._agent.serve(self._items, self._run, stage)
        self._item = None
        try:
            self._tear_down_for(None)
        except BaseException as error:
            host.send({"event": "teardown-failed", **describe(error)})
        return order

    def _run(self, test: str, order: Run) -> Verdict:
        self._item = item = self._items[test]
        self._next, self._verdict, self._setup_seconds, self._called = None, None, 0.0, False
        try:
            self._threading.prepare(item, in_one_thread=order["in_one_thread"])
            plugins.lift_hypothesis_deadline(item)
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=self._after.get(item))
        except BaseException as error:
            # pytest.exit(), KeyboardInterrupt or a plugin's fault: they end this worker only.
            self._watch.is_broken = True
            failure = describe(error)
            detail = _MACHINERY.sub("", failure["detail"])
            self._verdict = {"outcome": "failed", "message": failure["message"], "detail": detail}
        if self._watch.is_tests_child():
            os._exit(0)
        if not self._verdict:
            self._verdict = {"outcome": "not-run", "message": "A plugin gave the test no result."}
        elif self._verdict["outcome"] == "passed" and not self._called:
            self._verdict = {"outcome": "not-run", "message": "Its body was never called."}
        return {**self._verdict, "called": self._called}

    def _tear_down(self, nextitem: pytest.Item | None) -> None:
        """Learns which test comes next as late as it can, and keeps the fixtures that it needs.

        So a worker that has to retire tears everything down inside its last test, to which any
        race, error or hang there then belongs.
        """
        if self._item is None or self._watch.is_tests_child():
            self._tear_down_for(nextitem)
            return
        try:
            self._tear_down_for(self._item.parent)
        finally:
            if self._next is None:
                self._next = self._agent.ask_next()
            self._tear_down_for(self._items.get(self._next))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        began = monotonic()
        try:
            with self._watch.shared_setup(id(fixturedef)):
                return (yield)
        finally:
            self._setup_seconds += monotonic() - began

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        self._agent.hooks.hook_callbacks()  # before 8.4, pytest sets its own hook for each phase
        return (yield)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._watch.release(id(fixturedef))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup" and self._setup_seconds and not self._watch.is_tests_child():
            host.send({"event": "prepared", "seconds": self._setup_seconds})
        self._called |= report.when == "call"
        verdict = _describe(report)
        if not self._verdict or _RANK[verdict["outcome"]] > _RANK[self._verdict["outcome"]]:
            self._verdict = verdict
        elif report.failed:
            self._verdict["detail"] += "\n\n" + verdict["detail"]
