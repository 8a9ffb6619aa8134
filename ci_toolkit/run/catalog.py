"""The project's operations by their public names, and what its recipe says of them.

A key is the name of a function or type where it is defined, or that of a type with a member's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from ci_toolkit.agent.explore_messages import Operation
from ci_toolkit.recipe.schema import Explore

_ON_AN_OBJECT = ("method", "get", "set")


def _is_private(name: str) -> bool:
    return any(part.startswith("_") and not part.endswith("__") for part in name.split("."))


def _obscurity(place: Sequence[str], key: str) -> tuple[int, bool, int, str]:
    parts = ".".join(place).split(".")
    private = sum(part.startswith("_") for part in parts)
    return private, parts[-1] != key.rpartition(".")[2], len(parts), ".".join(parts)


def _matches(names: Iterable[str], globs: Sequence[str]) -> bool:
    return bool(globs) and any(fnmatchcase(name, glob) for name in names for glob in globs)


class Catalog:
    def __init__(self, settings: Explore) -> None:
        self.operations: dict[str, Operation] = {}  # the native ones
        self._settings = settings
        self._places: dict[str, list[tuple[str, ...]]] = {}
        self._members = defaultdict[str, set[str]](set)
        self._asked: set[str] = set()  # the keys and types that have been looked up

    def add(
        self, operations: Iterable[Operation], names: Mapping[str, Sequence[Sequence[str]]]
    ) -> None:
        """`names`: for the key of a type or function, its modules with its name in each."""
        for one in operations:
            if one["member"].isidentifier():
                self.operations[one["key"]] = one
                self._members[one["owner"]].add(one["key"])
        for key, places in names.items():
            every = {*self._places.get(key, ()), *map(tuple, places)}
            self._places[key] = sorted(every, key=lambda place: _obscurity(place, key))

    def is_on_an_object(self, key: str) -> bool:
        return self.operations[key]["form"] in _ON_AN_OBJECT

    def is_hidden(self, kind: str) -> bool:
        """Whether it is a native type that no module has."""
        return kind in self._members and kind not in self._places

    def _aliases(self, key: str) -> list[str]:
        return [*map(".".join, self._places.get(key, ())), key]

    def _names(self, key: str) -> list[str]:
        if key in self._places:
            return self._aliases(key)
        owner, _, member = key.rstrip("=").rpartition(".")
        definer = self.operations[key]["definer"] if key in self.operations else owner
        types = [*self._aliases(owner), *self._aliases(definer)]
        return types * (member == "__init__") + [f"{name}.{member}" for name in types]

    def name(self, key: str) -> str:
        return self._names(key)[0]

    def type_name(self, kind: str) -> str:
        return self._aliases(kind)[0]

    def is_private(self, key: str) -> bool:
        """An object's public methods are public, wherever its type is defined."""
        is_member = self.is_on_an_object(key) if key in self.operations else None
        if is_member is None:  # Python's, and only a class has a capital or is a known type
            owner = key.rpartition(".")[0]
            is_class = owner in self._members or owner.rpartition(".")[2].lstrip("_")[:1].isupper()
            is_member = is_class and not key.endswith(".__init__")
        return _is_private(self.name(key).rpartition(".")[2] if is_member else self.name(key))

    def is_skipped(self, key: str) -> bool:
        self._asked.add(key)
        return _matches(self._names(key), self._settings.skip)

    def is_shareable(self, kind: str) -> bool:
        self._asked.add(kind)
        definers = {kind, *(self.operations[key]["definer"] for key in self._members.get(kind, ()))}
        return not any(_matches(self._aliases(one), self._settings.not_shared) for one in definers)

    def is_promised(self, kind: str) -> bool:
        return _matches(self._aliases(kind), self._settings.shared)

    def callee(self, key: str) -> tuple[str, str]:
        """The module to import, and what to write then. Nothing for what is called on an object."""
        one = self.operations[key]
        places = self._places.get(key if one["form"] == "function" else one["owner"])
        if self.is_on_an_object(key) or not places:
            return "", ""
        member = f".{one['member']}" * (one["form"] in ("static", "class"))
        return places[0][0], ".".join(places[0]) + member

    def free_operations(self) -> list[str]:
        """Functions, constructors and static methods that may be called, the public ones first."""
        keys = (key for key in self.operations if self.callee(key)[0] and not self.is_skipped(key))
        return sorted(
            keys, key=lambda key: (self.is_private(key), not key.endswith("__init__"), key)
        )

    def public_members(self, kind: str) -> list[str]:
        """What may be guessed at on an object of this type."""
        own = (key for key in self._members.get(kind, ()) if self.is_on_an_object(key))
        return sorted(key for key in own if not (self.is_skipped(key) or self.is_private(key)))

    def idle_globs(self) -> Iterator[tuple[str, str]]:
        """Those that match nothing, each with its recipe key."""
        keys = {*self.operations, *self._members, *self._asked}
        names = {name for key in keys for name in (*self._names(key), *self._aliases(key))}
        settings = self._settings
        for setting in ("skip", "not-shared", "shared"):
            globs = getattr(settings, setting.replace("-", "_"))
            yield from ((f"explore.{setting}", one) for one in globs if not _matches(names, [one]))
