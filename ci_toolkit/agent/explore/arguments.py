"""Writes down the arguments of a call as source, without running any code of a test's.

What cannot be written down gets a stand-in, and what is long is cut. The result need not be true
to the original: every call is tried in one thread before it is raced.
"""

import io
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from itertools import islice
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from ..inventory import is_python_class, is_test_module
from .values import HOLE, Value

MOST_CHARACTERS = 4000  # of one call, with all its arguments and their making
_MOST_ITEMS, _MOST_TEXT, _MOST_PICKLED, _DEEPEST = 32, 400, 1500, 5
_ANY_FUNCTION = Value("lambda *args, **kwargs: None", kind="function")
_ANY_CLASS = Value("type('Plain', (), {})", kind="type")
_ANY_OBJECT = Value("types.SimpleNamespace()", kind="object", module="types")
# A real path is never passed on. This one lies in the scratch folder.
_ANY_PATH = "explored.tmp"
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}"}
# Bound now, because tests may replace them.
_exists, _dumps, _BytesIO, _StringIO = os.access, pickle.dumps, io.BytesIO, io.StringIO


class TooLarge(Exception):
    pass


def _names_a_file(text: str) -> bool:
    if not text.startswith(("/", "../")) or "\0" in text or not text.strip("/"):
        return False
    folder = text.rpartition("/")[0]
    return _exists(text, os.F_OK) or (bool(folder) and _exists(folder, os.F_OK))


def _called(name: str, kind: str, parts: Iterable[Value], module: str = "") -> Value:
    parts = tuple(parts)
    return Value(f"{name}({', '.join(HOLE * len(parts))})", parts, kind, module=module)


def _by_name(thing: Any) -> Value | None:
    """A class or function that any process can import."""
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if type(module) is not str or type(name) is not str or is_test_module(module):
        return None
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if found is not thing or not all(map(str.isidentifier, module.split("."))):
        return None
    kind = "type" if isinstance(thing, type) else "function"
    if module == "builtins":
        return Value(name, kind=kind)
    return Value(f"{module}.{name}", kind=kind, module=module)


class ArgumentWriter:
    """For one call. `native` gives the value of an object of the project's, or None."""

    def __init__(self, native: Callable[[object], Value | None]) -> None:
        self._native = native
        self._room = MOST_CHARACTERS

    def write(self, thing: object, depth: int = 0) -> Value:
        value = self._scalar(thing) or self._native(thing)
        if value is None:
            value = self._compound(thing, depth + 1) if depth < _DEEPEST else _ANY_OBJECT
            self._room -= len(value.text)
        else:
            self._room -= value.length()
        if self._room < 0:
            raise TooLarge
        return value

    def _scalar(self, thing: Any) -> Value | None:
        cls = type(thing)
        if cls is str or cls is bytes:
            if len(thing) <= _MOST_TEXT and _names_a_file(os.fsdecode(thing)):
                thing = _ANY_PATH if cls is str else _ANY_PATH.encode()
            return Value(ascii(thing[:_MOST_TEXT]), kind=cls.__name__)
        if cls is float and thing - thing != 0:
            return Value(f"float('{thing}')", kind="float")
        if cls is int and thing.bit_length() > _MOST_TEXT:
            return Value(f"1 << {_MOST_TEXT}", kind="int")
        if cls in (int, bool, float, range) or thing is None or thing is ...:
            return Value(repr(thing), kind=cls.__name__)
        return None

    def _each(self, things: Iterable[object], depth: int) -> tuple[Value, ...]:
        return tuple(self.write(one, depth) for one in islice(things, _MOST_ITEMS))

    def _compound(self, thing: Any, depth: int) -> Value:
        cls = type(thing)
        if cls in _BRACKETS:
            parts = self._each(thing, depth)
            parts = tuple(sorted(parts)) if cls is set else parts
            holes = ", ".join(HOLE * len(parts)) + "," * (cls is tuple and len(parts) == 1)
            text = holes.join(_BRACKETS[cls]) if parts or cls is not set else "set()"
            return Value(text, parts, cls.__name__)
        if cls is dict:
            parts = self._each((one for item in thing.items() for one in item), depth)
            return Value(f"{{{', '.join([f'{HOLE}: {HOLE}'] * (len(parts) // 2))}}}", parts, "dict")
        if cls is bytearray or cls is memoryview:
            return _called(cls.__name__, cls.__name__, self._each([bytes(thing)], depth))
        if cls is _BytesIO or cls is _StringIO:
            content = self._each([thing.getvalue()], depth)
            return _called(f"io.{cls.__name__}", cls.__name__, content, "io")
        if issubclass(cls, type):
            return _by_name(thing) or _ANY_CLASS
        if cls in (FunctionType, BuiltinFunctionType):
            return _by_name(thing) or _ANY_FUNCTION
        if cls is MethodType:
            return _ANY_FUNCTION
        if hasattr(cls, "__next__"):
            return Value("iter([1, 0, 1])", kind="iterator")
        return self._instance(thing, depth) or self._stand_in(thing, depth)

    def _instance(self, thing: Any, depth: int) -> Value | None:
        cls = type(thing)
        if not (name := _by_name(cls)) or name.module.startswith(("unittest", "_pytest")):
            return None
        package = name.module.partition(".")[0]
        if is_python_class(cls) and package not in sys.stdlib_module_names:
            return self._plain_instance(thing, name, depth)
        try:
            maker, arguments, *state = thing.__reduce_ex__(2)
            if all(one is None for one in state) and (made_by := _by_name(maker)):
                return _called(
                    made_by.text, name.text, self._each(arguments, depth), made_by.module
                )
            pickled = _dumps(thing, 4)
        except TooLarge:
            raise
        except Exception:
            return None
        is_usable = len(pickled) <= _MOST_PICKLED and b"test" not in pickled
        text = f"pickle.loads({pickled!r})"
        return Value(text, kind=name.text, module="pickle") if is_usable else None

    def _plain_instance(self, thing: object, name: Value, depth: int) -> Value | None:
        """One that is no more than its attributes."""
        bases = type(thing).__mro__[:-1]
        if not all(is_python_class(one) and "__slots__" not in vars(one) for one in bases):
            return None
        attributes = self.write(dict(object.__getattribute__(thing, "__dict__")), depth)
        fill = f"(lambda new: new.__dict__.update({HOLE}) or new)(object.__new__({HOLE}))"
        return Value(fill, (attributes, name), name.text)

    def _stand_in(self, thing: Any, depth: int) -> Value:
        cls = type(thing)
        if issubclass(cls, str):
            return self.write(str.__str__(thing), depth)
        if issubclass(cls, int):
            return self.write(int.__int__(thing), depth)
        if issubclass(cls, dict):
            return self.write(dict(dict.items(thing)), depth)
        for base in (list, tuple):
            if issubclass(cls, base):
                return self.write(base(islice(base.__iter__(thing), _MOST_ITEMS)), depth)
        return _ANY_FUNCTION if callable(thing) else _ANY_OBJECT
