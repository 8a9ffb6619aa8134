"""Finds a project's native functions, types, methods, slots and attributes.

A member is the project's if its code lies in one of the project's libraries, so it does not matter
which tool made the binding.
"""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

from .explore_messages import Form, Operation
from .runtime import native

# These make or unmake an object, which no program does while another thread uses it.
_NOT_OPERATIONS = frozenset(
    [
        "__new__",
        "__init__",
        "__setstate__",
        "__del__",
        "__release_buffer__",
        "__init_subclass__",
        "__class_getitem__",
        "__weakref__",
        "__getattr__",
    ]
)
# What binding tools add to a project's modules and types for their own ends.
_TOOLS_OWN = ("__pyx_", "_pybind11_", "__reduce_cython__", "__setstate_cython__", "_cython_")
_TOOLS_TYPES = ("_cython_", "pybind11_", "nanobind.")
# Cython lists a method of its own over these slots, but `next()` and `repr()` go by the slot.
_COVERED_SLOTS = {"__next__": vars(enumerate)["__next__"], "__repr__": vars(object)["__repr__"]}
_own_members = type.__dict__["__dict__"].__get__  # a type may define any attribute of its own
_own_bases = type.__dict__["__mro__"].__get__
_heirs = type.__subclasses__


class Entry(NamedTuple):
    """A function or descriptor, or a type for the making of its instances."""

    member: Any
    name: str  # a member's own, or a function's key
    form: Form
    owner: str = ""  # the key of the type that defines it

    @property
    def key(self) -> str:
        name = "__init__" if self.form == "constructor" else self.name
        return operation_key(self.owner, name, self.form) if self.owner else self.name


class _Plain:
    pass


def members_of(cls: type) -> Mapping[str, Any]:
    """A static type that was never readied has none, and asking it would ready it."""
    return _own_members(cls) or {}


def bases_of(cls: type) -> tuple[type, ...]:
    return _own_bases(cls) or (cls,)


def key_of(cls: type) -> str:
    return type.__repr__(cls).removeprefix("<class '").removesuffix("'>")


def is_python_class(cls: type) -> bool:
    return bool(native.traverse_alike(cls, _Plain))


def imported_parts(packages: Collection[str]) -> list[str]:
    """The modules of these packages that have been imported, without their tests."""
    ours = (name for name in list(sys.modules) if name.partition(".")[0] in packages)
    return [name for name in ours if not is_test_module(name)]


def is_test_module(name: str) -> bool:
    parts = name.split(".")
    return name == "__main__" or any(
        part.startswith(("test_", "conftest")) or part.endswith("_test") or part in _TEST_FOLDERS
        for part in parts
    )


_TEST_FOLDERS = ("test", "tests", "testing")


class Inventory:
    def __init__(self, libraries: Collection[str]) -> None:
        """`libraries` are the base names of the project's native files."""
        self.operations: dict[str, Operation] = {}
        self.constants: dict[int, tuple[str, str, object]] = {}  # module and name, by address
        self.listeners: list[Callable[[Entry], None]] = []
        self._libraries = frozenset(libraries)
        self._seen_types = set(map(id, _heirs(object)))
        self._keys: dict[int, tuple[str, object]] = {}  # of types and functions, by address
        self._kinds: dict[int, str] = {}
        self._slots: dict[tuple[int, str], object] = {}
        self._told: set[tuple[int, Form]] = set()

    def _is_ours(self, member: object) -> bool:
        return os.path.basename(native.library_of(member)) in self._libraries

    def add_extension(self, module: ModuleType) -> None:
        """With the types that it does not export, such as those of its iterators."""
        self._add_module(module)
        new = [cls for cls in _heirs(object) if id(cls) not in self._seen_types]
        self._seen_types.update(map(id, new))
        for cls in new:
            if not is_python_class(cls):
                self._add_type(cls, is_exported=False)
                new += _heirs(cls)

    def _add_module(self, module: ModuleType) -> None:
        for name, member in list(vars(module).items()):
            if name.startswith(_TOOLS_OWN) or id(member) in self._keys:
                continue
            cls, key = type(member), f"{module.__name__}.{name}"
            if issubclass(cls, type):
                self._add_type(member, is_exported=True)
            elif cls is ModuleType:
                if member.__name__ == key and "__file__" not in vars(member):
                    self._add_module(member)
            elif callable(member) and self._is_ours(member) and _is_function(member):
                self._keys[id(member)] = key, member
                self._add(module.__name__, name, "function")
                self._tell(Entry(member, key, "function"))
            elif self.kind_of(cls):
                self.constants[id(member)] = module.__name__, name, member

    def kind_of(self, cls: type) -> str:
        """The key of the project's type that this is or derives from. It learns hidden types."""
        if (kind := self._kinds.get(id(cls))) is None:
            kinds = (self._add_type(base, is_exported=False) for base in bases_of(cls))
            kind = next(filter(None, kinds), "")
            if id(cls) in self._keys:  # and so its address stays its own
                self._kinds[id(cls)] = kind
        return kind

    def key_of_own(self, thing: Any) -> str:
        """If it is one of the project's native types or functions."""
        if self._libraries and issubclass(type(thing), type):
            return self._add_type(thing, is_exported=False)
        return self._keys.get(id(thing), ("",))[0]

    def _add_type(self, cls: type, *, is_exported: bool) -> str:
        if id(cls) in self._keys:
            return self._keys[id(cls)][0]
        key, is_python = key_of(cls), is_python_class(cls)
        if is_python and not is_exported:
            return ""  # and is not remembered, since a test may expect it to be freed
        own = members_of(cls)
        is_ours = self._is_ours(cls) and not is_python
        is_ours |= any(True for name in own for _ in self._ways(cls, name))
        # A hidden type with a buffer is a tool's view of raw memory. Cython's has an `Enum` too.
        is_view = not is_exported and ("__buffer__" in own or key.endswith(".Enum"))
        is_tool = is_view or key.startswith(_TOOLS_TYPES) or ".__pyx_" in key
        if not is_ours or is_tool or issubclass(cls, type):
            self._keys[id(cls)] = "", cls
            return ""
        self._keys[id(cls)] = key, cls
        if is_exported:
            self._add(key, "__init__", "constructor")
            self._tell(Entry(cls, "__new__", "constructor", key))
        for name, base in {n: one for one in bases_of(cls)[::-1] for n in members_of(one)}.items():
            for member, form in self._ways(base, name):
                if name == "__init__":
                    self._tell(Entry(member, name, "constructor", key_of(base)))
                elif name not in _NOT_OPERATIONS:
                    self._add(key, name, form, key_of(base))
                    self._tell(Entry(member, name, form, key_of(base)))
        for member in list(own.values()) if is_exported else ():
            if issubclass(type(member), type):
                self._add_type(member, is_exported=True)
        return key

    def _member(self, cls: type, name: str) -> Any:
        member = members_of(cls)[name]
        if name not in _COVERED_SLOTS or type(member) is WrapperDescriptorType:
            return member
        if (id(cls), name) not in self._slots:
            slot = native.slot_like(cls, _COVERED_SLOTS[name])
            self._slots[id(cls), name] = slot if slot and self._is_ours(slot) else None
        return self._slots[id(cls), name] or member

    def _ways(self, cls: type, name: str) -> Iterator[tuple[Any, Form]]:
        """The project's code behind one entry of a class, and how Python reaches it."""
        member = self._member(cls, name)
        holder = type(member)
        ways: list[tuple[Any, Form]] = []
        if holder in (GetSetDescriptorType, MemberDescriptorType):
            ways = [(member, "get"), (member if native.is_settable(member) else None, "set")]
        elif holder is property:
            ways = [(member.fget, "get"), (member.fset, "set")]
        elif holder in (staticmethod, classmethod):
            ways = [(member.__func__, "static" if holder is staticmethod else "class")]
        elif holder is ClassMethodDescriptorType:
            ways = [(member, "class")]
        elif holder.__name__ == "instancemethod":
            ways = [(member.__func__, "method")]
        elif callable(member) and _is_function(member):
            ways = [(member, "method" if hasattr(holder, "__get__") else "static")]
        for code, form in ways:
            if code is None or not self._is_ours(code) or name.startswith(_TOOLS_OWN):
                continue
            if getattr(code, "__name__", "").startswith(_TOOLS_OWN):
                continue
            # A class of Python's may merely hold a native function. Cython compiles whole ones.
            qualified = getattr(code, "__qualname__", "")
            if not is_python_class(cls) or qualified == f"{cls.__qualname__}.{name}":
                yield code, form

    def _add(self, owner: str, member: str, form: Form, definer: str = "") -> None:
        key = operation_key(owner, member, form)
        self.operations[key] = Operation(
            key=key, owner=owner, member=member, form=form, definer=definer or owner
        )

    def _tell(self, entry: Entry) -> None:
        if (id(entry.member), entry.form) not in self._told:
            self._told.add((id(entry.member), entry.form))
            for listener in self.listeners:
                listener(entry)

    def names(self, modules: Iterable[str]) -> dict[str, list[list[str]]]:
        """For the key of each type and function: every module that has it, with its name there."""
        names: dict[str, list[list[str]]] = {}

        def visit(module: str, prefix: str, members: Any) -> None:
            for name, member in list(members.items()):
                key = self._keys.get(id(member), ("",))[0]
                if key and name.isidentifier():
                    names.setdefault(key, []).append([module, prefix + name])
                    if not prefix and issubclass(type(member), type):
                        visit(module, f"{name}.", members_of(member))

        for name in modules:
            if _is_reachable(name, module := sys.modules.get(name)):
                visit(name, "", vars(module))
        return names


def operation_key(owner: str, member: str, form: Form) -> str:
    return f"{owner}.{member}" + "=" * (form == "set")


def _is_function(member: object) -> bool:
    """As opposed to a class, or an instance that can be called."""
    cls = type(member)
    return cls is BuiltinFunctionType or cls.__name__.endswith(
        ("_descriptor", "cython_function_or_method", "cython_function", "nb_func", "nb_method")
    )


def _is_reachable(name: str, module: object) -> bool:
    """A package may hide a module behind a function of the same name."""
    parent, _, last = name.rpartition(".")
    if not isinstance(module, ModuleType):
        return False
    return not parent or vars(sys.modules.get(parent, sys)).get(last) is module
