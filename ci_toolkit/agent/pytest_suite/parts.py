"""A pytest plugin with which several processes share the collection of one suite.

Each walks all of the suite in pytest's own order, and asks the host before it imports a file. When
the host wants the tests that it has so far, it forks. The fork imports no further file, so it
ends its collection as any pytest does and becomes a part of the suite, from which workers fork.
"""

import contextlib
import os
from collections.abc import Callable, Generator
from pathlib import Path

import pytest

from ..channel import host
from ..forking import Forker
from ..messages import Answer, Fork, PytestTask
from . import hooks
from .collection import Collection

_IDLE_OPTIONS = (
    ("collectonly", "--collect-only"),
    ("setupplan", "--setup-plan"),
    ("setuponly", "--setup-only"),
)
_OPTIONS_FOR_ALL_TESTS = ("keepduplicates", "lf", "maxfail", "stepwise", *dict(_IDLE_OPTIONS))


def idle_option(config: pytest.Config) -> str:
    """One with which pytest calls no test."""
    return next((option for name, option in _IDLE_OPTIONS if getattr(config.option, name)), "")


def _names_tests(config: pytest.Config) -> bool:
    """pytest insists on finding a test that is named on its command line."""
    return any("::" in argument for argument in config.args)


def _module_name(path: Path) -> tuple[str, ...]:
    names, folder = [path.name], path.parent
    while (folder / "__init__.py").exists() and folder != folder.parent:
        names, folder = [folder.name, *names], folder.parent
    return tuple(names)


class Parts:
    def __init__(
        self,
        task: PytestTask,
        collection: Collection,
        forker: Forker | None,
        before_fork: Callable[[pytest.Config], object],
    ) -> None:
        self._task, self._collection = task, collection
        self._wanted = None if task["files"] is None else set(task["files"])
        self._forker, self._before_fork = forker, before_fork
        self._walked: list[Path] = []
        self._imports = False  # the file that was walked last
        self._handed_over = 0  # of the session's items, to parts
        self.role = ""  # in a fork

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> object:
        # Before pytest 8, a package is a sort of file.
        if not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
            return None
        file = self._collection.file_id(collector.path)
        if self._walked[-1:] != [collector.path]:  # one file can have several collectors
            self._walked.append(collector.path)
            self._imports = self._decide(file, collector.session)
        if not self._imports:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        host.send({"event": "collecting", "file": file})
        return None

    def _decide(self, file: str, session: pytest.Session) -> bool:
        config = session.config
        if self.role:
            return False
        if not self._forker or self._wanted is not None:
            is_wanted = self._wanted is None or file in self._wanted or _names_tests(config)
            return is_wanted and file not in self._task["fatal_files"]
        host.send({"event": "import?", "file": file, "may_divide": self._may_divide(config)})
        while (order := host.receive_any(Answer, Fork))["do"] == "fork":
            self._before_fork(config)
            if self._forker.fork(order):
                self.role = order["role"]
                return False
            if order["role"] == "part":
                self._handed_over = len(session.items)
                self._collection.forget()
        return bool(order["imports"])

    def _may_divide(self, config: pytest.Config) -> bool:
        has_option = any(getattr(config.option, name, False) for name in _OPTIONS_FOR_ALL_TESTS)
        # Such a group can span files, and must stay in one worker.
        return not (has_option or _names_tests(config) or self._collection.dist == "loadgroup")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None]:
        host.send({"event": "collecting", "file": ""})
        if self.role == "list":
            self._send_list(config)
            os._exit(0)
        # Kept, since freeing them would copy the pages that this process shares with its parts.
        self._others, items[: self._handed_over] = items[: self._handed_over], []
        return (yield)

    def _send_list(self, config: pytest.Config) -> None:
        sizes = {}
        for path in self._walked:
            with contextlib.suppress(OSError):
                sizes[self._collection.file_id(path)] = path.stat().st_size
        obstacle = hooks.hook_for_all_tests(config)
        names = [_module_name(path) for path in self._walked if path.suffix == ".py"]
        # pytest refuses the second of two modules with one name, but only if it imports both.
        has_namesakes = len(set(names)) < len(names) and config.option.importmode != "importlib"
        if has_namesakes or len(set(self._walked)) < len(self._walked):
            obstacle = "two of its files have one name"
        host.send({"event": "listed", "sizes": sizes, "obstacle": obstacle})
