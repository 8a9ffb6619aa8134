"""A pytest plugin that follows collection, and describes the tests for the host's scheduler."""

import os
import sys
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

import pytest

from .. import internals
from ..ids import numbered
from ..messages import CaseFields, Failure
from . import plugins

if TYPE_CHECKING:
    from .threads import Threading


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return reason.removeprefix("Skipped: ")


def _storable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class Collection:
    def __init__(self, only: list[str] | None) -> None:
        self._only = only
        self._cwd = os.getcwd()
        self._file_ids: dict[Path, str] = {}
        self._collecting = ""
        self._shared: dict[int, tuple[str, list[str]]] = {}
        self.deselected: dict[str, dict[str, int]] = {}  # by file, and then by reason
        self.dist = ""  # how the project would have xdist distribute its tests
        self.forget()

    def forget(self) -> None:
        """What has been collected so far is another process's to tell."""
        self._skipped: dict[str, str] = {}
        self.errors: dict[str, Failure] = {}  # by collector

    def file_id(self, path: Path) -> str:
        """Relative to the project, or to site-packages for installed tests. Never a machine's."""
        if path not in self._file_ids:
            installed = [folder for folder in sys.path if folder.endswith("site-packages")]
            roots = [root for root in (self._cwd, *installed) if path.is_relative_to(root)]
            self._file_ids[path] = _storable(str(path.relative_to(roots[0]) if roots else path))
        return self._file_ids[path]

    def _id(self, node: Any) -> str:
        _, separator, rest = str(node.nodeid).partition("::")
        return self.file_id(node.path) + separator + _storable(rest)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        if self._only is not None:
            wanted, by_id = set(self._only), self.by_id(items)
            items[:] = [item for name, item in by_id.items() if name in wanted]
            others = [item for name, item in by_id.items() if name not in wanted]
            config.hook.pytest_deselected(items=others)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._collecting = self._id(collector)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # A collector that fails or skips has no children, so it is the one that started last.
        if report.failed:
            message = f"Collecting {self._collecting} failed."
            self.errors[self._collecting] = {"message": message, "detail": report.longreprtext}
        elif report.skipped:
            self._skipped[self._collecting] = skip_reason(report)

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        if not items:
            return
        # The hook gives no reason, but its caller's name does.
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals["__name__"].startswith("pluggy"):
            frame = frame.f_back
        option = items[0].config.option
        module = frame.f_globals["__name__"] if frame else "a plugin"
        reason = {
            internals.BY_KEYWORD.attribute: f"-k {option.keyword}",
            internals.BY_MARK.attribute: f"-m {option.markexpr}",
        }.get(frame.f_code.co_name if frame else "")
        reason = reason or ("--deselect" if module == internals.BY_OPTION.module else module)
        for item in items:
            counts = self.deselected.setdefault(self.file_id(item.path), {})
            counts[reason] = counts.get(reason, 0) + 1

    def by_id(self, items: list[pytest.Item]) -> dict[str, pytest.Item]:
        return numbered((self._id(item), item) for item in items)

    def describe(self, items: dict[str, pytest.Item], threading: "Threading") -> list[CaseFields]:
        cases: list[CaseFields] = []
        for name, item in items.items():
            case: CaseFields = {"id": name, "file": self.file_id(item.path)}
            if self.dist and (group := self._xdist_group(item)):
                case.update({"group": group, "pinned": True})
            elif group := self._fixture_group(item):
                case["group"] = group
            if weight := threading.counts.get(item.nodeid):
                case["weight"] = weight
            if reason := threading.reasons.get(item.nodeid):
                case["single_threaded_reason"] = str(reason)
            if timeout := plugins.declared_timeout(item):
                case["declared_timeout"] = timeout
            cases.append(case)
        for name, why in self._skipped.items():
            cases.append({"id": name, "file": name.partition("::")[0], "skipped": why})
        return cases

    def _xdist_group(self, item: pytest.Item) -> str:
        if self.dist == "loadfile":
            return self.file_id(item.path)
        if self.dist == "loadscope":
            return self._id(item.parent)
        mark = item.get_closest_marker("xdist_group") if self.dist == "loadgroup" else None
        if mark is None:
            return ""
        return f"xdist_group {mark.args[0] if mark.args else mark.kwargs.get('name', 'default')}"

    def _fixture_group(self, item: pytest.Item) -> str:
        """A name that the tests which share a fixture have in common."""
        if not isinstance(item, pytest.Function) and not internals.FIXTURES.is_in(item):
            return ""
        fixtures = internals.FIXTURES.get(item)
        if id(fixtures) not in self._shared:
            self._shared[id(fixtures)] = self._shared_fixtures(item, fixtures)
        scope, session_wide = self._shared[id(fixtures)]
        if scope or not session_wide:
            return scope
        indices = getattr(getattr(item, "callspec", None), "indices", {})
        return " ".join(f"{name}[{indices.get(name, '')}]" for name in session_wide)

    def _shared_fixtures(self, item: pytest.Item, fixtures: Any) -> tuple[str, list[str]]:
        """The module or class that holds a shared fixture, and the wider ones asked for by name."""
        names: dict[str, list[str]] = {}
        for name, definitions in fixtures.items():
            if definitions and definitions[-1].scope != "function":
                fixture = definitions[-1]
                wide = fixture.scope in ("session", "package")
                builtin = str(fixture.func.__module__).startswith("_pytest.")
                if not (wide and (builtin or internals.AUTOUSE.get(fixture))):
                    names.setdefault("session" if wide else fixture.scope, []).append(name)
        owner = item.getparent(pytest.Class)
        if "module" in names:
            return self.file_id(item.path), []
        if "class" in names and owner:
            return self._id(owner), []
        return "", sorted(names.get("session", ()))
