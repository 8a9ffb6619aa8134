"""Whether a finding is one more face of a bug that a baseline knows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.findings.memory import GLOBAL, MODULE_STATE, OBJECT, Entry, Face
from ci_toolkit.findings.model import Checked, Finding


def touched(faces: Iterable[Face]) -> dict[str, tuple[str, ...]]:
    """What a report keeps of a finding's faces: for each memory, the ways in."""
    names = defaultdict[str, set[str]](set)
    for face in faces:
        names[face.memory] |= face.names
    return {memory: tuple(sorted(names[memory])) for memory in sorted(names)}


def _sort(memory: str) -> str:
    """Only exploring tells these two apart, and a baseline serves runs without it too."""
    return OBJECT if memory == MODULE_STATE else memory


class KnownBugs:
    def __init__(self, baseline: Baseline) -> None:
        self._by_id = baseline.by_id
        checked = baseline.checked or Checked()
        self._existed = {*checked.concurrent, *checked.not_concurrent}
        self._unchecked = set(checked.not_concurrent)
        self._left_pairs_out = bool(baseline.explored and baseline.explored.pairs_left_out)
        self._racing = defaultdict[str, set[str]](set)
        for finding in baseline.findings:
            for memory, names in finding.touched.items() if finding.status != "unverified" else ():
                self._racing[_sort(memory)].update(names)

    def knows(self, ids: Sequence[str], faces: Collection[Face]) -> bool:
        """`ids`: those of the finding's that the baseline has."""
        has_id = bool(ids)
        has_faces = any(self._by_id[one].touched for one in ids if one in self._by_id)
        if not faces or (has_id and not has_faces):
            return has_id  # all that an older baseline, or a trimmed one, has to go by
        return all(self._knows_face(face, has_id=has_id) for face in faces)

    def _knows_face(self, face: Face, *, has_id: bool) -> bool:
        racing = self._racing.get(_sort(face.memory))
        if not racing:
            return has_id and not face.memory.startswith(GLOBAL) and self._races_elsewhere(face)
        if has_id and (face.memory.startswith(GLOBAL) or face.names & racing):
            return True
        others = [entry for entry in face.entries if entry.name and entry.name not in racing]
        if not all(map(self._is_old, others)):
            return False
        if face.names & racing:
            return True
        # On a type that is known to race, by known code or with no earlier chance to show.
        types = {name.rpartition(".")[0] for name in racing}
        if self._left_pairs_out and not types.isdisjoint(face.types):
            return True
        return all(e.type in types and (has_id or e.name in self._unchecked) for e in others)

    def _races_elsewhere(self, face: Face) -> bool:
        """Where a block of the heap came from may be lost in one run and not in the next."""
        heap = (names for memory, names in self._racing.items() if not memory.startswith(GLOBAL))
        return any(face.names & names for names in heap)

    def _is_old(self, entry: Entry) -> bool:
        """A destructor or a thread's function is no call, so no report lists all of them."""
        return entry.name in self._existed if entry.is_call else bool(self._existed)

    def showing(self, findings: Iterable[Finding]) -> set[str]:
        """The baseline's findings whose bugs still show, by whichever face."""

        def ways(found: dict[str, tuple[str, ...]]) -> set[tuple[str, str]]:
            return {(_sort(memory), name) for memory, names in found.items() for name in names}

        seen = set().union(*(ways(finding.touched) for finding in findings))
        return {name for name, known in self._by_id.items() if ways(known.touched) & seen}
