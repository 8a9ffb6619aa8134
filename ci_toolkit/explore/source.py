"""Turns values and pairs of calls into Python source. Trials and reproducers run the same lines."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ci_toolkit.agent.explore.values import HOLE, ITSELF, Value
from ci_toolkit.events import Sharing
from ci_toolkit.run.catalog import Catalog

# In a call, these stand for the objects that both threads have.
SHARED, ALSO_SHARED = Value("shared", kind="shared"), Value("also_shared", kind="shared")
HELD = "held"  # an object that a test made and that cannot be made again

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "matmul": "@", "truediv": "/", "floordiv": "//",
    "mod": "%", "pow": "**", "lshift": "<<", "rshift": ">>", "and": "&", "xor": "^", "or": "|",
}  # fmt: skip
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
_BUILTINS = (
    "len",
    "iter",
    "next",
    "repr",
    "str",
    "hash",
    "bool",
    "int",
    "float",
    "abs",
    "reversed",
)
SYNTAX = {
    **{f"__{name}__": f"{{0}} {sign} {{1}}" for name, sign in (_OPERATORS | _COMPARISONS).items()},
    **{f"__i{name}__": f"operator.i{name}({{0}}, {{1}})" for name in _OPERATORS},
    **{f"__r{name}__": f"{{0}}.__r{name}__({{1}})" for name in _OPERATORS},
    **{f"__{name}__": f"{name}({{0}})" for name in _BUILTINS},
    "__neg__": "-{0}",
    "__pos__": "+{0}",
    "__invert__": "~{0}",
    "__buffer__": "memoryview({0})",
    "__contains__": "{1} in {0}",
    "__getitem__": "{0}[{1}]",
    "__setitem__": "{0}[{1}] = {2}",
    "__delitem__": "del {0}[{1}]",
    "__getattribute__": "getattr({0}, {1})",
    "__setattr__": "setattr({0}, {1}, {2})",
    "__delattr__": "delattr({0}, {1})",
}


class Pair(NamedTuple):
    """What each of two threads calls. Whatever is not in `shared`, each has its own of."""

    sharing: Sharing
    first: Value
    second: Value
    shared: tuple[Value, ...] = ()

    def swapped(self) -> "Pair":
        return self._replace(first=self.second, second=self.first)

    def unshared(self) -> "Pair":
        first, second = self.first, self.second
        for mark, value in zip((SHARED, ALSO_SHARED), self.shared, strict=False):
            first, second = replaced(first, mark, value), replaced(second, mark, value)
        return Pair("nothing", first, second)

    @property
    def operations(self) -> tuple[str, ...]:
        """A change of a list or dict is none."""
        return tuple(call.operation for call in (self.first, self.second) if call.operation)


def replaced(value: Value, old: Value, new: Value) -> Value:
    """Wherever `old` occurs inside it."""
    parts, steps = (
        tuple(new if one == old else replaced(one, old, new) for one in inner)
        for inner in (value.parts, value.steps)
    )
    return value._replace(parts=parts, steps=steps)


@dataclass
class Lines:
    """The statements that make some objects, and then one that uses them."""

    setup: list[str] = field(default_factory=list)
    last: str = ""
    modules: set[str] = field(default_factory=set)


class Source(NamedTuple):
    shared: list[str]
    setup: list[str]
    first: str
    second: str
    modules: set[str]


class Writer:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.call = lru_cache(maxsize=50_000)(self._call)
        self._binding = lru_cache(maxsize=5_000)(self._bind)

    def _call(self, call: Value, prefix: str) -> Lines:
        """All but literals are made beforehand, so that a thread does nothing except the call."""
        script = _Script(self._catalog, prefix)
        script.lines.last = script.expression(call._replace(steps=()), "", hoist=True)
        return script.lines

    def _bind(self, value: Value, name: str) -> Lines:
        script = _Script(self._catalog, name)
        script.variable(value, "")
        return script.lines

    def pair(self, pair: Pair) -> Source:
        names = (SHARED.text, ALSO_SHARED.text)
        shared = [self._binding(*both) for both in zip(pair.shared, names, strict=False)]
        first, second = self.call(pair.first, "left"), self.call(pair.second, "right")
        return Source(
            [line for lines in shared for line in lines.setup],
            first.setup + second.setup,
            first.last,
            second.last,
            first.modules.union(second.modules, *(lines.modules for lines in shared)),
        )


def _is_literal(value: Value) -> bool:
    return value.kind in ("list", "tuple", "dict", "set") or (
        not value.operation and not value.parts and not value.text.endswith(")")
    )


class _Script:
    def __init__(self, catalog: Catalog, prefix: str) -> None:
        self.lines = Lines()
        self._catalog, self._prefix, self._count = catalog, prefix, 0

    def variable(self, value: Value, itself: str) -> str:
        self._count += 1
        name = self._prefix + (f"_{self._count}" if self._count > 1 else "")
        self.lines.setup.append(f"{name} = {self.expression(value, itself, hoist=False)}")
        for step in value.steps:
            self.lines.setup.append(self.expression(step, name, hoist=False))
        return name

    def _part(self, value: Value, itself: str, hoist: bool) -> str:
        if value == ITSELF:
            return itself
        if value.operation or value.steps or (hoist and not _is_literal(value)):
            return self.variable(value, itself)
        return self.expression(value, itself, hoist=hoist)

    def expression(self, value: Value, itself: str, *, hoist: bool) -> str:
        parts = []
        for part in value.parts:
            parts.append(self._part(part, itself, hoist))
            if value.operation:
                itself = parts[0]
        if value.operation:
            return self._operation(value, parts)
        if value.module:
            self.lines.modules.add(value.module)
        start, *pieces = value.text.split(HOLE)
        return start + "".join(part + piece for part, piece in zip(parts, pieces, strict=True))

    def _operation(self, call: Value, parts: list[str]) -> str:
        operation = self._catalog.operations[call.operation]
        member, form = operation["member"], operation["form"]
        if form == "get":
            return f"{parts[0]}.{member}"
        if form == "set":
            return f"{parts[0]}.{member} = {parts[1]}" if parts[1:] else f"del {parts[0]}.{member}"
        if form == "method":
            syntax = SYNTAX.get(member, "")
            if syntax.count("{") == len(parts) and not call.keywords:
                if syntax.startswith("operator."):
                    self.lines.modules.add("operator")
                loose = ("lambda", "1 <<")
                return syntax.format(
                    *(f"({one})" if one.startswith(loose) else one for one in parts)
                )
            function, parts = parts[0] + ("" if member == "__call__" else f".{member}"), parts[1:]
        else:
            place = self._catalog.place(
                call.operation if form == "function" else operation["owner"]
            )
            assert place is not None
            self.lines.modules.add(place[0])
            function = place[1] + (f".{member}" if form in ("static", "class") else "")
        count = len(parts) - len(call.keywords)
        named = (f"{key}={part}" for key, part in zip(call.keywords, parts[count:], strict=True))
        return f"{function}({', '.join([*parts[:count], *named])})"
