"""Runs pytest's tests for exploring, with all plugins but with no report on them."""

import contextlib
import copy
import functools
import unittest
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import pytest

from .. import internals

Body = Callable[[], object]


class PytestStage:
    def __init__(self, session: pytest.Session, items: dict[str, pytest.Item], folder: str) -> None:
        self.folder, self._session, self._items = folder, session, items
        self._protocol: Callable[[Any], None] = print
        session.config.option.parallel_threads = 1
        session.config.pluginmanager.register(self, "ci-toolkit-stage")

    def file_of(self, test: str) -> str:
        return str(self._items[test].path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        self._protocol(item)
        return True

    def _run(self, test: str, protocol: Callable[[Any], None]) -> None:
        self._protocol = protocol
        self._session.config.hook.pytest_runtest_protocol(item=self._items[test], nextitem=None)

    def perform(self, test: str, around_body: Callable[[Body], None]) -> None:
        def protocol(item: pytest.Item) -> None:
            with contextlib.suppress(BaseException):
                item.ihook.pytest_runtest_setup(item=item)
                around_body(lambda: item.ihook.pytest_runtest_call(item=item))
            item.ihook.pytest_runtest_teardown(item=item, nextitem=None)

        self._run(test, protocol)

    def perform_twice(self, test: str, play: Callable[[Sequence[Body]], None]) -> None:
        def protocol(item: pytest.Function) -> None:
            item.ihook.pytest_runtest_setup(item=item)
            second = _body(item)
            # Its fixtures are forgotten, and stay as they are.
            for definitions in internals.FIXTURES.get(item).values():
                for fixture in (one for one in definitions if one.scope == "function"):
                    internals.FINALIZERS.get(fixture).clear()
            item.ihook.pytest_runtest_teardown(item=item, nextitem=item.parent)
            internals.NEW_REQUEST.get(item)()
            item.ihook.pytest_runtest_setup(item=item)
            play([_body(item), second])

        if isinstance(self._items[test], pytest.Function):
            self._run(test, protocol)


def _body(item: pytest.Function) -> Body:
    function = item.obj
    if isinstance(item.instance, unittest.TestCase):
        return copy.copy(item.instance).debug
    if isinstance(function, MethodType):
        function = MethodType(function.__func__, copy.copy(function.__self__))
    names = internals.ARGUMENT_NAMES.get(item)
    return functools.partial(function, **{name: item.funcargs[name] for name in names})
