"""Groups the findings that one fix would cure.

Two faces are of one bug if they are about the same memory: the same bytes, or the same global or
sort of memory as reached by the same call. The functions that make the accesses prove nothing,
since unrelated races may share a helper.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ci_toolkit.findings import bug_words
from ci_toolkit.findings.identity import ID_LENGTH
from ci_toolkit.findings.memory import CONTAINER, GLOBAL, Face
from ci_toolkit.findings.model import Bug, Finding
from ci_toolkit.sanitizer.names import INTERPRETER_UNIT, unit_name

_HABIT = 3


@dataclass(frozen=True)
class Faces:
    """Of one finding's reports."""

    shown: Face  # of the report that stands for all, which decides the finding's bug
    all: Collection[Face]


class _Groups:
    """Disjoint sets."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def of(self, member: Hashable) -> Hashable:
        while (parent := self._parents.setdefault(member, member)) != member:
            self._parents[member] = member = self._parents[parent]
        return member

    def join(self, one: Hashable, other: Hashable) -> None:
        self._parents[self.of(one)] = self.of(other)


def _evidence(face: Face, finding: Finding) -> Iterator[tuple[str, ...]]:
    yield from (("through", face.memory, name) for name in face.names)
    yield from (("in", name) for name in face.types)  # one lock would cure them all
    if face.spot:
        yield "at", face.memory, face.spot
    if face.memory == CONTAINER:  # the fault is the one loop that reads it, whoever calls that
        ours = (one for one in finding.locations if unit_name(one.module) != INTERPRETER_UNIT)
        yield from (("by", one.module, one.file, one.function) for one in ours)


def _grouped(findings: Sequence[Finding], faces: Mapping[str, Faces]) -> list[list[Finding]]:
    groups = _Groups()
    having = [finding for finding in findings if finding.id in faces]
    for finding in having:
        for face in faces[finding.id].all:
            for evidence in _evidence(face, finding):
                groups.join(face, evidence)
    # Globals that just the same calls race on belong together, as a table and its flag do.
    callers = defaultdict[Hashable, set[str]](set)
    for face in (face for finding in having for face in faces[finding.id].all):
        if face.memory.startswith(GLOBAL):
            callers[groups.of(face)] |= face.names
    for group, names in callers.items():
        groups.join(group, frozenset(names))
    members = defaultdict[Hashable, list[Finding]](list)
    for finding in findings:
        shown = faces[finding.id].shown if finding.id in faces else finding.id
        members[groups.of(shown)].append(finding)
    return list(members.values())


def _with_habits_joined(
    groups: Sequence[list[Finding]], faces: Mapping[str, Faces]
) -> list[list[Finding]]:
    """A module that sets up many globals on first use has one fix: to do that at import."""

    def habit(members: list[Finding]) -> str | None:
        """The module, for a global that is set up on first use."""
        shown = [faces[one.id].shown for one in members if one.id in faces]
        is_lazy = bug_words.remedy(members, shown) == "one-time-initialization"
        variable = members[0].variable
        return variable[1] if variable and is_lazy and shown[0].memory.startswith(GLOBAL) else None

    habits = list(map(habit, groups))
    counts, joined = Counter(habits), defaultdict[Hashable, list[Finding]](list)
    for number, (members, module) in enumerate(zip(groups, habits, strict=True)):
        joined[module if module is not None and counts[module] >= _HABIT else number] += members
    return list(joined.values())


def find_bugs(
    findings: Sequence[Finding], faces: Mapping[str, Faces]
) -> tuple[list[Bug], list[Finding]]:
    """In the order of their first findings. The findings come back with their bugs' ids."""
    verified = [finding for finding in findings if finding.status != "unverified"]
    unverified = [finding for finding in findings if finding.status == "unverified"]
    bugs: dict[str, Bug] = {}
    groups = _with_habits_joined(_grouped(verified, faces), faces)
    for members in (*groups, *_grouped(unverified, faces)):
        first = members[0]
        shown = [faces[one.id].shown for one in members if one.id in faces]
        bug_id = _digest(first.owner, *_subject(shown) or [first.id])
        if bug_id in bugs:
            bug_id = _digest(bug_id, min(one.id for one in members))
        remedy = bug_words.remedy(members, shown)
        bugs[bug_id] = Bug(
            id=bug_id,
            title=bug_words.title(members, shown),
            owner=first.owner,
            findings=tuple(one.id for one in members),
            status="new" if any(one.status == "new" for one in members) else first.status,
            remedy=remedy,
            advice=bug_words.advice(remedy, first, shown),
        )
    bug_of = {finding: bug.id for bug in bugs.values() for finding in bug.findings}
    return list(bugs.values()), [one.model_copy(update={"bug": bug_of[one.id]}) for one in findings]


def _subject(faces: Sequence[Face]) -> list[str]:
    """What stays the same, whichever of a bug's faces show."""
    if not faces:
        return []
    memory = min(face.memory for face in faces)
    if memory.startswith(GLOBAL):
        return [memory]
    types = {name for face in faces for name in face.types}
    return [memory, min(types or {name for face in faces for name in face.names})]


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:ID_LENGTH]
