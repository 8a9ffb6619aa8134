"""Tells apart the races in functions that share a name, and so an id, but not a file.

An id leaves files out, so that it outlives a move. Where one id stands for several places, one of
them keeps it and the others get ids of their own. An earlier report decides which keeps it.
"""

from collections.abc import Collection

from ci_toolkit.findings.baseline import KnownFinding, KnownFindings
from ci_toolkit.findings.identity import digest
from ci_toolkit.findings.owners import Ownership
from ci_toolkit.sanitizer.names import function_name

# The function and file of each access that is in a library's own code, and has a file.
Sites = tuple[tuple[str, str], ...]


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

    def earlier_id(self, shared: str, sites: Sites) -> str | None:
        """What the earlier report calls the race that has this id in these files."""
        if (own := _own_id(shared, sites)) in self._earlier:
            return own
        known = self._earlier.get(shared)
        return shared if known and self._fits(known, sites) else None

    def name(self, shared: str, variants: Collection[Sites]) -> dict[Sites, str]:
        known = self._earlier.get(shared)
        claiming = sorted(one for one in variants if self.earlier_id(shared, one) == shared)
        if known and len(claiming) > 1 and not known.locations:
            self.undecided.append(shared)
        unnamed = sorted(one for one in variants if not self.earlier_id(shared, one))
        keeper = (claiming if known else unnamed)[:1]
        return {one: shared if one in keeper else _own_id(shared, one) for one in variants}
