"""Whether a finding is one more face of a bug that a baseline knows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.findings.memory import BLOCK, GLOBAL, MODULE_STATE, OBJECT, Face
from ci_toolkit.findings.model import SCHEDULER, Checked, Finding, NotSeen, all_ids
from ci_toolkit.sanitizer.description import Sanitizer, part_behind

Touched = Mapping[str, Collection[str]]  # for the key of each memory, the ways in


def touched(faces: Iterable[Face]) -> dict[str, tuple[str, ...]]:
    """What a report keeps of a finding's faces."""
    names = _joined({face.memory.key: face.names} for face in faces)
    return {key: tuple(sorted(names[key])) for key in sorted(names)}


def _joined(parts: Iterable[Touched]) -> Touched:
    names = defaultdict[str, set[str]](set)
    for key, ways in (item for part in parts for item in part.items()):
        names[key].update(ways)
    return dict(names)


def _may_be_same(one: str, other: str) -> bool:
    """Not every run learns whose a piece of the heap is, and earlier releases never did."""
    if one == other or one.startswith(GLOBAL) or other.startswith(GLOBAL):
        return one == other
    is_block = [key.startswith(BLOCK) for key in (one, other)]
    return bool({one, other} & {OBJECT, MODULE_STATE}) or is_block[0] != is_block[1]


def _ways_to(key: str, racing: Touched) -> set[str]:
    return {name for other in racing if _may_be_same(key, other) for name in racing[other]}


def _could_report(sanitizer: Sanitizer, tool: str) -> bool:
    if tool == SCHEDULER:
        return sanitizer.compares_threads
    return part_behind(tool) in (None, *sanitizer.parts)


class KnownBugs:
    def __init__(self, baseline: Baseline) -> None:
        self._by_id = baseline.by_id
        checked = baseline.checked or Checked()
        self._existed = {*checked.concurrent, *checked.not_concurrent}
        self._unchecked = set(checked.not_concurrent)
        self._left_pairs_out = bool(
            (explored := baseline.explored) and (explored.pairs_left_out or explored.ran_out)
        )
        self._racing = _joined(f.touched for f in baseline.findings if f.status != "unverified")

    def knows(self, ids: Sequence[str], faces: Collection[Face]) -> bool:
        """`ids`: those of the finding's that the baseline has."""
        has_faces = any(self._by_id[one].touched for one in ids if one in self._by_id)
        if not faces or (ids and not has_faces):
            return bool(ids)  # all that an older baseline, or a trimmed one, has to go by
        return all(self._knows_face(face, has_id=bool(ids)) for face in faces)

    def knows_interleaving(self, id: str, touched: Touched) -> bool:
        """By its id, or by state that was known to break at the same stop or in the same call."""
        is_face = any(
            {*ways}.intersection(self._racing.get(key, ())) for key, ways in touched.items()
        )
        return id in self._by_id or is_face

    def _knows_face(self, face: Face, *, has_id: bool) -> bool:
        sort, name, *_ = memory = face.memory
        if has_id and sort == GLOBAL:
            return memory.key in self._racing
        if has_id and (not face.names or any(map(face.names.intersection, self._racing.values()))):
            return True
        racing = _ways_to(memory.key, self._racing)
        others = [entry for entry in face.entries if entry.name and entry.name not in racing]
        # A destructor or a thread's function is no call, so no report lists all of them.
        if not all(one.name in self._existed if one.is_call else self._existed for one in others):
            return False
        if face.names & racing:
            return True
        # On a type that is known to race, by known code or with no earlier chance to show.
        had_no_chance = self._left_pairs_out or all(one.name in self._unchecked for one in others)
        has_raced = memory.key in self._racing or any(one.startswith(f"{name}.") for one in racing)
        return sort == OBJECT and bool(name) and has_raced and (has_id or had_no_chance)

    def not_seen(
        self, findings: Sequence[Finding], ran: Collection[str], sanitizer: Sanitizer
    ) -> Iterator[NotSeen]:
        """The known findings that had their chance, and whose bugs did not show by any face."""
        ids, seen = all_ids(findings), _joined(finding.touched for finding in findings)
        for name, known in self._by_id.items():
            tests = tuple(test for test in known.tests if test in ran)
            has_run = tests or (ran and "collection" in known.phases)
            had_chance = has_run and _could_report(sanitizer, known.tool)
            shows = any(_ways_to(key, seen) & {*ways} for key, ways in known.touched.items())
            if had_chance and name not in ids and not shows and known.status != "unverified":
                yield NotSeen(id=known.id, kind=known.kind, functions=known.functions, tests=tests)
