"""What fixes a bug, chosen from what its findings show."""

import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile, takewhile

from ci_toolkit.findings import memory
from ci_toolkit.findings.bug_words import is_static_type, quoted, set_up_by, short
from ci_toolkit.findings.memory import Face
from ci_toolkit.findings.model import SCHEDULER, Finding, Remedy, StackTrace
from ci_toolkit.sanitizer.known_code import known
from ci_toolkit.sanitizer.tokens import EVALUATOR

_LARGEST_ATOMIC = 8
_MOST_NAMED = 6
_HIDDEN_STATE = re.compile(r"(\w+)_state _ci_toolkit")  # a global's name, and then its module
_HOLDS_POINTER = re.compile(r"\b_?Py[A-Z_]|alloc\b|\bfree\b|\bNULL\b|\bnullptr\b|\bnew\b")
_SCRATCH = re.compile(r"buf|scratch|te?mp|work", re.IGNORECASE)
_MEMBERS = re.compile(r"PyMember_[GS]etOne|member_[gs]et")
_WALKS = re.compile(r"PyDict_Next|_PySet_Next|PySequence_Fast|PyByteArray_|ob_item")
_MAKES_OBJECT = re.compile(
    r"_?PyObject_(?:GC_)?(?:[MC]alloc|New)|gc_alloc|Py[A-Z][a-z]+_From|PyUnicode_New"
)
_ON_TWO = re.compile(r"(?i)critical_?section_?2")
_NEEDLESS_ONCE_SET_UP = ("mutex", "buffer-on-the-stack")

# In the order in which a bug's are given.
_WORDS: dict[Remedy, str] = {
    "critical-section": "Hold a critical section on the object in every method that touches it.",
    "iterator-and-owner": (
        "Lock the iterator and the object that it walks together, with Py_BEGIN_CRITICAL_SECTION2."
    ),
    "getter": (
        "No lock of yours covers a PyMemberDef. Replace the one of {members} with a getter that "
        "holds the object's critical section."
    ),
    "one-time-initialization": "Set it up once: at import, or under a PyMutex.",
    "mutex": "Guard it with one static PyMutex in every function that touches it.",
    "atomic": "Make the variable atomic.",
    "buffer-on-the-stack": (
        "Put the buffer on the stack. If it has to outlive the call, guard it with a PyMutex."
    ),
    "reentrant-function": (
        "The C library keeps the state of {libc} in a global. Call {libc}_r, with state of your "
        "own."
    ),
    "ready-at-import": "Call PyType_Ready on every static type when its module is imported.",
    "locked-container": "Hold a critical section on the container while you walk it.",
    "strong-reference": "Take strong references to a container's items in place of borrowed ones.",
    "bounds": (
        "Nothing was shared, so one call has left its own memory. Look for an access past the end "
        "of a buffer, or through a stale pointer. To settle it, run "
        "`ci-toolkit test --explore --sanitizer address`."
    ),
    "newer-binding-tool": "The race is in the code of {tool}. Build with a newer release of it.",
    "publish-last": "Build the value in a local variable, and store it only when it is complete.",
    "walk-a-copy": "Loop over a copy of the container, which another thread cannot change.",
    "one-lock": "Hold one lock from the check to the update that depends on it.",
    "lock-order": "Take the locks in one order everywhere.",
    "after-a-callback": (
        "Python code freed it during the call. Read the pointer and the size after that has run."
    ),
    "dangling-pointer": "Set the pointer to NULL where you free it, and check it before each use.",
    "checked-arithmetic": "Check the range before you compute, or compute in a type that holds it.",
    "unaligned-access": "Copy the bytes with memcpy, in place of casting their address.",
}
_SURE_OF_BOUNDS = "Check the index and the size against those of the buffer, before the access."
# By the type of suppression that fits a report, or by a part of its kind.
_OF_ONE_THREAD: dict[Remedy, tuple[str, ...]] = {
    "lock-order": ("deadlock",),
    "bounds": (
        "bounds",
        "object-size",
        "buffer-overflow",
        "buffer-underflow",
        "container-overflow",
    ),
    "dangling-pointer": ("use-after-free", "double-free"),
    "checked-arithmetic": ("signed-integer", "shift-", "divide-by-zero", "float-cast"),
    "unaligned-access": ("alignment",),
}


def advise(
    findings: Sequence[Finding], faces: Mapping[str, Face]
) -> tuple[tuple[Remedy, ...], str]:
    """The headings of docs/fixing.md that show it, and the advice."""
    if all(one.owner_role == "interpreter" for one in findings):
        return (), "Only CPython can fix this. `ci-toolkit show --markdown` writes the report."
    by_remedy: dict[Remedy, list[Finding]] = {}
    for finding in findings:
        if remedy := _remedy(finding, faces.get(finding.id)):
            by_remedy.setdefault(remedy, []).append(finding)
    # Several globals that one bug joins change together, and the stronger fix covers them all.
    keys = {faces[one.id].memory.key for one in findings if one.id in faces}
    if "atomic" in by_remedy and (len(keys) > 1 or len(by_remedy) > 1):
        by_remedy.setdefault("mutex", []).extend(by_remedy.pop("atomic"))
    if "one-time-initialization" in by_remedy:
        by_remedy = {one: by_remedy[one] for one in by_remedy if one not in _NEEDLESS_ONCE_SET_UP}
    remedies = tuple(remedy for remedy in _WORDS if remedy in by_remedy)
    return remedies, " ".join(_words(remedy, by_remedy[remedy], faces) for remedy in remedies)


def _remedy(finding: Finding, face: Face | None) -> Remedy | None:
    if finding.tool == SCHEDULER:
        return _of_interleaving(finding)
    if face is None:
        return _without_race(finding)
    if _tool(finding, face):
        return "newer-binding-tool"
    if is_static_type(finding) or face.memory.sort == memory.STATIC_TYPE:
        return "ready-at-import"
    if _hidden_state(finding):
        return "reentrant-function"
    if finding.schedule and finding.kind != "data race":  # it came between two locked parts
        return "one-lock"
    match face.memory.sort:
        case memory.NEIGHBOUR:
            return "bounds"
        case memory.CONTAINER:
            return "locked-container" if _WALKS.search(_code(finding)) else "strong-reference"
        case memory.OBJECT if face.memory.is_projects_object or not set_up_by(finding):
            return _on_object(finding)
    return _on_shared_state(finding, face)


def _without_race(finding: Finding) -> Remedy | None:
    if finding.rule_type == "race":
        return None
    if finding.calls and not finding.in_one_thread and finding.rule_type != "deadlock":
        return "locked-container" if finding.sharing == "argument" else "critical-section"
    if "use-after-free" in finding.kind and finding.accesses[1:]:
        made = (frame for one in finding.stacks if one.role == "memory" for frame in one.frames[:4])
        if any(_MAKES_OBJECT.match(frame.function) for frame in made):
            return "strong-reference"
        user, release = finding.accesses[0].own_frame, finding.accesses[1].frames
        callers = dropwhile(lambda frame: frame.function != EVALUATOR, release)
        if user and any(frame.function == user.function for frame in callers):
            return "after-a-callback"
    words = f"{finding.rule_type} {finding.kind}"
    fitting = (one for one, signs in _OF_ONE_THREAD.items() if any(map(words.__contains__, signs)))
    return next(fitting, None)


def _of_interleaving(finding: Finding) -> Remedy:
    if finding.kind == "deadlock":
        return "lock-order"
    if finding.in_python and "during iteration" in finding.got:
        return "walk-a-copy"
    # Calls that only read can have changed nothing but a cache.
    is_cache = (
        finding.in_python and finding.exposure == "any-caller" and " lock" not in finding.reason
    )
    return "publish-last" if is_cache else "one-lock"


def _on_object(finding: Finding) -> Remedy:
    accesses = finding.accesses
    if any(map(_is_member, accesses)):
        return "getter"
    # Even if it has raced only with itself so far, a lock on the iterator alone would not do.
    is_walking = any(map(_is_next, (*finding.calls, *(stack.call for stack in accesses))))
    if is_walking and not any(_ON_TWO.search(stack.lock) for stack in accesses):
        return "iterator-and-owner"
    return "critical-section"


def _is_next(call: str | None) -> bool:
    return call is not None and call.endswith(".__next__")


def _on_shared_state(finding: Finding, face: Face) -> Remedy:
    if set_up_by(finding):
        return "one-time-initialization"
    name, size = face.memory.name, face.memory.size
    if size > _LARGEST_ATOMIC:
        # clang calls a function's static variable `function.name`.
        is_scratch = _SCRATCH.search(name) or re.search(r"\.|\)::", name)
        return "buffer-on-the-stack" if is_scratch else "mutex"
    # An atomic pointer would not keep alive what it points to.
    return "atomic" if size and not _HOLDS_POINTER.search(_racing_lines(finding)) else "mutex"


def _words(remedy: Remedy, findings: Sequence[Finding], faces: Mapping[str, Face]) -> str:
    first, accesses = findings[0], [stack for one in findings for stack in one.accesses]
    members = sorted({short(stack.call) for stack in accesses if stack.call and _is_member(stack)})
    words = _WORDS[remedy].format(
        members=quoted(members, _MOST_NAMED) or "that field",
        libc=_hidden_state(first),
        tool=_tool(first, faces[first.id]) if first.id in faces else "",
    )
    if remedy == "bounds" and first.rule_type != "race" and first.id not in faces:
        return _SURE_OF_BOUNDS
    if remedy == "iterator-and-owner":
        others = (one for one in accesses if one.call and not _is_next(one.call) and not one.lock)
        names = quoted(dict.fromkeys(map(_name, others)), _MOST_NAMED)
        return words + f" That object's lock is also missing in {names}." * bool(names)
    if remedy not in ("critical-section", "mutex") or not any(one.lock for one in accesses):
        return words
    holding = quoted(dict.fromkeys(_name(stack) for stack in accesses if stack.lock), 2)
    if lacking := dict.fromkeys(_name(stack) for stack in accesses if not stack.lock):
        held = f"A lock is held in {holding}, but not in {quoted(lacking, _MOST_NAMED)}."
        return f"{held} {'Take the same one there.' if remedy == 'critical-section' else words}"
    return f"A lock is held in {holding}, but the two threads do not hold the same one. {words}"


def _name(stack: StackTrace) -> str:
    """Where to take a lock: the function through which the access came into the module."""
    return short(stack.call) if stack.call else (stack.own_frame and stack.own_frame.label) or "?"


def _is_member(stack: StackTrace) -> bool:
    inner = takewhile(lambda frame: frame.origin != "code", stack.frames[:4])
    return any(_MEMBERS.match(frame.function) for frame in inner)


def _racing_lines(finding: Finding) -> str:
    return " ".join(
        excerpt.lines.get(stack.frames[excerpt.frame].line, "")
        for stack in finding.accesses
        for excerpt in stack.source
    )


def _code(finding: Finding) -> str:
    """The lines around the accesses, and the functions that those call."""
    accesses = finding.accesses
    own = ((stack, one) for stack in accesses for one in stack.source)
    lines = (
        line
        for stack, excerpt in own
        if stack.frames[excerpt.frame].origin == "code"
        for line in excerpt.lines.values()
    )
    called = (frame.function for stack in accesses for frame in stack.frames[:4])
    return " ".join((*lines, *called))


def _hidden_state(finding: Finding) -> str:
    found = _HIDDEN_STATE.match(" ".join(finding.variable or ()))
    return found[1] if found else ""


def _tool(finding: Finding, face: Face) -> str:
    if face.memory.sort == memory.REGISTRY:
        return face.memory.name
    is_cythons = finding.variable and known("cython", "own-globals").search(finding.variable[0])
    return "Cython" if is_cythons else ""
