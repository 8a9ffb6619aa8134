"""Follows the calls into a project's native code: their names, and which ran concurrently.

native/module/native_calls.c says how calls are seen.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from importlib.machinery import ExtensionFileLoader
from json import JSONEncoder
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    GetSetDescriptorType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)

from .inventory import Entry, Inventory, imported_parts
from .messages import CallNews, Start
from .runtime import native

# A function with no call and no access to memory is not instrumented, and is shorter than this.
_SMALLEST_INSTRUMENTED = 64
# Any other sort of function is entered through code that all of its sort share.
_PLAIN = (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    GetSetDescriptorType,
    MethodDescriptorType,
)
# One slot serves several special methods. It is one function, named for the likeliest.
_LIKELIEST = ("__eq__", "__setitem__", "__setattr__", "__set__")
# Bound now, because tests may replace them.
_encode = JSONEncoder(separators=(",", ":")).encode
_open, _write, _close = os.open, os.write, os.close


def _append_line(folder: str, content: object) -> None:
    """To this process's file, as JSON."""
    file = _open(f"{folder}/{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        _write(file, (_encode(content) + "\n").encode())
    finally:
        _close(file)


def _is_slot(entry: Entry) -> bool:
    return type(entry.member) is WrapperDescriptorType or entry.name == "__new__"


def _unlikeliness(entry: Entry) -> tuple[bool, int, str]:
    return entry.name not in _LIKELIEST, len(entry.name), entry.key


class Calls:
    """To be made before the project is imported, while the process has one thread."""

    def __init__(self, settings: Start) -> None:
        code, self._sees_no_calls = settings["native_code"], not settings["compares_threads"]
        self.inventory = Inventory(code["libraries"])
        self.packages, self._folder = code["packages"], code["folder"]
        self._can_tell_order: bool = native.can_tell_order()
        self._unfollowed: list[Entry] = []
        self._keys: dict[int, str] = {}  # by the number that `native` gave
        self._unwritten: list[str] = []
        self._reached: set[int] = set()
        self._modules: set[str] = set()
        self._operations_written = self._modules_seen = 0
        self.inventory.listeners.append(self._unfollowed.append)
        execute = ExtensionFileLoader.exec_module

        def exec_module(loader: ExtensionFileLoader, module: ModuleType) -> None:
            execute(loader, module)
            if os.path.basename(loader.path) in code["libraries"]:
                self.inventory.add_extension(module)
                self._follow_new()

        ExtensionFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]

    def _follow_new(self) -> None:
        entries, self._unfollowed[:] = self._unfollowed[:], []
        # A binding tool makes all its classes' instances with one function.
        bound = {one.owner for one in entries if one.name == "__init__" and not _is_slot(one)}
        by_code = defaultdict[tuple[int, int], list[Entry]](list)
        for entry in entries:
            address, size = native.entry_of(entry.member, entry.form == "set")
            if address and not (entry.name == "__new__" and entry.owner in bound):
                by_code[address, size].append(entry)
        for (_, size), sharing in by_code.items():
            is_small = size < _SMALLEST_INSTRUMENTED
            # Projects compare their slots with their own functions, so those rather get no stub.
            if slots := list(filter(_is_slot, sharing)):
                self._follow(min(slots, key=_unlikeliness), by_stub=is_small)
            for entry in sharing:
                if not _is_slot(entry):
                    is_generic = len(sharing) > 1 or not isinstance(entry.member, _PLAIN)
                    self._follow(entry, by_stub=is_small or is_generic or self._sees_no_calls)

    def _follow(self, entry: Entry, *, by_stub: bool) -> None:
        owner = entry.owner if entry.form in ("method", "get", "set") else ""
        number = native.follow(entry.member, entry.form == "set", by_stub, entry.key, owner)
        self._keys[number] = entry.key
        self._unwritten.append(entry.key)

    def _named(self, numbers: Iterable[int]) -> list[str]:
        return [self._keys[number] for number in numbers if number in self._keys]

    def newly_reached(self) -> list[str]:
        numbers = set(native.take_reached()) - self._reached
        self._reached |= numbers
        return self._named(sorted(numbers))

    def forget_reached(self) -> None:
        if self._keys:
            native.forget_reached()
            self._reached = set()

    def newly_concurrent(self) -> list[str]:
        return self._named(native.take_concurrent())

    def write_news(self) -> None:
        """Tells the host what has been found and has run since the last call, if anything."""
        if self._unfollowed:
            self._follow_new()
        modules = []
        if self._modules_seen != len(sys.modules):
            self._modules_seen = len(sys.modules)
            modules = sorted(set(imported_parts(self.packages)) - self._modules)
            self._modules.update(modules)
        concurrent = self.newly_concurrent()
        if not (modules or concurrent or self._unwritten):
            return
        operations = list(self.inventory.operations.values())[self._operations_written :]
        self._operations_written += len(operations)
        followed, self._unwritten = self._unwritten, []
        news: CallNews = {
            "operations": operations,
            "modules": modules,
            "names": self.inventory.names(modules),
            "followed": followed if self._can_tell_order else [],
            "concurrent": concurrent,
        }
        _append_line(self._folder, news)
