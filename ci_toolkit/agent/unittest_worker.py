"""Runs the unittest cases that the host hands out: one at a time, or as their suite likes."""

import copy
import os
import sys
import threading
import unittest
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any

from . import internals
from .channel import describe, host
from .messages import Continue, Event, Exit, Run, Verdict
from .runtime import native

if TYPE_CHECKING:
    from .main import Agent

_FIXTURES = 0  # the key for what happens in setUpClass and its like, outside any test


class Outcomes(unittest.TestResult):
    """Keeps each test's outcome in the host's terms. A failure outranks all else."""

    def __init__(self) -> None:
        super().__init__()
        self._verdicts: dict[int, Verdict] = {}

    def take(self, test: object = None) -> Verdict | None:
        return self._verdicts.pop(_FIXTURES if test is None else id(test), None)

    def _set(self, test: object, verdict: Verdict) -> None:
        key = id(test) if isinstance(test, unittest.TestCase) else _FIXTURES
        if (earlier := self._verdicts.get(key)) and earlier["outcome"] == "failed":
            earlier["detail"] = f"{earlier.get('detail', '')}\n{verdict.get('detail', '')}"
        else:
            self._verdicts[key] = verdict

    def addSuccess(self, test: unittest.TestCase) -> None:
        self._set(test, {"outcome": "passed"})

    def addError(self, test: unittest.TestCase, err: Any) -> None:
        failure = describe(err[1], "" if isinstance(test, unittest.TestCase) else f"In {test}: ")
        detail = internals.FORMAT_ERROR.get(self)(err, test)  # has none of its frames
        self._set(test, {"outcome": "failed", "message": failure["message"], "detail": detail})

    addFailure = addError

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        if err is not None:
            self.addError(test, err)
            self._verdicts[id(test)]["detail"] += f"in {subtest}\n"

    def addSkip(self, test: Any, reason: str) -> None:
        # A test with a skipped subtest gets no other word if the rest of it passes.
        if isinstance(test, internals.SUBTEST.get()):
            self.addSuccess(test.test_case)
        else:
            self._set(test, {"outcome": "skipped", "message": str(reason)})

    def addExpectedFailure(self, test: unittest.TestCase, err: Any) -> None:
        self._set(test, {"outcome": "xfailed"})

    def addUnexpectedSuccess(self, test: unittest.TestCase) -> None:
        self._set(test, {"outcome": "failed", "message": "It was expected to fail, and passed."})


_NO_RESULT: Verdict = {"outcome": "not-run", "message": "Its suite gave it no result."}


def _tell_if_failed(teardown: Verdict | None) -> None:
    if teardown and teardown["outcome"] == "failed":
        message, detail = teardown["message"], teardown["detail"]
        host.send({"event": "teardown-failed", "message": message, "detail": detail})


class UnittestStage:
    """Runs the tests for exploring."""

    def __init__(self, tests: dict[str, unittest.TestCase]) -> None:
        self._tests, self.folder = tests, os.environ["TEST_TMPDIR"]

    def file_of(self, test: str) -> str:
        return str(sys.modules[type(self._tests[test]).__module__].__file__)

    def _in_its_class(self, test: str, run: Callable[[Any], object]) -> None:
        self._tests[test].run = run  # type: ignore[method-assign, assignment]
        unittest.TestSuite([self._tests[test]]).run(unittest.TestResult())

    def perform(self, test: str, around_body: Callable[[Callable[[], object]], None]) -> None:
        run = self._tests[test].run
        self._in_its_class(test, lambda result: around_body(lambda: run(result)))

    def perform_twice(self, test: str, play: Callable[[list[Callable[[], object]]], None]) -> None:
        case = self._tests[test]
        self._in_its_class(test, lambda _: play([copy.copy(case).debug, copy.copy(case).debug]))


class SerialWorker:
    def __init__(self, agent: "Agent", tests: dict[str, unittest.TestCase]) -> None:
        self._agent, self._watch, self._tests = agent, agent.watch, tests
        self._outcomes = Outcomes()
        self._fixtures = unittest.TestSuite()  # has the logic of setUpClass and its like
        self._set_up: Verdict | None = None

    def serve(self) -> None:
        self._agent.serve(self._tests, self._run_and_tear_down, lambda: UnittestStage(self._tests))
        _tell_if_failed(self._tear_down_for(None))

    def _run_and_tear_down(self, name: str, order: Run) -> Verdict:
        verdict = self._run(self._tests[name]) or _NO_RESULT
        teardown = self._tear_down_for(self._tests.get(self._agent.ask_next()))
        if teardown and teardown["outcome"] == "failed" and verdict["outcome"] != "failed":
            return teardown
        return verdict

    def _run(self, test: unittest.TestCase) -> Verdict | None:
        outcomes = self._outcomes
        if type(test) is not (previous := internals.PREVIOUS_CLASS.get(outcomes)):
            began = monotonic()
            if previous is None:
                with self._watch.shared_setup("module"):
                    internals.SET_UP_MODULE.get(self._fixtures)(test, outcomes)
            with self._watch.shared_setup("class"):
                internals.SET_UP_CLASS.get(self._fixtures)(test, outcomes)
            internals.PREVIOUS_CLASS.set(type(test), outcomes)
            # A module's failed set-up is told once, and holds for all its classes.
            earlier = self._set_up if internals.MODULE_FAILED.get(outcomes) else None
            self._set_up = outcomes.take() or earlier
            host.send({"event": "prepared", "seconds": monotonic() - began})
        if internals.MODULE_FAILED.get(outcomes) or internals.CLASS_FAILED.get(type(test)):
            return self._set_up
        try:
            test(outcomes)
        except BaseException:  # unittest lets KeyboardInterrupt through
            outcomes.addError(test, sys.exc_info())
        if self._watch.is_tests_child():
            os._exit(0)
        return outcomes.take(test)

    def _tear_down_for(self, following: unittest.TestCase | None) -> Verdict | None:
        """Tears down what the next test does not share."""
        outcomes = self._outcomes
        previous = internals.PREVIOUS_CLASS.get(outcomes)
        if previous is None or type(following) is previous:
            return None
        internals.TEAR_DOWN_CLASS.get(self._fixtures)(following, outcomes)
        self._watch.release("class")
        if following is None or type(following).__module__ != previous.__module__:
            internals.TEAR_DOWN_MODULE.get(self._fixtures)(outcomes)
            self._watch.release("module")
            internals.PREVIOUS_CLASS.set(None, outcomes)
        return outcomes.take()


class ConcurrentWorker:
    """Runs one batch through the script's own suite class, and tells when each test runs."""

    def __init__(
        self, agent: "Agent", tests: dict[str, unittest.TestCase], suite: unittest.TestSuite
    ) -> None:
        self._watch, self._tests, self._suite = agent.watch, tests, suite
        self._outcomes = Outcomes()
        self._talking = threading.Lock()
        self._unstarted: dict[str, None] = {}

    def serve(self) -> None:
        self._watch.become_worker()
        if (order := host.receive_or_exit(Run))["do"] != "run":
            return
        for name in order["tests"]:
            if name in self._tests:
                self._follow(name)
            else:
                host.send({"event": "unknown", "id": name})
        self._watch.begin("", "shared", order)
        self._keep_only(self._suite, {id(self._tests[name]) for name in self._unstarted})
        self._suite.run(self._outcomes)
        from_fixtures = self._outcomes.take()
        if not self._unstarted:
            _tell_if_failed(from_fixtures)
        for name in list(self._unstarted):
            self._tell(name)
            self._tell(name, from_fixtures or _NO_RESULT)
        host.receive(Exit)

    def _keep_only(self, suite: unittest.TestSuite, wanted: set[int]) -> bool:
        kept = [
            member
            for member in internals.MEMBERS.get(suite)
            if id(member) in wanted
            or (isinstance(member, unittest.TestSuite) and self._keep_only(member, wanted))
        ]
        internals.MEMBERS.set(kept, suite)
        return bool(kept)

    def _follow(self, name: str) -> None:
        test = self._tests[name]
        run = test.run
        self._unstarted[name] = None

        def run_and_tell(result: Any = None) -> Any:
            self._tell(name)
            try:
                return run(result)
            finally:
                self._tell(name, self._outcomes.take(test) or _NO_RESULT)

        test.run = run_and_tell  # type: ignore[method-assign]

    def _tell(self, name: str, verdict: Verdict | None = None) -> None:
        """Of its start or end. Waits until the host has read the log, so it knows who ran."""
        started: Event = {"event": "started", "id": name}
        with self._talking:
            self._unstarted.pop(name, None)
            host.send(self._watch.conclude(name, verdict) if verdict else started)
            host.receive(Continue)
            if not verdict:
                native.report_again()
