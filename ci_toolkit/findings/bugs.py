"""One bug is one piece of memory and its missing guard. The call that reached it is no evidence."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, get_args

from ci_toolkit.events import EXPOSURES, Exposure
from ci_toolkit.findings import bug_words
from ci_toolkit.findings.advice import advise
from ci_toolkit.findings.exposure import least
from ci_toolkit.findings.identity import digest
from ci_toolkit.findings.memory import BLOCK, CONTAINER, GLOBAL, STATIC_TYPE, Face
from ci_toolkit.findings.model import SCHEDULER, Bug, Finding, Harm, Place, Status
from ci_toolkit.findings.owners import ROLE_ORDER
from ci_toolkit.sanitizer.description import part_behind
from ci_toolkit.sanitizer.model import Frame

_STATUS_ORDER: tuple[Status, ...] = get_args(Status)
_HARM_ORDER: tuple[Harm | None, ...] = (*get_args(Harm), None)
_SHARING_ORDER = ("nothing", None, "object", "argument")  # None: a test's own threads showed it


def importance(finding: Finding) -> tuple[Any, ...]:
    """What fails the run comes first, and of that what any caller can meet."""
    return (
        _STATUS_ORDER.index(finding.status),
        EXPOSURES.index(finding.exposure),
        _HARM_ORDER.index(finding.harm),
        ROLE_ORDER.index(finding.owner_role),
        finding.owner,
        sum(stack.is_interpreters for stack in finding.accesses),
        _SHARING_ORDER.index(finding.sharing),
        -finding.count,
        sorted(finding.functions),
        finding.id,
    )


def _stop(finding: Finding) -> list[str]:
    return [f"{step.file}:{step.function}" for step in finding.schedule[:1]]


def _evidence(finding: Finding, face: Face | None) -> Iterator[Hashable]:
    """Two findings that have any of this in common are of one bug."""
    if finding.tool == SCHEDULER:
        yield from (*finding.touched, *_stop(finding))
    if face is None:
        for place in filter(None, (stack.own_frame for stack in finding.accesses[:1])):
            yield from places_of_fault(finding.tool, finding.kind, place)
        return
    yield from evidence_in(face)
    # A table and its flag are set up together, and so are all the parts of a type.
    if not face.memory.is_projects_object:
        yield from (("set up by", one) for one in bug_words.set_up_by(finding))
    if bug_words.is_static_type(finding):
        yield STATIC_TYPE


def places_of_fault(tool: str, kind: str, at: Frame | Place) -> Iterator[Hashable]:
    """Several checks may object to one line, and many paths may free what one function holds."""
    part = part_behind(tool)
    if part and not part.compares_threads and at.line and at.origin == "code":
        yield at.file, at.line
        yield at.file, at.function, kind


def evidence_in(face: Face) -> Iterator[Hashable]:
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


def _grouped(findings: Sequence[Finding], faces: Mapping[str, Face]) -> Collection[list[Finding]]:
    parents: dict[Hashable, Hashable] = {}

    def root(member: Hashable) -> Hashable:
        while (parent := parents.setdefault(member, member)) != member:
            parents[member] = member = parents[parent]
        return member

    for finding in findings:
        for evidence in _evidence(finding, faces.get(finding.id)):
            parents[root(finding.id)] = root((finding.status == "unverified", evidence))
    groups = defaultdict[Hashable, list[Finding]](list)
    for finding in findings:
        groups[root(finding.id)].append(finding)
    return groups.values()


def find_bugs(
    findings: Sequence[Finding], faces: Mapping[str, Face], accept: Collection[Exposure] = ()
) -> list[Bug]:
    """The worst first. `faces` has the one that stands for each finding."""
    bugs: dict[str, Bug] = {}
    for members in _grouped(findings, faces):
        first = min(members, key=_claim)
        shown = sorted((faces[one.id] for one in members if one.id in faces), key=_clarity)
        bug_id = digest(first.owner, *_subject(shown) or _state(members) or [first.id])
        if bug_id in bugs:
            bug_id = digest(bug_id, min(one.id for one in members))
        remedies, advice = advise(members, faces)
        exposure = least(one.exposure for one in members)
        is_accepted = exposure in accept and first.status != "unverified"
        bugs[bug_id] = Bug(
            id=bug_id,
            title=bug_words.title(members, shown),
            owner=first.owner,
            findings=tuple(one.id for one in members),
            status="accepted" if is_accepted else first.status,
            exposure=exposure,
            harm=min((one.harm for one in members), key=_HARM_ORDER.index),
            remedy=next(iter(remedies), None),
            remedies=remedies,
            advice=advice,
        )
    return sorted(bugs.values(), key=_gravity)


def _gravity(bug: Bug) -> tuple[int, int]:
    return EXPOSURES.index(bug.exposure or "any-caller"), _HARM_ORDER.index(bug.harm)


def _claim(finding: Finding) -> tuple[int, int, str]:
    """The finding with the lowest gives its bug a status and an owner."""
    return _STATUS_ORDER.index(finding.status), ROLE_ORDER.index(finding.owner_role), finding.owner


def _state(findings: Sequence[Finding]) -> list[str]:
    """The subject of a bug that no sanitizer reported."""
    own = [one for one in findings if one.tool == SCHEDULER]
    keys = [key for one in own for key in one.touched]
    return sorted(keys or [stop for one in own for stop in _stop(one)])[:1]


def _clarity(face: Face) -> tuple[bool, str]:
    return face.memory.sort != GLOBAL, face.memory.key


def _subject(faces: Sequence[Face]) -> list[str]:
    """What stays the same, whichever of a bug's faces show."""
    if not faces or faces[0].memory.name:
        return [face.memory.key for face in faces[:1]]
    return [faces[0].memory.key, min((name for one in faces for name in one.names), default="")]
