"""What can be read from a setup.py without running it."""

import ast
import re
import warnings
from typing import Any

_MAX_STEPS = 10_000
_VARIABLE = re.compile(
    r"""(?:\benviron(?:\.get\(|\.pop\(|\[)|\bgetenv\()\s*["'](\w+)["'](?!\]\s*=[^=])"""
    r"""|["'](\w+)["']\s+(?:not\s+)?in\s+(?:os\.)?environ\b"""
)
_OF_ANY_BUILD = re.compile(r"\w*(?:FLAGS|PATH)|CC|CXX|HOME|CI|READTHEDOCS|MACOSX_\w+")


def variables_read(code: str) -> list[str]:
    """The project's own variables that the script looks at."""
    names = dict.fromkeys(a or b for a, b in _VARIABLE.findall(code))
    return [name for name in names if not _OF_ANY_BUILD.fullmatch(name)]


class SetupScript:
    def __init__(self, code: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = list(ast.walk(ast.parse(code)))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            nodes = []  # the build will complain, and better
        self._steps = 0
        self._variables: dict[str, ast.expr] = {}
        self._arguments: dict[str, ast.expr] = {}
        for node in nodes:
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self._variables.setdefault(node.targets[0].id, node.value)
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        for call in calls:
            if getattr(call.func, "id", getattr(call.func, "attr", "")) == "setup":
                for keyword in call.keywords:
                    self._add_argument(keyword)

    def _add_argument(self, keyword: ast.keyword) -> None:
        if keyword.arg:
            self._arguments.setdefault(keyword.arg, keyword.value)
            return
        mapping = self._variables.get(getattr(keyword.value, "id", ""), keyword.value)
        for name, value in _items(mapping):
            self._arguments.setdefault(name, value)

    def argument(self, name: str) -> Any:
        """An argument of setup(), with None for each part that only running could tell."""
        self._steps = 0
        try:
            return self._value(self._arguments.get(name))
        except RecursionError:
            return None

    def _value(self, node: ast.expr | None) -> Any:
        self._steps += 1
        if node is None or self._steps > _MAX_STEPS:
            return None
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self._value(self._variables.get(node.id))
        if isinstance(node, ast.List | ast.Tuple):
            return [self._value(item) for item in node.elts]
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            left, right = self._value(node.left), self._value(node.right)
            return left + right if isinstance(left, list) and isinstance(right, list) else None
        return {name: self._value(value) for name, value in _items(node)} or None


def _items(node: ast.expr) -> list[tuple[str, ast.expr]]:
    """Of `{"a": ...}` or `dict(a=...)`."""
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return [(str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant)]
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "dict":
        return [(keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg]
    return []
