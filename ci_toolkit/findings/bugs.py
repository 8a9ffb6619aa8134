"""One bug is one piece of memory and its missing guard. The call that reached it is no evidence."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from ci_toolkit.findings import bug_words
from ci_toolkit.findings.identity import digest
from ci_toolkit.findings.memory import BLOCK, CONTAINER, GLOBAL, OBJECT, STATIC_TYPE, Face
from ci_toolkit.findings.model import Bug, Finding


def _evidence(finding: Finding, face: Face) -> Iterator[Hashable]:
    """Two findings that have any of this in common are of one bug."""
    memory = face.memory
    if memory.spot:
        yield memory.key, memory.spot
    elif memory.name:
        yield memory.key
    # Where the memory has no name, or not one of its own, the code that lacks the guard must do.
    if memory.sort in (GLOBAL, BLOCK) or not memory.name:
        yield from ((memory.key, function) for function in face.functions or face.names)
    if memory.sort == CONTAINER:  # a borrowed item may be used far from where it was borrowed
        yield from ((memory.key, name) for name in face.names)
    # A table and its flag are set up together, and so are all the parts of a type.
    if memory.sort != OBJECT:
        yield from (("set up by", one) for one in bug_words.set_up_by(finding))
    if bug_words.is_static_type(finding):
        yield STATIC_TYPE


def _grouped(findings: Sequence[Finding], faces: Mapping[str, Face]) -> Collection[list[Finding]]:
    parents: dict[Hashable, Hashable] = {}

    def root(member: Hashable) -> Hashable:
        while (parent := parents.setdefault(member, member)) != member:
            parents[member] = member = parents[parent]
        return member

    for finding in findings:
        for evidence in _evidence(finding, faces[finding.id]) if finding.id in faces else ():
            parents[root(finding.id)] = root((finding.status == "unverified", evidence))
    groups = defaultdict[Hashable, list[Finding]](list)
    for finding in findings:
        groups[root(finding.id)].append(finding)
    return groups.values()


def find_bugs(findings: Sequence[Finding], faces: Mapping[str, Face]) -> list[Bug]:
    """In the order of their first findings. `faces` has the one that stands for each finding."""
    bugs: dict[str, Bug] = {}
    for members in _grouped(findings, faces):
        first = members[0]
        shown = sorted((faces[one.id] for one in members if one.id in faces), key=_clarity)
        bug_id = digest(first.owner, *_subject(shown) or [first.id])
        if bug_id in bugs:
            bug_id = digest(bug_id, min(one.id for one in members))
        remedy, advice = bug_words.fix(members, shown)
        bugs[bug_id] = Bug(
            id=bug_id,
            title=bug_words.title(members, shown),
            owner=first.owner,
            findings=tuple(one.id for one in members),
            status="new" if any(one.status == "new" for one in members) else first.status,
            remedy=remedy,
            advice=advice,
        )
    return list(bugs.values())


def _clarity(face: Face) -> tuple[bool, str]:
    return face.memory.sort != GLOBAL, face.memory.key


def _subject(faces: Sequence[Face]) -> list[str]:
    """What stays the same, whichever of a bug's faces show."""
    if not faces or faces[0].memory.name:
        return [face.memory.key for face in faces[:1]]
    return [faces[0].memory.key, min((name for one in faces for name in one.names), default="")]
