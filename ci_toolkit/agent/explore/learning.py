"""Notes which native operations the tests use, on which objects and with which arguments.

No object is kept. An object is known by the call that made it and the first calls on it since.
native/module/learning.c says how calls are seen.
"""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from ..calls import Calls, append_line
from ..inventory import Entry, operation_key
from ..messages import ExploreTask, Form, Learning
from ..runtime import native
from .arguments import MOST_CHARACTERS, ArgumentWriter
from .values import ITSELF, Lesson, Sample, Samples, Value

MOST_STEPS = 6
_COMPARISONS = ("__lt__", "__le__", "__eq__", "__ne__", "__gt__", "__ge__")
# The slot that deletes is the one that sets, called with no value.
_DELETIONS = {"__setitem__": "__delitem__", "__setattr__": "__delattr__", "__set__": "__delete__"}
_SETTINGS = {deletion: setting for setting, deletion in _DELETIONS.items()}
_OPERATORS = (
    "add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "divmod", "pow",
    "lshift", "rshift", "and", "xor", "or",
)  # fmt: skip
_REFLECTED = {f"__{name}__": f"__r{name}__" for name in _OPERATORS}
_UNREFLECTED = {reflected: name for name, reflected in _REFLECTED.items()}
# Any other special method leaves its object as it was, and so is no step in its making.
_CHANGING: tuple[str, ...] = ("__set", "__del", "__next__", "__call__", "__enter__")
_CHANGING += tuple(f"__i{name}__" for name in _OPERATORS)


class _Hook(NamedTuple):
    name: str  # of a member, or a function's key
    form: Form
    binding: str  # the name of the member's own type


_CHANCE = _Hook("os.urandom", "function", "")


class Learner:
    def __init__(self, settings: Learning, calls: Calls) -> None:
        self._settings, self._calls, self._inventory = settings, calls, calls.inventory
        self._samples, self._unwritten = Samples(), list[Sample]()
        self._test, self._by_chance = "", False
        self._origins: dict[int, Value] = {}  # by address
        self._from_imports: dict[int, Value] | None = None
        self._called_by_type: dict[int, _Hook] = {}
        self._inventory.listeners.append(self._hook)
        native.hook(os.urandom, _CHANCE)
        self._listen()

    def _listen(self) -> None:
        # A process that exploring started repeats a test, whose races have had their chance.
        is_repeating = self._settings["hold"] is not None
        native.listen(self._before, self._after, self._origins, is_repeating)

    def _hook(self, entry: Entry) -> None:
        member = entry.member
        hook = _Hook(entry.name, entry.form, type(member).__name__)
        if not native.hook(member, hook) and callable(member):
            # It has no entry point of its own, as with Cython's fused functions.
            self._called_by_type[id(member)] = hook
            native.hook(vars(type(member)).get("__call__"), _Hook("", "function", ""))

    @contextlib.contextmanager
    def during(self, test: str) -> Iterator[None]:
        """Each test starts from the same knowledge, whichever ran before it."""
        if self._from_imports is None:
            self._write_news()
            self._from_imports = self._origins
        self._test, self._by_chance, self._origins = test, False, dict(self._from_imports)
        self._listen()
        try:
            yield
        finally:
            self._write_news()

    def _write_news(self) -> None:
        missed = native.stop_listening()
        if self._unwritten or any(missed):
            append_line(self._settings["folder"], Lesson(self._test, self._unwritten, *missed))
        self._unwritten = []

    def _native_value(self, thing: object) -> Value | None:
        if not (kind := self._inventory.kind_of(type(thing))):
            return None
        if constant := self._inventory.constants.get(id(thing)):
            return Value(f"{constant[0]}.{constant[1]}", kind=kind, module=constant[0])
        origin = self._origins.get(id(thing))
        return origin if origin and origin.kind == kind else Value(kind=kind)

    def _before(
        self, hook: _Hook, variant: int, first: Any, rest: tuple[Any, ...], names: Any
    ) -> object:
        """Gives what `_after` needs: the call, and the address of the object that it is about."""
        if hook is _CHANCE:
            self._by_chance = True
            return None
        if type(names) is dict:
            rest += tuple(names.values())
        if not hook.name:
            hook = self._called_by_type[id(first)]
        owner, member, form, things = self._resolve(hook, variant, first, rest)
        key = hook.name if form == "function" else operation_key(owner, member, form)
        if key not in self._inventory.operations:
            return None
        about = things[0] if form in ("method", "get", "set") or hook.name == "__init__" else None
        hold = self._settings["hold"] if self._test else None  # an import may use one too
        if form == "constructor" and about is not None:
            things = things[1:]
        elif about is not None and hold and owner == hold["type"]:
            return functools.partial(self._take_over, hold["task"], about)
        writer = ArgumentWriter(self._native_value)
        parts = tuple(
            ITSELF if place and thing is things[0] is about else writer.write(thing)
            for place, thing in enumerate(things)
        )
        call = Value("", parts, "", key, tuple(names or ()))
        return call, 0 if about is None else id(about)

    def _take_over(self, task: ExploreTask, held: object) -> NoReturn:
        from .explorer import Explorer

        native.stop_listening()
        Explorer(task, self._calls, {"held": held}).serve()

    def _resolve(
        self, hook: _Hook, variant: int, first: Any, rest: tuple[Any, ...]
    ) -> tuple[str, str, Form, tuple[Any, ...]]:
        """The type, member and form of a call, and its arguments as a Python program gives them."""
        name, form, kind_of = hook.name, hook.form, self._inventory.kind_of
        if name == "__new__":
            return kind_of(first), "__init__", form, rest
        is_bound = hook.binding.endswith("_descriptor")
        things = (first, *rest) if is_bound else rest
        if form == "function":
            return "", "", form, things
        if form == "class":
            return kind_of(things[0]), name, form, things[1:]
        if form == "static":
            found = self._inventory.operations.values()
            owner = next(one["owner"] for one in found if one["member"] == name)
            return owner, name, form, things
        if hook.binding == "getset_descriptor":
            form = "set" if variant else "get"
        elif hook.binding == "wrapper_descriptor":
            name, things = self._slot(name, variant, things)
        return kind_of(type(things[0])), name, form, things

    def _slot(
        self, name: str, variant: int, things: tuple[Any, ...]
    ) -> tuple[str, tuple[Any, ...]]:
        """One slot serves several special methods."""
        if name in _COMPARISONS:
            return _COMPARISONS[variant], things
        name = _SETTINGS.get(name) or _UNREFLECTED.get(name, name)
        if name in _DELETIONS and len(things) == 2:
            return _DELETIONS[name], things
        if name in _REFLECTED and not self._inventory.kind_of(type(things[0])):
            return _REFLECTED[name], things[::-1]
        return name, things

    def _after(self, state: tuple[Value, int], result: object) -> bool:
        """For a call that succeeded. Whether it gave an object of the project's."""
        call, about = state
        operation = self._inventory.operations[call.operation]
        kind = self._inventory.kind_of(type(result))
        if operation["form"] == "constructor":
            call = call._replace(kind=operation["owner"])
            self._origins[about or id(result)] = call
        elif result is NotImplemented:
            return False
        else:
            call = call._replace(kind=kind)
            if kind and id(result) != about:
                self._origins.setdefault(id(result), call)
            member = operation["member"]
            may_change = member.startswith(_CHANGING) or not member.endswith("__")
            if about and (
                operation["form"] == "set" or (may_change and operation["form"] != "get")
            ):
                self._add_step(about, call)
        if self._samples.add(sample := Sample(call, self._test, self._by_chance)):
            self._unwritten.append(sample)
        return bool(kind)

    def _add_step(self, address: int, call: Value) -> None:
        known, step = call.parts[0], call._replace(parts=(ITSELF, *call.parts[1:]))
        if len(known.steps) < MOST_STEPS and call.length() < MOST_CHARACTERS // 4:
            self._origins[address] = known._replace(steps=(*known.steps, step))
