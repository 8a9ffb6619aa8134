"""Runs one test in several threads at once.

pytest-run-parallel decides which tests can take that. Its own way to run them loses failures
(behind a skip, or as warnings), never awaits a coroutine, and orders the threads with its locks.
"""

import functools
import inspect
import os
import threading
import unittest
from collections.abc import Callable
from typing import Any

import pytest

from .. import internals
from ..runtime import native

_ASYNC = "is async, and so runs in its plugin's event loop"


def _is_async(function: Any) -> bool:
    inner = getattr(getattr(function, "hypothesis", None), "inner_test", function)
    return inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)


class Threading:
    def __init__(self, session: pytest.Session, threads: int) -> None:
        self.counts: dict[str, int] = {}  # by node id
        self.reasons: dict[str, str] = {}
        self._originals: dict[pytest.Item, Any] = {}
        if plugin := session.config.pluginmanager.get_plugin(internals.PARALLEL_PLUGIN):
            internals.RUN_PARALLEL.check(plugin=plugin)
            self.counts = internals.THREAD_COUNTS.get(plugin)
            self.reasons = internals.UNSAFE_REASONS.get(plugin)
            self._unwrap(session.items)
        elif threads > 1:
            internals.RUN_PARALLEL.lacks(f"plugin {internals.PARALLEL_PLUGIN}")

    def _unwrap(self, items: list[Any]) -> None:
        plugins_globals = internals.WRAP_IN_THREADS.get().__globals__
        for item in items:
            if getattr(getattr(item, "obj", None), "__globals__", None) is plugins_globals:
                item.obj = function = item.obj.__wrapped__
                if not _is_async(function):
                    self._originals[item] = function
                elif self.counts.pop(item.nodeid, None):
                    self.reasons[item.nodeid] = _ASYNC
                    item.add_marker(pytest.mark.parallel_threads(1), append=False)

    def prepare(self, item: Any, *, in_one_thread: bool) -> None:
        if in_one_thread:
            item.config.option.parallel_threads = 1
        elif function := self._originals.get(item):
            iterations = internals.ITERATIONS.get()(item)[0]
            item.obj = _in_threads(function, self.counts.get(item.nodeid, 1), iterations)


def _own_arguments(named: dict[str, Any], thread: int, iteration: int) -> dict[str, Any]:
    """The fixtures that pytest-run-parallel documents as differing by thread."""
    own = dict(named)
    for name, value in (("thread_index", thread), ("iteration_index", iteration)):
        if name in own:
            own[name] = value
    for name in ("tmp_path", "tmpdir"):
        if own.get(name) is not None:
            own[name] = own[name] / f"thread_{thread}_iter_{iteration}"
            os.makedirs(own[name], exist_ok=True)
    return own


def _take_part(
    calls: list[Callable[[], object]], counter: bytes, count: int, results: list[object]
) -> None:
    """No closure and no lock: from the first meeting to the last, only the test orders threads."""
    meet, own = native.meet, []
    for number, call in enumerate(calls, start=1):
        meet(counter, number * count)
        try:
            own.append(call())
        except BaseException as error:
            own.append(_Raised(error))
    # Ending takes locks that a thread which woke late may take before its own call.
    meet(counter, (len(calls) + 1) * count)
    results.extend(own)


class _Raised:
    def __init__(self, error: BaseException) -> None:
        self.error = error

    def weight(self) -> int:
        """One thread's skip or expected failure does not speak for the others."""
        if isinstance(self.error, pytest.skip.Exception | unittest.SkipTest):
            return 0
        return 1 if isinstance(self.error, pytest.xfail.Exception) else 2


def _in_threads(function: Callable[..., object], count: int, iterations: int) -> Any:
    @functools.wraps(function)
    def run(*args: Any, **named: Any) -> object:
        counter, results = native.new_counter(), list[object]()
        threads = []
        for index in range(count):
            calls = [
                functools.partial(function, *args, **_own_arguments(named, index, iteration))
                for iteration in range(iterations)
            ]
            threads.append(
                threading.Thread(target=_take_part, args=(calls, counter, count, results))
            )
        # If one cannot start, the others wait for it, and the worker is retired with them.
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if raised := [result for result in results if isinstance(result, _Raised)]:
            raise max(raised, key=_Raised.weight).error
        # pytest fails a test that returns a coroutine, and warns of any other value.
        return next((result for result in results if result is not None), None)

    return run
