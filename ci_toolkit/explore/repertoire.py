"""The calls that can be made beside any other: those of the tests as source, and the guessed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ci_toolkit.agent.explore_messages import Arrived, Thing
from ci_toolkit.explore.sites import SUBJECT, Call, Site, moved

_MOST_VARIANTS, _MOST_FUNCTIONS = 3, 20
_FEW_PARTNERS, _MOST_WRITERS, _MOST_READERS = 30, 80, 100
_LONGEST_SOURCE = 2000


def _change(kind: str, name: str, text: str) -> Call:
    return Call(text.replace("_", SUBJECT), f"{kind}.{name}", (SUBJECT,), SUBJECT)


# What another thread does to a container. A write into a bytearray is not among them: that is a
# race on a raw buffer, and the caller's.
CHANGES = {
    "list": (
        _change("list", "__setitem__", "_[0] = _[0]"),
        _change("list", "extend", "_.extend(_[:4] * 8)"),
        _change("list", "clear", "_.clear()"),
    ),
    "dict": (
        _change("dict", "update", "_.update({key: None for key in list(_)})"),
        _change("dict", "clear", "_.clear()"),
    ),
    "set": (_change("set", "clear", "_.clear()"),),
    "bytearray": (_change("bytearray", "extend", "_.extend(bytes(1000))"),),
}


def samples_of(arrived: Arrived, site: Site, by: str) -> Iterator[tuple[str, Call]]:
    """The call once for each of the project's objects in it, and with none. Each with that type."""
    if site.call.is_private or site.is_nested or not site.key:
        return
    operands = {one["name"]: one for one in arrived["operands"]}
    subjects = [operands[name] for name in site.objects if name in operands]
    for subject in subjects or [None]:  # type: ignore[list-item]
        if call := moved(arrived, site, subject, by):
            yield subject["kinds"][0] if subject else "", call


class Repertoire:
    """What it gives does not depend on the order in which it was told."""

    def __init__(self, holds_secret: Callable[[str], bool]) -> None:
        self._holds_secret = holds_secret
        self._calls = defaultdict[str, defaultdict[str, set[Call]]](lambda: defaultdict(set))
        self._objects = defaultdict[str, set[tuple[str, tuple[str, ...]]]](set)
        self.readers: set[str] = set()  # the names of calls that were seen to change nothing
        self._banned: set[str] = set()
        self._partners: dict[str, list[Call]] = {}

    def add(self, kind: str, call: Call) -> None:
        """With no kind, it is a function that takes nothing of another thread's."""
        if len(call.text) <= _LONGEST_SOURCE and not self._holds_secret(call.text):
            self._calls[kind][call.name].add(call)
            self._partners.pop(kind, None)

    def learn(self, arrived: Arrived, site: Site) -> None:
        for kind, call in samples_of(arrived, site, "source"):
            self.add(kind, call)
        for one in arrived["operands"]:
            source = one.get("source")
            if source and one["sort"] == "project" and not self._holds_secret(source["text"]):
                self._objects[one["kinds"][0]].add((source["text"], tuple(source["modules"])))

    def objects(self) -> dict[str, tuple[str, tuple[str, ...]]]:
        """For each type that a test had, the source of one that is neither empty nor large."""
        return {
            kind: min(sources, key=lambda one: (abs(len(one[0]) - len(kind) - 30), one))
            for kind, sources in sorted(self._objects.items())
        }

    def knows(self, kind: str, name: str) -> bool:
        return any(one.test for one in self._calls[kind].get(name, ()))

    def ban(self, call: Call) -> None:
        """It is slow, or does harm, and so is nobody's partner any more."""
        self._banned.add(call.on(SUBJECT, call.uses[0]).text if call.uses else call.text)
        self._partners.clear()

    def _of(self, kind: str) -> list[Call]:
        if kind not in self._partners:
            rounds: list[list[Call]] = [[] for _ in range(_MOST_VARIANTS)]
            for _, calls in sorted(self._calls[kind].items()):
                usable = (one for one in calls if one.text not in self._banned)
                best = sorted(usable, key=lambda one: (not one.test, len(one.text), one))
                # The shortest, the longest and one between take different paths most often.
                chosen = (
                    best if len(best) <= _MOST_VARIANTS else best[:: len(best) // 2][:2] + best[-1:]
                )
                for own, call in zip(rounds, chosen, strict=False):
                    own.append(call)
            self._partners[kind] = [call for own in rounds for call in own]
        return self._partners[kind]

    def partners(self, name: str, thing: Thing, *, all_of_them: bool) -> list[Call]:
        """What another thread may do with an object. Of many, only what changes it will do."""
        kinds = thing["kinds"]
        calls: Iterable[Call] = CHANGES.get(kinds[0], ()) if thing["sort"] == "container" else ()
        if thing["sort"] == "project":
            calls = {one.text: one for kind in kinds for one in self._of(kind)}.values()
        calls = list(calls)
        if len(calls) > _FEW_PARTNERS:
            writers = [one for one in calls if one.receiver and one.name not in self.readers]
            readers = {
                one.name: one
                for one in reversed(calls)
                if one.name in self.readers or not one.receiver
            }
            calls = [
                *writers[:_MOST_WRITERS],
                *list(readers.values())[: _MOST_READERS * all_of_them],
            ]
        return [one.on(name) for one in calls]

    def functions(self, turn: int) -> list[Call]:
        """A function may set what any other code reads. Of many, each turn has some others."""
        calls = self._of("")
        start = turn * _MOST_FUNCTIONS % len(calls) if len(calls) > _MOST_FUNCTIONS else 0
        return (calls[start:] + calls[:start])[:_MOST_FUNCTIONS]
