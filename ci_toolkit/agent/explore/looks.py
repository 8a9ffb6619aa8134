"""What a caller can see of an object, as text that is the same for equal objects in any fork."""

import re
import zlib
from collections.abc import Iterable
from itertools import islice
from typing import Any

from .project import SCALARS, defined_by, is_a, is_value, public_name

_DEEPEST, _MOST_PARTS, _SHOWN = 6, 5000, 200
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")


def look_of(thing: object, apart: Iterable[object] = ()) -> str:
    """It may run the object's own code. A long text ends in a checksum of the rest.

    Where it leads to one of the objects that are looked at `apart`, that is only named.
    """
    text = _ADDRESS.sub("0x", _Look(apart).at(thing, 0))
    if len(text) <= _SHOWN:
        return text
    return f"{text[:_SHOWN]}... ({zlib.crc32(text.encode(errors='replace')):08x})"


class _Look:
    """It follows a cycle like any path, so that an object and its equal copy look alike."""

    def __init__(self, apart: Iterable[object]) -> None:
        self._room = _MOST_PARTS
        self._apart = set(map(id, apart))

    def at(self, thing: Any, depth: int) -> str:
        self._room -= 1
        if is_a(thing, SCALARS):
            return hex(thing) if type(thing) is int and thing.bit_length() > 2000 else repr(thing)
        if depth > _DEEPEST or self._room < 0 or (depth and id(thing) in self._apart):
            return "..."
        try:
            return self._compound(thing, depth + 1)
        except Exception as error:
            return f"<{type(thing).__name__} that raises {type(error).__name__}>"

    def _compound(self, thing: Any, depth: int) -> str:
        cls = type(thing)

        def each(things: Any) -> list[str]:
            return [self.at(one, depth) for one in islice(things, _MOST_PARTS)]

        if cls in (list, tuple):
            return ", ".join(each(thing)).join("[]" if cls is list else "()")
        # Two calls that each add to a mapping may leave its keys in any order.
        if cls is dict:
            return ", ".join(sorted(": ".join(each(item)) for item in thing.items())).join("{}")
        if cls in (set, frozenset):
            return ", ".join(sorted(each(thing))).join("{}")
        if is_value(thing) and callable(thing):
            return public_name(thing)
        parts = []
        if defined_by(cls, "__len__") and defined_by(cls, "__iter__"):
            is_mapping = defined_by(cls, "items")
            parts = sorted(each(thing.items())) if is_mapping else each(thing)
            parts.insert(0, f"length {len(thing)}")
        elif defined_by(cls, "__length_hint__") and not hasattr(thing, "__dict__"):
            parts = [f"{thing.__length_hint__()} left"]
        elif defined_by(cls, "getvalue"):
            parts = each([thing.getvalue()])
        attributes = {} if is_value(thing) else _public_attributes(thing)
        parts += [f"{name}={self.at(one, depth)}" for name, one in sorted(attributes.items())]
        if not parts or is_a(thing, BaseException):
            return repr(thing)
        return f"{cls.__name__}({', '.join(parts)})"


def _public_attributes(thing: object) -> dict[str, Any]:
    slots = (name for base in type(thing).__mro__ for name in vars(base).get("__slots__", ()))
    found = {name: getattr(thing, name, None) for name in slots if not name.startswith("_")}
    own = getattr(thing, "__dict__", {})
    return found | {name: own[name] for name in own if not str(name).startswith("_")}
