"""Writes an object as the source that makes it again, where there is such."""

import ast
import builtins
import io
import linecache
import os
import sys
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

from ..explore_messages import Written
from ..inventory import is_test_module
from .project import SCALARS, defined_by, is_a, public_name

_DEEPEST, _LARGEST_FILE = 6, 4000
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}"}
_BytesIO, _StringIO = io.BytesIO, io.StringIO  # bound now, because tests may replace them


class Unwritable(Exception):
    pass


def name_of(thing: Any) -> Written | None:
    """A module, class or function that any process can import."""
    if is_a(thing, ModuleType):
        module, name = thing.__name__, ""
    else:
        try:
            dotted = public_name(thing)
            name = getattr(thing, "__qualname__", None) or thing.__name__
        except Exception:
            return None
        module = dotted.removesuffix(f".{name}").removesuffix(".")
    found: Any = sys.modules.get(module)
    for part in filter(None, name.split(".")):
        found = getattr(found, "__dict__", {}).get(part)
    if found is not thing or is_test_module(module):
        return None
    if module == "builtins" and name:
        return {"text": name, "modules": []}
    is_spelled = all(map(str.isidentifier, module.split(".")))
    return {"text": f"{module}.{name}".rstrip("."), "modules": [module]} if is_spelled else None


class Writer:
    """For one object. It may run the object's own code, such as its `repr`."""

    def __init__(
        self,
        named: Callable[[object], str | None] = lambda thing: None,
        *,
        copies_files: bool,
        room: int = 20_000,
    ) -> None:
        """`named` gives the variable that holds an object. A test's files may be gone later."""
        self._named, self._copies_files = named, copies_files
        self._room, self._modules = room, set[str]()

    def written(self, thing: object) -> Written | None:
        try:
            return {"text": self._write(thing, 0), "modules": sorted(self._modules)}
        except Exception:
            return None

    def _write(self, thing: Any, depth: int) -> str:
        if depth > _DEEPEST or self._room < 0:
            raise Unwritable
        text = self._scalar(thing) or self._named(thing)
        self._room -= len(text or "..")
        return text or self._compound(thing, depth + 1)

    def _scalar(self, thing: Any) -> str | None:
        cls = type(thing)
        if cls in (str, bytes) and len(thing) > self._room:
            raise Unwritable
        if self._copies_files and (cls is str or is_a(thing, os.PathLike)):
            path = os.fspath(thing)
            if os.path.isabs(path) and "\0" not in path and os.path.dirname(path).strip("/"):
                return self._file(path, is_text=cls is str)
        if cls in (float, complex) and thing - thing != 0:
            return f"{cls.__name__}({str(thing)!r})"
        return ascii(thing) if cls in SCALARS and cls is not slice else None

    def _file(self, path: str, *, is_text: bool) -> str | None:
        """One of the same name and content, in the working directory."""
        if not os.path.isdir(os.path.dirname(path)):
            return ascii(path) if is_text else None
        self._modules.add("pathlib")
        own = f"pathlib.Path({os.path.basename(path)!a})"
        if os.path.exists(path):
            with open(path, "rb") as file:
                if len(content := file.read(_LARGEST_FILE + 1)) > _LARGEST_FILE:
                    raise Unwritable
            own = f"({own}.write_bytes({content!a}), {own})[1]"
        return f"str({own})" if is_text else own

    def _each(self, things: Iterable[object], depth: int) -> list[str]:
        return [self._write(one, depth) for one in things]

    def _name(self, thing: object) -> str:
        if not (written := name_of(thing)):
            raise Unwritable
        self._modules.update(written["modules"])
        return written["text"]

    def _compound(self, thing: Any, depth: int) -> str:
        cls = type(thing)
        if defined_by(cls, "__len__") and not is_a(thing, type) and len(thing) > self._room:
            raise Unwritable
        if cls in _BRACKETS and (thing or cls is not set):
            items = self._each(thing, depth)
            items = sorted(items) if cls is set else items
            return (", ".join(items) + "," * (cls is tuple and len(items) == 1)).join(
                _BRACKETS[cls]
            )
        if cls is dict:
            pairs = (": ".join(self._each(item, depth)) for item in thing.items())
            return f"{{{', '.join(pairs)}}}"
        if name_of(thing):
            return self._name(thing)
        if cls is FunctionType:
            return _lambda(thing)
        if cls is memoryview:
            return (
                f"memoryview({self._write((bytes if thing.readonly else bytearray)(thing), depth)})"
            )
        if cls in (_BytesIO, _StringIO):
            self._modules.add("io")
            return f"io.{cls.__name__}({self._write(thing.getvalue(), depth)})"
        try:
            return self._by_repr(thing)
        except Exception:
            maker, arguments, *state = thing.__reduce_ex__(2)
        if any(one is not None for one in state):
            raise Unwritable
        return f"{self._name(maker)}({', '.join(self._each(arguments, depth))})"

    def _by_repr(self, thing: object) -> str:
        """Where that reads as a call of names that the type's module has."""
        module = public_name(type(thing)).rpartition(".")[0]
        tree = ast.parse(text := repr(thing), mode="eval")
        if not isinstance(tree.body, ast.Call) or "..." in text or len(text) > self._room:
            raise Unwritable
        own, top = vars(sys.modules[module]), module.partition(".")[0]
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and module != "builtins" and node.id in own:
                node.id = f"{module}.{node.id}"
        text = ast.unparse(tree)
        if is_test_module(module) or type(eval(text, {top: sys.modules[top]})) is not type(thing):
            raise Unwritable
        self._modules.update({module} - {"builtins"})
        self._room -= len(text)
        return text


def _lambda(function: FunctionType) -> str:
    """One that uses nothing around it."""
    code = function.__code__
    if code.co_name != "<lambda>" or code.co_freevars or function.__defaults__:
        raise Unwritable
    line = linecache.getline(code.co_filename, code.co_firstlineno)
    for start in (at for at in range(len(line)) if line.startswith("lambda", at)):
        for end in range(len(line), start, -1):
            try:
                tree = ast.parse(line[start:end], mode="eval")
            except SyntaxError:
                continue
            own = compile(tree, "", "eval").co_consts[0]
            names = {one.id for one in ast.walk(tree) if isinstance(one, ast.Name)}
            is_closed = names <= {*code.co_varnames, *vars(builtins)}
            if isinstance(tree.body, ast.Lambda) and is_closed and own.co_code == code.co_code:
                return ast.unparse(tree)
    raise Unwritable
