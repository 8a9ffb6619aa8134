"""How bad a finding is: what it takes to meet it, and what harm it was seen to do."""

import re
from collections.abc import Iterable

from ci_toolkit.events import EXPOSURES, Exposure, PythonStack, RacedPair
from ci_toolkit.findings.memory import CONTAINER, OBJECT, Circumstances, Face, Types
from ci_toolkit.findings.model import Finding, Harm
from ci_toolkit.sanitizer.known_code import known
from ci_toolkit.sanitizer.model import CRASH_KINDS, Report

_PRIVATE = re.compile(r"(?:^|\.)_(?!_\w+__(?:\.|$))")
# Tests, the standard library's threads and what has no file do not offer a call to anybody.
_NO_INTERFACE = re.compile(
    r"(?:^|/)(?:tests?/|test_|conftest\.py)|_tests?\.py$|/lib/python[^/]*/(?!site-packages/)|^<\w+>$"
)
_FREEING_DEPTH = 4  # frames from the top of an access


def least(exposures: Iterable[Exposure]) -> Exposure:
    return min(exposures, key=EXPOSURES.index)


def exposure_of(report: Report, seen: Circumstances, face: Face | None, types: Types) -> Exposure:
    """Exploring says it. For a test's own threads, a doubt makes it the less demanding one."""
    pair = seen.pair
    if pair and pair.exposure:
        return pair.exposure
    stacks = [seen.python_of(stack) for stack in report.accesses]
    if any(_is_private(stack, types) for stack in stacks):
        return "private"
    sort = face.memory.sort if face else ""
    if sort == CONTAINER:
        return "changed-argument"
    if sort != OBJECT:
        return "any-caller"
    return of_pair(pair) if pair else _on_one_object(stack.call or "" for stack in stacks)


def of_pair(pair: RacedPair) -> Exposure:
    if pair.exposure:
        return pair.exposure
    if pair.sharing == "nothing":
        return "any-caller"
    if pair.sharing == "argument" and (pair.changes_container or not pair.shared):
        return "changed-argument"
    return _on_one_object(pair.calls)


def _on_one_object(calls: Iterable[str]) -> Exposure:
    members = {call.rpartition(".")[2] for call in calls}
    if members == {"__next__"}:
        return "changed-argument"
    return "any-caller" if all(map(known("python", "reading").match, members)) else "shared-object"


def _is_private(stack: PythonStack, types: Types) -> bool:
    """Unless a public Python function made the call, or a public call may hand out its object."""
    owner, _, member = (stack.call or "").rpartition(".")
    is_handed_out = bool(stack.type) and not types.is_whole(stack.type)
    if not _PRIVATE.search(member) and (is_handed_out or not _PRIVATE.search(owner)):
        return False
    return all(
        _NO_INTERFACE.search(frame.file) or _PRIVATE.search(frame.function)
        for frame in stack.frames
    )


def harm_of(finding: Finding) -> Harm | None:
    if finding.kind in (*CRASH_KINDS, "crash") or "crash" in finding.when_overlapping:
        return "crashed"
    writes = (stack for stack in finding.accesses if "write" in stack.title.lower())
    tops = (frame.function for stack in writes for frame in stack.frames[:_FREEING_DEPTH])
    is_freed = "free" in finding.kind + finding.when_overlapping
    is_freed |= any(map(known("general", "freeing").match, tops))
    return "freed memory" if is_freed else None
