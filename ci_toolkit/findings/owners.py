"""Whose code a frame is, and whether the sanitizer could see into it."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import get_args

from ci_toolkit.conventions import BUILD_FOLDER, INTERPRETER, SOURCE_ROOT
from ci_toolkit.findings.identity import helped_frame, is_interning, own_frames, telling_frame
from ci_toolkit.findings.model import OwnerRole
from ci_toolkit.findings.source_lines import source_key
from ci_toolkit.runfolder import RunRecord
from ci_toolkit.sanitizer.frames import is_interpreter_source
from ci_toolkit.sanitizer.model import THREAD_SANITIZER, Frame, Report, Stack
from ci_toolkit.sanitizer.names import (
    INTERPRETER_UNIT,
    KNOWN_CODE,
    base_name,
    module_key,
    unit_name,
)
from ci_toolkit.wording import listed

ROLE_ORDER: tuple[OwnerRole, ...] = get_args(OwnerRole)
_MODULES_NAMED = 20
_STANDARD = KNOWN_CODE["standard-library"]

# What an inlined Py_DECREF calls. In uninstrumented code, the count itself changes unseen.
_RELEASE = re.compile(r"_Py_DecRefShared|_Py_MergeZeroLocalRefcount|_Py_Dealloc")
# How the C API names what makes an object. Uninstrumented code may then publish it unseen.
_CREATION = re.compile(
    r"_?Py[A-Z]\w*_(From\w+|New(Var)?|Init(Var)?|Decode\w*|Pack|Generic(Alloc|New))|Py_BuildValue"
)
_IN_RECIPE = re.compile(rf"{SOURCE_ROOT}/([^/]+)/(.+)")
_GITHUB_CHECKOUT = re.compile(r"/(?:home/runner/work|Users/runner/work|__w)/([^/]+)/\1/(.+)")


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class Ownership:
    """From the runs' environments. For foreign logs, from names alone."""

    def __init__(
        self, records: Sequence[RunRecord], uninstrumented: Sequence[str], checkout: Path | None
    ) -> None:
        environments = [record.environment for record in records if record.environment]
        modules = [module for environment in environments for module in environment.modules]
        libraries = [library for environment in environments for library in environment.libraries]
        self._owners = {module.file: module.owner for module in modules}
        # Where two libraries ship a file of one name, a real race must not be excused.
        self._blind = {module.file: module.owner for module in modules if not module.instrumented}
        for module in modules:
            if module.instrumented:
                self._blind.pop(module.file, None)
                self._owners[module.file] = module.owner
        self._targets = {_canonical(record.name) for record in records}
        self._targets |= {_canonical(lib.name) for lib in libraries if lib.role == "target"}
        self._installed = {_canonical(owner) for owner in self._owners.values()}
        self._installed |= {_canonical(library.name) for library in libraries}
        self._caches = {glob: lib.name for lib in libraries for glob in lib.shared_caches}
        self._repository_path = records[0].repository_path if records else ""
        self._checkout = f"{checkout.as_posix().rstrip('/')}/" if checkout else None
        self._sources = {file for library in libraries for file in library.sources}
        self._source_names = Counter(map(base_name, self._sources))
        self._patterns = tuple(uninstrumented)
        self._verdicts: dict[str, str | None] = {}
        self._modules_seen: set[str] = set()

    def owner_of_report(self, report: Report) -> tuple[str, OwnerRole]:
        """A race in the interpreter's helpers is their caller's, unless it is on their globals."""
        telling = [frame for frame in map(telling_frame, report.accesses) if frame]
        is_interpreters = report.variable and unit_name(report.variable[1]) == INTERPRETER_UNIT
        helped = [] if is_interpreters else filter(None, map(helped_frame, report.accesses))
        return self.owner([*telling, *helped])

    def owner(self, frames: Sequence[Frame]) -> tuple[str, OwnerRole]:
        """Of the frames' owners, the one that the user is most likely able to fix."""
        if any(map(is_interning, frames)):  # whoever else holds that string is not at fault
            return INTERPRETER, "interpreter"
        owners = [(name, self.role(name)) for name in map(self._owner_of, frames)]
        return min(
            owners, key=lambda one: (ROLE_ORDER.index(one[1]), one[0]), default=("", "other")
        )

    def role(self, owner: str) -> OwnerRole:
        name = _canonical(owner)
        if name == INTERPRETER:
            return "interpreter"
        if name in self._targets:
            return "project"
        return "dependency" if name in self._installed else "other"

    def _owner_of(self, frame: Frame) -> str:
        if frame.origin == "interpreter":
            return INTERPRETER
        if owner := self._owners.get(base_name(frame.module)):
            return owner
        if found := _IN_RECIPE.fullmatch(source_key(frame.file)):
            return found[1]
        return INTERPRETER if is_interpreter_source(frame.file) else frame.unit

    def repository_path(self, frame: Frame) -> str:
        """Where the frame's file is in the user's repository, or nothing if it is not there."""
        file = source_key(frame.file)
        if found := _IN_RECIPE.fullmatch(file):
            if _canonical(found[1]) not in self._targets or found[2].startswith(f"{BUILD_FOLDER}/"):
                return ""
            return source_key(f"{self._repository_path or '.'}/{found[2]}")
        if self._targets or frame.origin != "code":
            return ""
        if self._checkout and self._checkout != "/" and file.startswith(self._checkout):
            return file.removeprefix(self._checkout)
        if found := _GITHUB_CHECKOUT.fullmatch(file):
            return found[2]
        # A build folder inside the checkout makes the compiler see `../src/x.c`.
        relative = frame.line and not file.startswith("/") and ":" not in file
        return re.sub(r"^(?:\.\./)+", "", file) if relative else ""

    def file_key(self, file: str) -> str:
        """As little of a `Place.file` as tells it from the project's other files."""
        name, in_project = base_name(file), file.partition("/")[2]
        return in_project if self._source_names[name] > 1 and in_project in self._sources else name

    def has_source(self, key: str) -> bool:
        return key in self._sources or key in self._source_names

    def blind_library(self, report: Report) -> str | None:
        """The library whose missing instrumentation may explain the report, if one does."""
        if _is_up_to_standard_library(report):
            return str(_STANDARD["name"])
        if not (self._blind or self._patterns):
            return None
        if self._patterns:
            self._modules_seen.update(f.module for f in report.frames if f.origin != "runtime")
        if report.tool != THREAD_SANITIZER or report.is_crash:
            return None
        libraries = set()
        for stack in report.accesses:
            if frames := own_frames(stack):
                libraries.add(self._blind_owner(frames[0].module))
            elif stack.frames:  # an empty stack was lost or cut off, and says nothing
                libraries.update(self._blind_owner(frame.module) for frame in report.frames)
                if report.variable:
                    libraries.add(self._blind_owner(report.variable[1]))
        return min(filter(None, libraries), default=None) or self._handed_over_by(report)

    def system_library(self, report: Report) -> str | None:
        """The one in which all the accesses start, if they all do in libraries of the system."""
        starts = (frames[0] for frames in map(own_frames, report.accesses) if frames)
        owners = set(map(self._owner_of, starts))
        return min(owners) if set(map(self.role, owners)) == {"other"} else None

    @property
    def matched_patterns(self) -> list[str]:
        seen = self._modules_seen
        return [one for one in self._patterns if any(_names_module(one, name) for name in seen)]

    def unmatched_note(self) -> Iterator[str]:
        if unmatched := sorted(set(self._patterns).difference(self.matched_patterns)):
            seen = sorted({unit_name(module) for module in self._modules_seen} - {""})
            yield (
                f"--uninstrumented {listed(unmatched)} matches no module. The sanitizer's reports "
                f"name {listed(seen, limit=_MODULES_NAMED) or 'none'}."
            )

    def _handed_over_by(self, report: Report) -> str | None:
        """The library that passed a Python object between the two threads, under its own locks."""
        library = (
            self._blind_caller(_RELEASE, report.accesses)
            or self._blind_caller(_CREATION, report.accesses[1:])
            or self._cache_behind(report)
        )
        if not library:
            return None
        telling = [frame for frame in map(telling_frame, report.accesses) if frame]
        return None if self.owner(telling)[1] == "project" else library

    def _blind_caller(self, function: re.Pattern[str], accesses: Sequence[Stack]) -> str | None:
        for callee, caller in (pair for one in accesses for pair in pairwise(one.frames)):
            if function.fullmatch(callee.name) and base_name(caller.module) in self._blind:
                return self._blind[base_name(caller.module)]
        return None

    def _cache_behind(self, report: Report) -> str | None:
        if not self._caches or len(report.accesses) != 2:
            return None
        later, earlier = report.accesses
        # Taking a reference is an atomic write, and the first thing that a reader does.
        if later.title.startswith(("Read", "Atomic")) and " write " in earlier.title:
            for glob, library in sorted(self._caches.items()):
                if any(fnmatch.fnmatchcase(frame.name, glob) for frame in earlier.frames):
                    return library
        return None

    def _blind_owner(self, module: str) -> str | None:
        if module not in self._verdicts:
            named = [pattern for pattern in self._patterns if _names_module(pattern, module)]
            self._verdicts[module] = self._blind.get(base_name(module)) or min(named, default=None)
        return self._verdicts[module]


def _is_up_to_standard_library(report: Report) -> bool:
    if report.kind != "data race":
        return False
    stacks = [stack.frames for stack in report.accesses if stack.frames]
    if any(frames[0].name in _STANDARD["caches"] for frames in stacks):
        return True
    # A destructor's access to a global is no matter of who held the object.
    is_release = any(one.name in _STANDARD["releases"] for frames in stacks for one in frames)
    return is_release and not report.variable


def _names_module(pattern: str, module: str) -> bool:
    """By its file, its import name, its name with or without `lib`, its folder, or a glob."""
    pattern, module = pattern.strip().lower(), module.lower()
    unit = unit_name(module)
    names = {base_name(module), unit, module_key(module), *module.split("/")[:-1]} - {""}
    spellings = {base_name(pattern), unit_name(pattern), unit_name(pattern).rpartition(".")[2]}
    return any(fnmatch.fnmatchcase(name, spelling) for name in names for spelling in spellings)
