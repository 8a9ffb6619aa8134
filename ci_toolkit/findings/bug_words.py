"""What a bug is called, and what usually fixes its sort."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ci_toolkit.findings.memory import BLOCK, CONTAINER, GLOBAL, MODULE_STATE, OBJECT, Face
from ci_toolkit.findings.model import Finding, Remedy
from ci_toolkit.sanitizer.matching import rule_type
from ci_toolkit.sanitizer.readable import readable_name
from ci_toolkit.wording import listed

_LARGEST_ATOMIC = 8
_SETS_UP = re.compile(r"(?:^|_|::)(?:init|initiali[sz]e|set_?up|ensure|lazy)(?:_|$)", re.IGNORECASE)
_IS_UNSET = (
    r"\bif\b[ (]*(?:(?:!|not )[\w.>-]*\b{0}\b|[\w.>-]*\b{0} (?:==|is) (?:NULL|nullptr|None|0))"
)
_ADVICE: dict[Remedy, str] = {
    "critical-section": "Hold a critical section on the object in every method that touches it.",
    "atomic": "Make the variable atomic, or guard it with a PyMutex.",
    "one-time-initialization": "Set it up once: at import, or behind a once flag.",
    "strong-reference": (
        "Take strong references to a container's items in place of borrowed ones, or hold a "
        "critical section on it."
    ),
}
_SHARED_STATE = (
    "Guard it with a PyMutex in every function that touches it, or give each thread its own."
)
_LOCK_ORDER = "Take the locks in one order everywhere."


def _quoted(names: Iterable[str], limit: int) -> str:
    return listed([f"`{name}`" for name in names], limit=limit)


def _by_frequency(names: Iterable[str]) -> list[str]:
    counts = Counter(names)
    return sorted(counts, key=lambda name: (-counts[name], name))


def title(findings: Sequence[Finding], faces: Sequence[Face]) -> str:
    if not faces:
        functions = dict.fromkeys(findings[0].functions)
        return findings[0].kind + (f" in {_quoted(functions, 3)}" if functions else "")
    entries = [entry for face in faces for entry in set(face.entries) if entry.name]
    # Python's names say most, and a method is known well enough by its class.
    calls = _by_frequency(".".join(e.name.split(".")[-2:]) for e in entries if e.is_call)
    names = calls + _by_frequency(readable_name(e.name) for e in entries if not e.is_call)
    subject = _quoted(names, 3 if len(names) == 3 else 2)
    if faces[0].memory == CONTAINER:
        verb = "use" if names[1:] else "uses"
        return f"{subject} {verb} {_container(findings)} while another thread changes it"
    if len({face.memory for face in faces}) > 2 and all(map(_is_first_use, findings)):
        return f"{subject} race to set up {_memory(findings, faces)}"
    if names[1:]:
        return f"{subject} race on {_memory(findings, faces)}"
    other = "itself" if all(one.name for face in faces for one in face.entries) else "other code"
    return f"{subject} races with {other} on {_memory(findings, faces)}"


def _container(findings: Sequence[Finding]) -> str:
    files = {place.file for one in findings for stack in one.stacks for place in stack.frames[:4]}
    kinds = ("bytearray", "dict", "list", "set")
    seen = [kind for kind in kinds if any(file.endswith(f"/{kind}object.c") for file in files)]
    return f"a {' or '.join(seen) or 'container'}"


def _variable(symbol: str) -> str:
    """A static variable of C++ is known well enough without its function's signature."""
    return readable_name(symbol.rpartition(")::")[2])


def _memory(findings: Sequence[Finding], faces: Sequence[Face]) -> str:
    memory = faces[0].memory
    if memory.startswith(GLOBAL):
        names = _by_frequency(_variable(face.memory.removeprefix(GLOBAL)) for face in faces)
        return f"the global{'s' * bool(names[1:])} {_quoted(names, 2)}"
    if memory.startswith(BLOCK):
        return f"memory from `{readable_name(memory.removeprefix(BLOCK))}`"
    if memory == MODULE_STATE:
        return "state that all threads share"
    types = _by_frequency(name for face in faces for name in face.types[:1])
    return f"one `{types[0].rpartition('.')[2]}`" if types else "one object"


def remedy(findings: Sequence[Finding], faces: Sequence[Face]) -> Remedy | None:
    if not faces:
        return None
    if faces[0].memory == CONTAINER:
        return "strong-reference"
    if faces[0].memory != OBJECT and any(map(_is_first_use, findings)):
        return "one-time-initialization"
    is_one_word = all(f.memory == faces[0].memory and 0 < f.size <= _LARGEST_ATOMIC for f in faces)
    return "atomic" if is_one_word else "critical-section"


def _is_first_use(finding: Finding) -> bool:
    """Something is set if it was unset, or is written by a function named for setting up."""
    names = re.findall(r"\w+$", finding.variable[0]) if finding.variable else []
    leading_up = []
    for stack in finding.stacks:
        if stack.role != "access" or stack.telling is None:
            continue
        place = stack.frames[stack.telling]
        lines = next((one.lines for one in stack.source if one.frame == stack.telling), {})
        leading_up += [text for number, text in lines.items() if number <= place.line]
        if "write" in stack.title.lower():
            if _SETS_UP.search(place.function):
                return True
            names += re.findall(r"(\w+) = ", lines.get(place.line, ""))
    return any(re.search(_IS_UNSET.format(name), " ".join(leading_up)) for name in names)


def advice(chosen: Remedy | None, finding: Finding, faces: Sequence[Face]) -> str:
    if chosen == "critical-section" and faces[0].memory != OBJECT:
        return _SHARED_STATE
    if chosen:
        return _ADVICE[chosen]
    return _LOCK_ORDER if rule_type(finding.kind) == "deadlock" else ""
