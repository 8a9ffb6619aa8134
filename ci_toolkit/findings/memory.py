"""Which memory a race is on. Bugs, baselines and the judge all go by this."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from ci_toolkit.events import NativeCalls, PythonStack, RacedPair
from ci_toolkit.findings import stacks
from ci_toolkit.findings.identity import label
from ci_toolkit.sanitizer.known_code import KNOWN_CODE, known
from ci_toolkit.sanitizer.model import THREAD_SANITIZER, Report, Stack
from ci_toolkit.sanitizer.names import INTERPRETER_UNIT, unit_name

# The sorts of memory, as baselines store them. The first four have a name, if that is known.
GLOBAL, OBJECT, BLOCK, REGISTRY = "global", "object", "block from", "registry of"
MODULE_STATE, CONTAINER, STATIC_TYPE, NEIGHBOUR = "module state", "container", "type", "neighbour"

_PLACE = re.compile(r"(?: of size (\d+))? at \w+ \(.*\+(0x\w+)\)$")
_CONSTRUCTOR = re.compile(r"\.__(?:init|new)__$")
_NO_PYTHON = PythonStack()


class Circumstances(NamedTuple):
    """What a run knows of a report beyond its text."""

    python: Mapping[int, PythonStack] = {}
    pair: RacedPair | None = None
    unsuppressed: bool = False  # its process had lost its options, and so applied no rule

    def calls(self, stack: Stack) -> list[PythonStack]:
        """The native calls that led to it, the innermost first."""
        return [one for token in stack.tokens if (one := self.python.get(token)) and one.call]

    def python_of(self, stack: Stack) -> PythonStack:
        """With the outermost call, since native code may have made the others for its own ends."""
        listed = (self.python[token] for token in stack.tokens if token in self.python)
        return (self.calls(stack) or [next(listed, _NO_PYTHON)])[-1]


class Types:
    """The project's native types. An iterator or a hidden view counts as what it was made from."""

    def __init__(self, calls: Sequence[NativeCalls] = (), pairs: Sequence[RacedPair] = ()) -> None:
        made = {name for one in calls for name in (*one.reached, *one.concurrent)}
        every = made.union(*(one.not_concurrent for one in calls))
        wholes = {name.rpartition(".")[0]: "" for name in sorted(every)}
        self._constructed = made & wholes.keys()
        every_shared = {pair.shared for pair in pairs}
        # A tree may call its node's special methods, so only exploring's word counts for those.
        met = {name for name in made if not (every_shared and name.endswith("__"))}
        self._met = {part for name in met for part in name.split(".")[-2:]}
        self._met |= {_short(name) for pair in pairs for name in (*pair.shared, *pair.operands)}
        for shared in sorted(every_shared, key=lambda one: (len(one), one)):
            wholes |= dict.fromkeys(shared, shared[-1]) if shared else {}
        self._names = {name: whole or name for name, whole in wholes.items()}
        # An object knows its type by the module that defines it, which need not be the public one.
        short = Counter(map(_short, wholes))
        self._names |= {_short(n): self._names[n] for n in wholes if short[_short(n)] == 1}

    def find(self, name: str) -> str:
        return self._names.get(name) or self._names.get(_short(name), "")

    def is_whole(self, name: str) -> bool:
        """Whether callers make such objects themselves, and do not only get them as a view."""
        return self.find(name) in self._constructed

    def holding(self, holder: str) -> str:
        """Nothing for a type that no call was made on, such as the nodes inside a tree."""
        name = self.find(holder) or (holder if "." in holder else "")
        return name if _short(holder) in self._met else ""


def _short(name: str) -> str:
    return name.rpartition(".")[2]


class Memory(NamedTuple):
    sort: str
    name: str = ""
    is_guessed: bool = False  # only the methods that made the accesses suggest its type
    spot: str = ""  # which global of that name, or which blocks of that function, in this build
    size: int = 0  # of a global

    @property
    def key(self) -> str:
        return f"{self.sort} {self.name}".strip()

    @property
    def is_projects_object(self) -> bool:
        return self.sort == OBJECT and bool(self.name)


class Entry(NamedTuple):
    """Where an access came into native code. Empty if it stayed in the interpreter."""

    name: str = ""  # in Python if `is_call`, and else the function's own
    is_call: bool = False


class Face(NamedTuple):
    """One way in which a bug shows."""

    memory: Memory
    entries: tuple[Entry, ...]
    functions: frozenset[str] = frozenset()  # the innermost of each access that people wrote

    @property
    def names(self) -> frozenset[str]:
        return frozenset(entry.name for entry in self.entries if entry.name)


def face_of(report: Report, seen: Circumstances, types: Types) -> Face | None:
    """For a race. Exploring reports a crash only if it takes two threads, so that is one too."""
    is_crash = seen.pair and report.is_crash and report.tool == THREAD_SANITIZER
    if not ((report.is_race and report.accesses[1:]) or is_crash):
        return None
    memory = memory_of(report, seen, types)
    accesses = report.accesses
    if memory.sort == CONTAINER and seen.pair:  # the destructor of a freed item is not at fault
        accesses = [stack for stack in accesses if _entry(stack, seen).is_call] or accesses
    entries = tuple(_entry(stack, seen) for stack in accesses)
    written = [frames[0] for frames in map(stacks.written_frames, accesses) if frames]
    face = Face(memory, entries, frozenset(f"{one.unit} {label(one)}" for one in written))
    return face if face.names or memory.name or memory.sort == STATIC_TYPE else None


def memory_of(report: Report, seen: Circumstances, types: Types) -> Memory:
    pair, accesses = seen.pair, report.accesses
    if tool := _registry(report):
        return Memory(REGISTRY, tool)
    name, module = report.variable or ("", "")
    if name not in ("??", "<null>", "") and unit_name(module) != INTERPRETER_UNIT:
        size, offset = found.groups("") if (found := _PLACE.search(report.memory)) else ("", "")
        return Memory(GLOBAL, name, spot=f"{unit_name(module)}+{offset}", size=int(size or 0))
    if any(map(stacks.readies_static_type, accesses)):
        return Memory(STATIC_TYPE)
    if pair and pair.meets_in_own_block:
        return Memory(NEIGHBOUR)
    if (pair and pair.changes_container) or any(_is_pythons_change(one, seen) for one in accesses):
        return Memory(CONTAINER)
    if holder := types.holding(report.holder):
        return Memory(OBJECT, holder)
    # If a race shows with no object in common, it is on none of the calls' own.
    is_apart = pair is not None and pair.sharing == "nothing"
    if not is_apart and (whole := _object_behind(report, seen, types)):
        return whole
    if report.allocation and (frames := stacks.written_frames(report.allocation)):
        path = " ".join(f"{label(frame)}:{frame.line}" for frame in frames)
        return Memory(BLOCK, label(stacks.telling_frame(report.allocation)), spot=path)
    return Memory(MODULE_STATE if is_apart else OBJECT)


def _object_behind(report: Report, seen: Circumstances, types: Types) -> Memory | None:
    """Whose buffer, node or C++ part the memory is, if it lies in no object of the project's."""
    shared = [types.find(name) or name for name in seen.pair.shared] if seen.pair else []
    methods = []
    for calls in map(seen.calls, report.accesses):
        if seen.pair and seen.pair.sharing == "argument":  # each thread called its own object
            calls = calls[:-1]
        kinds = (types.find(one.type) or one.type for one in calls if one.type)
        methods += [one for one in kinds if not shared or one in shared or types.is_whole(one)][:1]
    for maker in seen.calls(report.allocation)[:1] if report.allocation else ():
        call = maker.call or ""
        constructed = _CONSTRUCTOR.sub("", call)
        if constructed != call or types.find(call):
            return Memory(OBJECT, types.find(constructed) or constructed)
        if (kind := types.find(maker.type) or maker.type) in (*shared, *methods):
            return Memory(OBJECT, kind, is_guessed=not shared)
    if likeliest := Counter([*sorted(methods), *shared[-1:]]).most_common(1):
        return Memory(OBJECT, likeliest[0][0], is_guessed=not shared)
    return Memory(OBJECT, report.holder) if "." in report.holder else None


def _registry(report: Report) -> str:
    """The binding tool that made both accesses, and one of them on its own account."""
    tools = []
    for stack in report.accesses:
        frames, written = stacks.above_python(stack), stacks.written_frames(stack)
        inner = frames[: frames.index(written[0])] if written else frames
        if not inner:
            return ""
        for tool in KNOWN_CODE["registries"]:
            tools += [tool] * stacks.passes_through(inner, known("registries", tool))
    return min(tools, default="")


def _entry(stack: Stack, seen: Circumstances) -> Entry:
    if call := seen.python_of(stack).call:
        return Entry(call, True)
    frames = stacks.written_frames(stack)
    return Entry(label(frames[-1])) if frames else Entry()


def _is_pythons_change(stack: Stack, seen: Circumstances) -> bool:
    """Whether Python code made the access, in a list or the like."""
    frames = list(takewhile(lambda frame: frame.origin != "code", stacks.above_python(stack)))
    is_in_container = any(known("cpython", "container-files").search(one.file) for one in frames)
    # A new list is nobody else's yet. It has merely got the memory of something that was freed.
    is_new = stacks.passes_through(frames, known("cpython", "creating"))
    return is_in_container and not is_new and not _entry(stack, seen).name
