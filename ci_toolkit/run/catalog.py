"""The project's native operations by their public names, and what its recipe says of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache

from ci_toolkit.agent.explore.values import Value
from ci_toolkit.agent.messages import Operation

ON_AN_OBJECT = ("method", "get", "set")


def _obscurity(place: Sequence[str], key: str) -> tuple[int, bool, int, str]:
    parts = ".".join(place).split(".")
    private = sum(part.startswith("_") for part in parts)
    return private, parts[-1] != key.rpartition(".")[2], len(parts), ".".join(parts)


class Catalog:
    def __init__(
        self,
        names: Mapping[str, Sequence[Sequence[str]]],
        *,
        skip: Sequence[str] = (),
        not_shared: Sequence[str] = (),
    ) -> None:
        """`names`: for the key of each type and function, its modules with its name in each."""
        self.operations: dict[str, Operation] = {}
        self._places = {
            key: sorted(places, key=lambda place: _obscurity(place, key))
            for key, places in names.items()
        }
        self._skip, self._not_shared = skip, not_shared
        self._definers: dict[str, set[str]] = {}  # by type: itself, and the bases that it uses
        self.is_skipped = cache(self._is_skipped)

    def add(self, operations: Iterable[Operation]) -> None:
        for one in operations:
            if one["member"].isidentifier():
                self.operations[one["key"]] = one
                if one["form"] != "function":
                    self._definers.setdefault(one["owner"], {one["owner"]}).add(one["definer"])

    def is_native(self, kind: str) -> bool:
        return kind in self._definers

    def lineage(self, kind: str) -> set[str]:
        """A native type, with the bases whose code it uses."""
        return self._definers.get(kind, set())

    def is_on_an_object(self, key: str) -> bool:
        return self.operations[key]["form"] in ON_AN_OBJECT

    def members(self, kind: str) -> list[str]:
        """What may be called on an object of this type."""
        own = (key for key, one in self.operations.items() if one["owner"] == kind)
        return sorted(key for key in own if self.is_on_an_object(key) and not self.is_skipped(key))

    def place(self, key: str) -> tuple[str, str] | None:
        """The module to import for a type or function, and what to write then."""
        places = self._places.get(key)
        return (places[0][0], ".".join(places[0])) if places else None

    def _aliases(self, key: str) -> list[str]:
        return [*map(".".join, self._places.get(key, ())), key]

    def _names(self, key: str) -> list[str]:
        one = self.operations[key]
        if one["form"] == "function":
            return self._aliases(key)
        types = [*self._aliases(one["owner"]), *self._aliases(one["definer"])]
        members = [f"{name}.{one['member']}" for name in types]
        return types + members if one["form"] == "constructor" else members

    def name(self, key: str) -> str:
        return self._names(key)[0]

    def type_name(self, kind: str) -> str:
        return self._aliases(kind)[0]

    def _is_skipped(self, key: str) -> bool:
        return any(fnmatchcase(name, glob) for name in self._names(key) for glob in self._skip)

    def is_shareable(self, kind: str) -> bool:
        names = (name for key in self.lineage(kind) for name in self._aliases(key))
        return not any(fnmatchcase(name, glob) for name in names for glob in self._not_shared)

    def allows(self, value: Value) -> bool:
        """Whether all that it calls is known, can be named and may be called."""
        return all(self._can_call(one.operation) for one in value.walk() if one.operation)

    def _can_call(self, key: str) -> bool:
        if key not in self.operations or self.is_skipped(key):
            return False
        one = self.operations[key]
        named = key if one["form"] == "function" else one["owner"]
        return one["form"] in ON_AN_OBJECT or named in self._places

    def idle_globs(self) -> Iterator[tuple[str, str]]:
        """Those that match nothing, each with its recipe key."""
        operations = [name for key in self.operations for name in self._names(key)]
        types = [name for key in self._definers for name in self._aliases(key)]
        for setting, globs, names in (
            ("explore.skip", self._skip, operations),
            ("explore.not-shared", self._not_shared, types),
        ):
            idle = (glob for glob in globs if not any(fnmatchcase(one, glob) for one in names))
            yield from ((setting, glob) for glob in idle)
