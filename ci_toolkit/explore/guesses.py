"""Calls to try where the tests make none. No guess names a path or an address."""

import ast
from collections.abc import Iterator, Sequence
from itertools import product

from ci_toolkit.agent.explore_messages import Operation
from ci_toolkit.explore.sites import SUBJECT

_ZERO, _ONE, _THREE, _TEXT, _BYTES, _FLOAT, _NONE = "0", "1", "3", "'a'", "b'ab'", "1.5", "None"
_FUNCTION = "(lambda *args, **kwargs: None)"
CONTAINERS = {
    "[1, 0, 1]": "list",
    "{'a': 1}": "dict",
    "bytearray(b'ab')": "bytearray",
    "['a', 'a']": "list",
    "[('a', 1)]": "list",
}
_SINGLES = (_ONE, _TEXT, _THREE, _ZERO, _BYTES, _FLOAT, *CONTAINERS, _FUNCTION, _NONE)
_COMMONEST = (_ONE, _TEXT, _ZERO, _BYTES, _FLOAT)
_MOST_OWN = 3

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "matmul": "@", "truediv": "/", "floordiv": "//",
    "mod": "%", "pow": "**", "lshift": "<<", "rshift": ">>", "and": "&", "xor": "^", "or": "|",
}  # fmt: skip
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
_BUILTINS = "len iter next repr str hash bool int float abs reversed"
_SYNTAX = {
    **{f"__{name}__": f"{{0}} {sign} {{1}}" for name, sign in (_OPERATORS | _COMPARISONS).items()},
    **{f"__i{name}__": f"operator.i{name}({{0}}, {{1}})" for name in _OPERATORS},
    **{f"__r{name}__": f"{{0}}.__r{name}__({{1}})" for name in _OPERATORS},
    **{f"__{name}__": f"{name}({{0}})" for name in _BUILTINS.split()},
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

Arguments = tuple[str, ...]


def _syntax(operation: Operation) -> str:
    """Where the kind of operation fixes how it is written."""
    member = operation["member"]
    forms = {
        "get": f"{{0}}.{member}",
        "set": f"{{0}}.{member} = {{1}}",
        "method": _SYNTAX.get(member, ""),
    }
    return forms.get(operation["form"], "")


def text_of(operation: Operation, callee: str, arguments: Arguments) -> str:
    """`callee` is for what is not called on an object."""
    if syntax := _syntax(operation):
        return syntax.format(SUBJECT, *arguments)
    member = "" if operation["member"] == "__call__" else f".{operation['member']}"
    return f"{callee or SUBJECT + member}({', '.join(arguments)})"


def own_values(setup: Sequence[str]) -> list[str]:
    """Those that went into an object. They are likely to be its keys."""
    nodes = (node for line in setup for node in ast.walk(ast.parse(line)))
    values = (one.value for one in nodes if isinstance(one, ast.Constant))
    texts = [ascii(one) for one in values if type(one) in (int, str, bytes, float)]
    return list(dict.fromkeys(one for one in reversed(texts) if "/" not in one))[:_MOST_OWN]


def stages(
    operation: Operation, own: Sequence[str], natives: Sequence[str]
) -> Iterator[list[Arguments]]:
    """Ever longer lists of arguments. A stage is needed only if no earlier one was accepted."""
    others = (*natives, *list(CONTAINERS)[:3], _FUNCTION)
    everything: list[list[Arguments]] = [
        [(), *((one,) for one in (*own, *_SINGLES, *natives))],
        [
            *((one, _THREE) for one in own),
            *product(_COMMONEST, repeat=2),
            *product(others, _COMMONEST[:2]),
            *product(_COMMONEST[:2], others),
            *((one, one) for one in others),
        ],
        [
            *product(_COMMONEST[:2], repeat=3),
            *((one,) * count for one in (_ZERO, _FLOAT, _NONE) for count in (3, 4)),
            *((one, _ZERO, _ONE) for one in others),
            (_ONE,) * 4,
        ],
    ]
    arity = _syntax(operation).count("{") - 1
    for stage in everything:
        if fitting := [one for one in dict.fromkeys(stage) if arity in (-1, len(one))]:
            yield fitting
