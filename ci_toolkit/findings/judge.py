"""The one judge: is a report real, and whose is it? The first of `RULES` that applies decides."""

import fnmatch
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from ci_toolkit.conventions import INTERPRETER
from ci_toolkit.findings import memory, stacks
from ci_toolkit.findings.late_rules import LateRules
from ci_toolkit.findings.memory import Circumstances, Memory, Types
from ci_toolkit.findings.model import STATIC_TYPE_REASON, OwnerRole
from ci_toolkit.findings.owners import Ownership
from ci_toolkit.findings.stacks import passes_through
from ci_toolkit.runfolder import RunRecord
from ci_toolkit.sanitizer.description import rule_type
from ci_toolkit.sanitizer.known_code import known
from ci_toolkit.sanitizer.model import MISMATCH_KINDS, THREAD_SANITIZER, Frame, Report, Stack
from ci_toolkit.sanitizer.names import INTERPRETER_UNIT, is_any_library, unit_name

# Only a finding fails a run. What is unverified is listed, and the rest is counted.
Standing = Literal["finding", "unverified", "set aside", "suppressed"]


class Ruling(NamedTuple):
    standing: Standing
    owner: str
    role: OwnerRole
    reason: str  # of one that is suppressed, the rule


@dataclass
class _Case:
    report: Report
    seen: Circumstances
    owners: Ownership
    types: Types

    def __post_init__(self) -> None:
        self.accesses = self.report.accesses
        self.telling = [frame for frame in map(stacks.telling_frame, self.accesses) if frame]
        self.is_about_order = self.report.tool == THREAD_SANITIZER and not self.report.is_crash
        self.is_race = self.report.is_race

    @cached_property
    def memory(self) -> Memory:
        return memory.memory_of(self.report, self.seen, self.types)


def _called_by_libc(stack: Stack) -> list[Frame]:
    """The C library's function that called the interceptor, which is mostly malloc or free."""
    caller = [frame for frame in stack.frames if frame.origin != "runtime"][:1]
    is_libcs = caller and known("libc", "modules").match(caller[0].unit)
    return caller if is_libcs and stack.frames[0].origin == "runtime" else []


def _under_libcs_lock(case: _Case) -> str | None:
    """What it frees for itself it has allocated for itself, if only through its own strdup.

    It also hands out what it has filled in under its lock, such as a time zone's name, to be read.
    """
    if not case.is_race or len(case.accesses) != 2 or "descriptor" in case.report.memory:
        return None
    later, earlier = case.accesses
    is_later_locked, is_earlier_locked = (
        caller and not passes_through(caller, known("libc", "unguarded"))
        for caller in map(_called_by_libc, case.accesses)
    )
    is_allocation = _called_by_libc(earlier) and "alloc" in earlier.frames[0].name
    if is_later_locked:
        return "libc" if is_earlier_locked or is_allocation else None
    is_handed_out = later.title.startswith("Read") and is_earlier_locked and is_allocation
    return "libc" if is_handed_out else None


def _up_to_libstdcxx(case: _Case) -> str | None:
    if case.report.kind != "data race":
        return None
    tops = (frame for stack in case.accesses for frame in stack.frames[:1])
    frames = (frame for stack in case.accesses for frame in stack.frames)
    # A destructor's access to a global is no matter of who held the object.
    is_release = not case.report.variable and passes_through(frames, known("libstdc++", "releases"))
    return "libstdc++" if is_release or passes_through(tops, known("libstdc++", "caches")) else None


def _in_blind_library(case: _Case) -> str | None:
    modules = []
    for stack in case.accesses if case.is_about_order else ():
        if frames := stacks.own_frames(stack):
            modules.append(frames[0].module)
        elif stack.frames:  # an empty stack was lost or cut off, and says nothing
            modules += [frame.module for frame in case.report.frames]
            modules += (case.report.variable or ())[1:]
    return min(filter(None, map(case.owners.blind_library, modules)), default=None)


def _handed_over(case: _Case) -> str | None:
    """By a library that passed a Python object between the two threads, under its own locks."""
    owners = case.owners
    if not case.is_about_order or owners.role(owners.nearest(case.telling)) == "project":
        return None
    for doing, accesses in (("releasing", case.accesses), ("creating", case.accesses[1:])):
        for callee, caller in (pair for one in accesses for pair in pairwise(one.frames)):
            library = owners.prebuilt_library(caller.module)
            if library and known("cpython", doing).match(callee.name):
                return library
    if len(case.accesses) != 2:
        return None
    later, earlier = case.accesses
    # Taking a reference is an atomic write, and the first thing that a reader does.
    if later.title.startswith(("Read", "Atomic")) and " write " in earlier.title:
        for glob, library in sorted(owners.shared_caches.items()):
            if any(fnmatch.fnmatchcase(frame.name, glob) for frame in earlier.frames):
                return library
    return None


def _on_system_librarys_own(case: _Case) -> str | None:
    """Such a library shows only where it calls an interceptor, and has no lines."""
    starts = []
    for stack in case.accesses if case.is_race and case.owners.knows_environment else ():
        start = next(iter(stacks.own_frames(stack)), None)
        if not start or start == stack.frames[0] or start.line or not is_any_library(start.module):
            return None
        starts.append(start)
    library = case.owners.nearest(starts)
    if not starts or any(case.owners.role(case.owners.of(one)) != "other" for one in starts):
        return None
    return None if _passed_in(case) or case.memory.is_guessed else library


def _on_page_flags(case: _Case) -> str | None:
    tops = (stack.frames[:1] for stack in case.accesses)
    is_on_flags = all(passes_through(top, known("cpython", "page-flags")) for top in tops)
    return INTERPRETER if case.is_race and case.accesses and is_on_flags else None


def _while_stopped(case: _Case) -> str | None:
    """There a thread's locks are hidden from the sanitizer, so its own stack seems unguarded."""
    frames = (frame for stack in case.accesses for frame in stack.frames)
    is_ours = any(one.name == "tell" and one.file.endswith("/stop_points.c") for one in frames)
    return "ci-toolkit" if case.is_race and is_ours else None


def _zero_offset(case: _Case) -> str | None:
    return "C" if case.report.kind.startswith("applying zero offset to null") else None


def _interpreters_leak(case: _Case) -> str | None:
    """Only of a run's own, whose suite has asked for leaks."""
    if rule_type(case.report.kind, case.report.tool) != "leak" or not case.owners.knows_environment:
        return None
    is_at_import = passes_through(case.report.frames, known("cpython", "importing"))
    owner = case.owners.nearest(_written(case.accesses))
    return INTERPRETER if is_at_import or owner in ("", INTERPRETER) else None


def _interning(case: _Case) -> str | None:
    return INTERPRETER if passes_through(case.telling, known("cpython", "interning")) else None


def _registry(case: _Case) -> str | None:
    return case.memory.name if case.is_race and case.memory.sort == memory.REGISTRY else None


def _static_type(case: _Case) -> str | None:
    """CPython readies all of its own as it starts."""
    if not (case.is_race and any(map(stacks.readies_static_type, case.accesses))):
        return None
    if case.memory.sort == memory.GLOBAL and case.report.variable:
        return case.owners.of_module(case.report.variable[1])
    return case.owners.nearest(_written(case.accesses)) or case.owners.project or None


def _allocator(case: _Case) -> str | None:
    return case.owners.nearest(case.telling[-1:]) if case.report.kind in MISMATCH_KINDS else None


def _crashing_call(case: _Case) -> str | None:
    return case.owners.nearest(_written(case.accesses)) or None if case.report.is_crash else None


def _misused_memory(case: _Case) -> str | None:
    """Be it that the interpreter made the access, with an object that the code had released."""
    return (
        case.owners.nearest(_written(case.accesses)) or None if case.report.ends_process else None
    )


def _promised_safe(case: _Case) -> str | None:
    is_safe = [stacks.is_promised_safe(stack) for stack in case.accesses]
    others = [stack for stack, safe in zip(case.accesses, is_safe, strict=True) if not safe]
    is_cpythons = any(is_safe) and _by_callers(case, others) in (INTERPRETER, "")
    return INTERPRETER if is_cpythons else None


def _passed_in(case: _Case) -> str | None:
    """The binding, where a library races on a handle or a buffer that it got from that."""
    owners, allocation = case.owners, case.report.allocation
    calls = [_library_call(stack, owners) for stack in case.accesses]
    if not (case.is_race and calls and all(calls)):
        return None
    binding = owners.nearest([call[1] for call in calls if call])
    if case.report.variable:
        return binding if owners.of_module(case.report.variable[1]) == binding else None
    sort, name, is_guessed, *_ = case.memory
    if case.report.holder or (sort == memory.OBJECT and name and not is_guessed):
        return binding
    if allocation is None:
        return None
    if passes_through(allocation.frames, known("cpython", "importing")):
        return binding
    # What the racing functions allocate themselves may as well be the library's own state.
    maker = _library_call(allocation, owners)
    is_kept = not maker or all(call and call[0].name != maker[0].name for call in calls)
    is_apart = case.seen.pair and case.seen.pair.sharing == "nothing"
    return binding if is_kept and not is_apart else None


def _library_call(stack: Stack, owners: Ownership) -> tuple[Frame, Frame] | None:
    """The function of a plain library in which the stack ends, and the extension's that called."""
    for callee, caller in pairwise(stacks.own_frames(stack)):
        if callee.unit == INTERPRETER_UNIT or owners.is_extension(callee.module):
            return None
        if owners.is_extension(caller.module):
            return callee, caller
    return None


def _written(accesses: Iterable[Stack]) -> list[Frame]:
    return [frames[0] for frames in map(stacks.written_frames, accesses) if frames]


def _by_callers(case: _Case, accesses: Sequence[Stack] | None = None) -> str:
    """A race in the interpreter's helpers is their caller's, unless it is on their globals."""
    accesses = case.accesses if accesses is None else accesses
    frames = list(map(stacks.telling_frame, accesses))
    if not (case.report.variable and unit_name(case.report.variable[1]) == INTERPRETER_UNIT):
        frames += map(stacks.helped_frame, accesses)
    return case.owners.nearest([frame for frame in frames if frame and frame.origin != "runtime"])


# Each function gives the owner if its rule applies.
RULES: tuple[tuple[Callable[[_Case], str | None], Standing, str], ...] = (
    (_under_libcs_lock, "set aside", "the C library orders it with a lock of its own"),
    (_on_page_flags, "set aside", "CPython's allocator reads its own flags without a lock"),
    (_while_stopped, "set aside", "exploring itself made an access, while it had stopped a call"),
    (_zero_offset, "set aside", "adding zero to a null pointer does nothing, as C now promises"),
    (_interpreters_leak, "set aside", "the interpreter or an import left it, once in a process"),
    (_up_to_libstdcxx, "unverified", "the C++ library's own atomics decide it"),
    (_in_blind_library, "unverified", "an access starts in code that is not instrumented"),
    (_handed_over, "unverified", "code that is not instrumented handed the object over"),
    (_on_system_librarys_own, "unverified", "it is on a system library's own state"),
    (_interning, "finding", "interning rewrites a string that others may hold"),
    (_registry, "finding", "the memory is the binding tool's own registry"),
    (_static_type, "finding", STATIC_TYPE_REASON),
    (_allocator, "finding", "it allocated the block"),
    (_crashing_call, "finding", "its call crashed"),
    (_misused_memory, "finding", "its code makes the access or the release, or asks for it"),
    (_promised_safe, "finding", "CPython promises that any thread may make these calls"),
    (_passed_in, "finding", "it let two threads into a library with one handle"),
    (_by_callers, "finding", "its code makes an access, or asks for it"),
)


class Judge:
    def __init__(
        self,
        records: Sequence[RunRecord] = (),
        uninstrumented: Sequence[str] = (),
        checkout: Path | None = None,
        types: Types | None = None,
    ) -> None:
        self.owners = Ownership(records, uninstrumented, checkout)
        self.types = types or Types()
        rules = dict.fromkeys(rule for record in records for rule in record.suppressions)
        self._late_rules = LateRules(list(rules), self.owners.modules)

    def rule_on(self, report: Report, seen: Circumstances) -> Ruling:
        self.owners.note_modules(report)
        if hiding := self._late_rules.hiding(report, unsuppressed=seen.unsuppressed):
            return Ruling("suppressed", "", "other", hiding.rule)
        case = _Case(report, seen, self.owners, self.types)
        for applies, standing, reason in RULES:
            if (owner := applies(case)) is not None:
                return Ruling(standing, owner, self.owners.role(owner), reason)
        raise AssertionError("The last rule applies to every report.")
