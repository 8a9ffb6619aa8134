"""Tells apart the races in functions that share a name, and so an id, but not a file.

An id leaves files out, so that it outlives a move. Where one id stands for several places, one of
them keeps it and the others get ids of their own. An earlier report decides which keeps it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ci_toolkit.findings.baseline import KnownFinding, KnownFindings
from ci_toolkit.findings.identity import digest
from ci_toolkit.findings.owners import Ownership
from ci_toolkit.sanitizer.names import function_name

# The function and file of each access that is in a library's own code, and has a file.
Sites = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Named:
    id: str
    in_earlier: bool
    is_elsewhere: bool = False  # the earlier report has its functions, in other files


def _own_id(shared: str, sites: Sites) -> str:
    return digest(repr((shared, sites)))


class IdsByFile:
    def __init__(self, earlier: KnownFindings, ownership: Ownership) -> None:
        self._earlier, self._ownership = earlier, ownership
        self.undecided: list[str] = []  # ids whose earlier entry names no file

    def _fits(self, known: KnownFinding, sites: Sites) -> bool:
        ownership = self._ownership
        for function, file in sites:
            places = [
                p for p in known.locations if p.file and function_name(p.function) == function
            ]
            is_there = not places or any(ownership.file_key(p.compiled) == file for p in places)
            was_moved = ownership.has_source(file) and all(
                place.path and not ownership.has_source(ownership.file_key(place.file))
                for place in places
            )
            if not (is_there or was_moved):
                return False
        return True

    def recall(self, former: Iterable[tuple[str, Sites]]) -> list[Named]:
        """Of the ids that earlier releases gave a finding's reports, the earlier report's."""
        named = set()
        for shared, sites in former:
            known = self._earlier.get(shared)
            if (own := _own_id(shared, sites)) in self._earlier:
                named.add(Named(own, True))
            elif known and self._fits(known, sites):
                named.add(Named(shared, True))
        return sorted(named, key=lambda one: one.id)

    def name(self, shared: str, variants: Sequence[Sites]) -> dict[Sites, Named]:
        known = self._earlier.get(shared)
        unnamed = sorted(one for one in variants if _own_id(shared, one) not in self._earlier)
        fitting = [one for one in unnamed if known is None or self._fits(known, one)]
        if known and len(fitting) > 1 and not known.locations:
            self.undecided.append(shared)
        return {
            sites: Named(
                shared if sites in fitting[:1] else _own_id(shared, sites),
                sites not in unnamed or (known is not None and sites in fitting),
                sites in unnamed and sites not in fitting,
            )
            for sites in variants
        }
