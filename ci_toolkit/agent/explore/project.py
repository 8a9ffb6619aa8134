"""Tells the project's code, types and objects from a test's and from everybody else's."""

import ctypes
import enum
import gc
import keyword
import os
import re
import sys
from collections.abc import Collection, Iterable
from itertools import dropwhile
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

from ..explore_messages import Sort, Thing
from ..inventory import Inventory, bases_of, is_test_module, members_of
from .instructions import Action

CONTAINERS = (list, dict, set, bytearray)
SCALARS = (int, bool, float, complex, str, bytes, range, slice, type(None), type(...))
_CONSTANT = (*SCALARS, type, ModuleType, FunctionType, BuiltinFunctionType, CodeType, enum.Enum)
# Each calls one special method of its argument.
_BUILTINS = (len, next, iter, hash, repr, str, bool, int, float, abs, reversed)
_MOST_ITEMS, _MOST_FIELDS = 100, 32
_INSTALLED = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)))


class Call(NamedTuple):
    """An action, as a Python program would write it."""

    template: str
    operands: list[Any]
    callee: str  # the key of the project's function or member, if it calls one directly
    label: str


def is_a(thing: object, classes: type | tuple[type, ...]) -> bool:
    """`isinstance` may run the object's own code."""
    return issubclass(type(thing), classes)


def defined_by(cls: type, name: str) -> type | None:
    return next((base for base in bases_of(cls) if name in members_of(base)), None)


def is_value(thing: Any) -> bool:
    if type(thing) in (tuple, frozenset):
        return all(is_value(one) for one, _ in zip(thing, range(_MOST_ITEMS), strict=False))
    return is_a(thing, _CONSTANT)


def public_name(thing: Any) -> str:
    """Of a class or function: with the outermost package that has it."""
    module, name = str(getattr(thing, "__module__", "")), getattr(thing, "__qualname__", "")
    parts = module.split(".")
    for package in (".".join(parts[:length]) for length in range(1, len(parts))):
        if vars(sys.modules.get(package, sys)).get(name) is thing:
            return f"{package}.{name}"
    return f"{module}.{name}"


class Project:
    def __init__(self, inventory: Inventory, packages: Collection[str]) -> None:
        self.inventory, self.packages = inventory, frozenset(packages)
        self.test_file = ""

    def has_module(self, name: object) -> bool:
        is_inside = type(name) is str and any(
            name == one or name.startswith(f"{one}.") for one in self.packages
        )
        return is_inside and not is_test_module(str(name))

    def runs_own_code(self, frame: FrameType) -> bool:
        code = frame.f_code
        is_function = code.co_name != "<module>" and code.co_filename != self.test_file
        return is_function and self.has_module(frame.f_globals.get("__name__"))

    def runs_test_code(self, frame: FrameType) -> bool:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if file == self.test_file or file.startswith("<doctest"):
            return True
        if module.partition(".")[0] in self.packages:
            return is_test_module(module)
        return not file.startswith(("<", *_INSTALLED))

    def kinds(self, cls: type) -> list[str]:
        """The project's types that a class is or derives from, the nearest first."""
        found = []
        for base in bases_of(cls):
            if key := self.inventory.key_of_own(base):
                found.append(key)
            elif self.has_module(members_of(base).get("__module__")):
                found.append(public_name(base))
        return found

    def thing(self, thing: object) -> Thing:
        cls = type(thing)
        kinds = [] if is_value(thing) else self.kinds(cls)
        own = next((one for one in CONTAINERS if issubclass(cls, one)), cls)
        sort: Sort = "container" if own in CONTAINERS else "other"
        return {
            "sort": "value" if is_value(thing) else "project" if kinds else sort,
            "kinds": kinds or [vars(type)["__name__"].__get__(own)],
            "is_iterator": bool(ctypes.pythonapi.PyIter_Check(ctypes.c_void_p(id(thing)))),
            "is_iterable": defined_by(cls, "__iter__") is not None,
        }

    def call(self, action: Action) -> Call:
        if not action.template:
            action = _spelled_out(action)
        template, operands, member, _ = action
        first = operands[0]
        if member:
            owner = first if is_a(first, type) and template.startswith("{0}.") else type(first)
            definer, kinds = defined_by(owner, member.rstrip("=")), self.kinds(owner)
            # A type that was never readied lists no members, and still iterates.
            is_own = kinds and (self.kinds(definer) if definer else member == "__next__")
            return Call(template, operands, f"{kinds[0]}.{member}" if is_own else "", member)
        if not template.startswith("{0}("):
            return Call(template, operands, "", template.partition("(")[0])
        if is_a(first, type):
            kinds = self.kinds(first)
            callee = f"{kinds[0]}.__init__" if kinds else ""
        elif not (callee := self.inventory.key_of_own(first)):
            if (definer := defined_by(type(first), "__call__")) and self.kinds(definer):
                callee = f"{self.kinds(type(first))[0]}.__call__"
            elif self.has_module(_attribute(first, "__module__")):
                callee = self._function_name(first)
        return Call(template, operands, callee, _attribute(first, "__name__") or "a call")

    def _function_name(self, function: object) -> str:
        """One that is defined in a private place may be offered by any other of its modules."""
        if "._" not in f".{(name := public_name(function))}":
            return name
        modules = (one for one in sorted(sys.modules) if "._" not in f".{one}")
        for module in filter(self.has_module, modules):
            members = getattr(sys.modules[module], "__dict__", {})
            for alias, one in list(members.items()):
                if one is function and alias in members.get("__all__", [alias.lstrip("_")]):
                    return f"{module}.{alias}"
        return name

    def relatives(self, operands: list[Any], frame: FrameType) -> list[Any]:
        """What a test holds and the operands point to, as an iterator does to its container."""
        held = {id(one): one for one in frame.f_locals.values() if not is_value(one)}
        for one in list(held.values()):
            if type(one).__module__ == frame.f_globals.get("__name__"):  # the test's own instance
                held |= {id(part): part for part in getattr(one, "__dict__", {}).values()}
        near = [one for one in operands if not is_value(one)]
        items = gc.get_referents(*filter(_is_plain, near))[:_MOST_ITEMS]
        referents = gc.get_referents(*near)[:_MOST_ITEMS]
        addresses = {*map(id, (*referents, *gc.get_referents(*referents))), *_fields(near)}
        found = [one for one in items if self.kinds(type(one))][:1]
        found += [one for address, one in held.items() if address in addresses]
        wanted = (one for one in found if self.thing(one)["sort"] in ("project", "container"))
        return list({id(one): one for one in wanted if id(one) not in map(id, operands)}.values())


def _is_plain(thing: object) -> bool:
    return type(thing) in (list, tuple, dict)


def _fields(things: Iterable[object]) -> list[int]:
    """Not every native type tells the collector what it points to."""
    sizes = ((id(one), vars(type)["__basicsize__"].__get__(type(one))) for one in things)
    arrays = (
        (ctypes.c_size_t * min(size // 8, _MOST_FIELDS)).from_address(at) for at, size in sizes
    )
    return [word for array in arrays for word in array]


def _attribute(thing: object, name: str) -> str:
    try:
        found = getattr(thing, name)
    except Exception:
        return ""
    return found if type(found) is str else ""


def expected_to_raise(action: Action) -> Action:
    """Of `assertRaises(error, function, *arguments)` and its like, the call that it makes."""
    template, (helper, *given), _, keywords = action
    positional = given[: len(given) - len(keywords)]
    if template or not is_a(helper, (FunctionType, MethodType)):
        return action
    for at, one in enumerate(positional[:2]):  # a method may get its object first
        errors = one if type(one) is tuple else (one,)
        if errors and all(is_a(e, type) and issubclass(e, BaseException) for e in errors):
            rest = list(dropwhile(lambda one: is_a(one, (str, re.Pattern)), positional[at + 1 :]))
            if rest and callable(rest[0]) and "raise" in _attribute(helper, "__name__").lower():
                return Action("", rest + given[len(positional) :], keywords=keywords)
    return action


def _spelled_out(action: Action) -> Action:
    """A call of a method is written with its object, so that it can be moved to another."""
    callee, *arguments = action.operands
    if len(arguments) == 1 and not action.keywords and any(callee is one for one in _BUILTINS):
        return Action(f"{callee.__name__}({{0}})", arguments, f"__{callee.__name__}__")
    name, operands, start = "", action.operands, "{0}"
    if is_a(callee, (MethodType, BuiltinFunctionType, MethodWrapperType)):
        owner, name = callee.__self__, _attribute(callee, "__name__")
        if defined_by(owner if is_a(owner, type) else type(owner), name):
            operands = [owner, *arguments]
    elif arguments and (definer := defined_by(type(arguments[0]), _attribute(callee, "__name__"))):
        name = callee.__name__
        operands = arguments if members_of(definer)[name] is callee else operands
    is_method = operands is not action.operands and name.isidentifier()
    if is_method and not keyword.iskeyword(name):
        start = f"{{0}}.{name}"
    else:
        name, operands = "", action.operands
    names = [""] * (len(operands) - 1 - len(action.keywords)) + [f"{k}=" for k in action.keywords]
    listing = ", ".join(f"{prefix}{{{place}}}" for place, prefix in enumerate(names, start=1))
    return Action(f"{start}({listing})", operands, name)
