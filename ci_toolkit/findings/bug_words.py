"""What a bug is called, and what its findings say of it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ci_toolkit.findings import memory
from ci_toolkit.findings.memory import CONTAINER, GLOBAL, NEIGHBOUR, OBJECT, REGISTRY, Face
from ci_toolkit.findings.model import SCHEDULER, STATIC_TYPE_REASON, Finding
from ci_toolkit.sanitizer.known_code import known
from ci_toolkit.sanitizer.model import THREAD_SANITIZER
from ci_toolkit.sanitizer.readable import readable_name
from ci_toolkit.wording import listed

_SETS_UP = re.compile(r"(?:^|_|::)(?:init|initiali[sz]e|set_?up|ensure|lazy)(?:_|$)", re.IGNORECASE)
_IS_UNSET = (
    r"\bif\b[ (]*(?:(?:!|not )[\w.>-]*\b{0}\b|[\w.>-]*\b{0} (?:==|is) (?:NULL|nullptr|None|0))"
)
# With one subject, and with several.
_MISBEHAVES = {
    "wrong result": ("gives a wrong result", "give a wrong result"),
    "unexpected exception": ("raises an unexpected exception", "raise an unexpected exception"),
    "deadlock": ("deadlocks", "deadlock"),
    "crash": ("crashes", "crash"),
}


def quoted(names: Iterable[str], limit: int) -> str:
    return listed([f"`{name}`" for name in names], limit=limit)


def _by_frequency(names: Iterable[str]) -> list[str]:
    counts = Counter(names)
    return sorted(counts, key=lambda name: (-counts[name], name))


def short(call: str) -> str:
    """A method is known well enough by its class."""
    return ".".join(call.split(".")[-2:])


def _interleaving_title(findings: Sequence[Finding]) -> str:
    main = findings[0]
    calls = _by_frequency(short(call) for one in findings for call in set(one.calls))
    place = f"on `{main.memory}`" if main.memory else f"in {quoted(main.functions, 1)}"
    subject = quoted(calls, 3 if len(calls) == 3 else 2)
    return f"{subject} {_MISBEHAVES[main.kind][len(calls) > 1]} when two threads meet {place}"


def title(findings: Sequence[Finding], faces: Sequence[Face]) -> str:
    if findings[0].tool == SCHEDULER:
        return _interleaving_title(findings)
    if not faces:
        first = findings[0]
        functions = dict.fromkeys(first.functions)
        if first.tool != THREAD_SANITIZER and (
            place := first.accesses[0].own_frame if first.accesses else None
        ):
            functions = {place.label: None}  # who freed the block is seldom at fault
        return findings[0].kind + (f" in {quoted(functions, 3)}" if functions else "")
    entries = [entry for face in faces for entry in set(face.entries) if entry.name]
    # Python's names say most.
    calls = _by_frequency(short(e.name) for e in entries if e.is_call)
    names = calls + _by_frequency(readable_name(e.name) for e in entries if not e.is_call)
    subject = quoted(names, 3 if len(names) == 3 else 2) or "Two threads"
    if faces[0].memory.sort == CONTAINER:
        verb = "use" if names[1:] else "uses"
        return f"{subject} {verb} {_container(findings)} while another thread changes it"
    if faces[0].memory.sort == NEIGHBOUR:
        return f"Two separate objects met in one block, in {subject}"
    if is_static_type(findings[0]):
        name = faces[0].memory.name
        return f"Two threads race to ready {f'the type `{name}`' if name else 'a static type'}"
    if all(one.schedule and one.kind != "data race" for one in findings):
        verb = _MISBEHAVES["crash"][len(names) > 1]
        return f"{subject} {verb} when two threads meet on {memory_words(faces)}"
    if len(names) != 1:
        return f"{subject} race on {memory_words(faces)}"
    other = "itself" if all(one.name for face in faces for one in face.entries) else "other code"
    return f"{subject} races with {other} on {memory_words(faces)}"


def _container(findings: Sequence[Finding]) -> str:
    files = {place.file for one in findings for stack in one.stacks for place in stack.frames[:4]}
    kinds = {found[1] for found in map(known("cpython", "container-files").search, files) if found}
    return f"a {' or '.join(sorted(kinds)) or 'container'}"


def memory_words(faces: Sequence[Face]) -> str:
    sort, name, *_ = faces[0].memory
    if sort == GLOBAL:
        # A static variable of C++ is known well enough without its function's signature.
        symbols = (one.memory.name for one in faces if one.memory.sort == GLOBAL)
        names = _by_frequency(readable_name(symbol.rpartition(")::")[2]) for symbol in symbols)
        return f"the global{'s' * bool(names[1:])} {quoted(names, 2)}"
    return {
        memory.BLOCK: f"memory from `{readable_name(name)}`",
        memory.MODULE_STATE: "state that all threads share",
        CONTAINER: "a container",
        NEIGHBOUR: "a block of two separate objects",
        REGISTRY: f"the registry of {name}",
        OBJECT: f"one `{name.rpartition('.')[2]}`" if name else "the same memory",
    }.get(sort, "a static type")


def is_static_type(finding: Finding) -> bool:
    return finding.reason == STATIC_TYPE_REASON


def set_up_by(finding: Finding) -> set[tuple[str, str]]:
    """The module and function of each write that is a first use's.

    That is one below a test of whether something is unset, or with a name such as `setup`.
    """
    variable = re.findall(r"\w+$", finding.variable[0]) if finding.variable else []
    names, writers, leading_up = [*variable], set(), []
    is_first_use = any(map(_SETS_UP.search, variable))
    for stack in finding.stacks:
        if stack.role != "access" or stack.telling is None:
            continue
        place, *callers = stack.frames[stack.own_index :]
        lines = next((one.lines for one in stack.source if one.frame == stack.own_index), {})
        leading_up += [text for number, text in lines.items() if number <= place.line]
        if "write" not in stack.title.lower():
            continue
        near = " ".join(text for number, text in lines.items() if number >= place.line)
        names += re.findall(r"(\w+) = ", near)
        if _SETS_UP.search(place.function):
            is_first_use = True
            # A helper that is handed the variable sets up other things for other callers.
            if variable and near and callers and variable[0] not in near:
                place = callers[0]
        writers.add((place.module, place.function))
    is_tested = any(re.search(_IS_UNSET.format(name), " ".join(leading_up)) for name in names)
    return writers if is_first_use or is_tested else set()
