"""Whose code a frame is, and whether the sanitizer could see into it."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from packaging.utils import canonicalize_name

from ci_toolkit.conventions import BUILD_FOLDER, INTERPRETER, SOURCE_ROOT
from ci_toolkit.findings.model import OwnerRole
from ci_toolkit.findings.source_lines import source_key
from ci_toolkit.runfolder import RunRecord
from ci_toolkit.sanitizer.frames import is_interpreter_source
from ci_toolkit.sanitizer.known_code import KNOWN_CODE
from ci_toolkit.sanitizer.model import Frame, Report
from ci_toolkit.sanitizer.names import base_name, module_key, unit_name
from ci_toolkit.wording import listed

ROLE_ORDER: tuple[OwnerRole, ...] = get_args(OwnerRole)
_MODULES_NAMED = 20
_IN_RECIPE = re.compile(rf"{SOURCE_ROOT}/([^/]+)/(.+)")
_GITHUB_CHECKOUT = re.compile(r"/(?:home/runner/work|Users/runner/work|__w)/([^/]+)/\1/(.+)")


class Ownership:
    """From the runs' environments. For foreign logs, from names alone."""

    def __init__(
        self, records: Sequence[RunRecord], uninstrumented: Sequence[str], checkout: Path | None
    ) -> None:
        environments = [record.environment for record in records if record.environment]
        modules = [module for environment in environments for module in environment.modules]
        libraries = [library for environment in environments for library in environment.libraries]
        self.modules, self.knows_environment = modules, bool(environments)
        self.project = records[0].name if records else ""
        self._extensions = {module.file for module in modules if module.import_name}
        self._owners = {module.file: module.owner for module in modules}
        # Where two libraries ship a file of one name, a real race must not be excused.
        self._blind = {module.file: module.owner for module in modules if not module.instrumented}
        for module in modules:
            if module.instrumented:
                self._blind.pop(module.file, None)
                self._owners[module.file] = module.owner
        self._targets = {canonicalize_name(record.name) for record in records}
        self._targets |= {canonicalize_name(lib.name) for lib in libraries if lib.role == "target"}
        self._installed = {canonicalize_name(owner) for owner in self._owners.values()}
        self._installed |= {canonicalize_name(library.name) for library in libraries}
        self._installed |= set(KNOWN_CODE["registries"])  # compiled into the project's modules
        self.shared_caches = {glob: lib.name for lib in libraries for glob in lib.shared_caches}
        self._repository_path = records[0].repository_path if records else ""
        self._checkout = f"{checkout.as_posix().rstrip('/')}/" if checkout else None
        self._sources = {file for library in libraries for file in library.sources}
        self._source_names = Counter(map(base_name, self._sources))
        self._patterns = tuple(uninstrumented)
        self._verdicts: dict[str, str | None] = {}
        self._modules_seen: set[str] = set()

    def nearest(self, frames: Sequence[Frame]) -> str:
        """Of the frames' owners, the one that the user is most likely able to fix."""
        owners = sorted(map(self.of, frames))
        return min(owners, key=lambda owner: ROLE_ORDER.index(self.role(owner)), default="")

    def role(self, owner: str) -> OwnerRole:
        name = canonicalize_name(owner)
        if name == INTERPRETER:
            return "interpreter"
        if name in self._targets:
            return "project"
        return "dependency" if name in self._installed else "other"

    def of(self, frame: Frame) -> str:
        if frame.origin == "interpreter":
            return INTERPRETER
        if owner := self._owners.get(base_name(frame.module)):
            return owner
        if found := _IN_RECIPE.fullmatch(source_key(frame.file)):
            return found[1]
        return INTERPRETER if is_interpreter_source(frame.file) else frame.unit

    def of_module(self, module: str) -> str:
        return self._owners.get(base_name(module)) or unit_name(module)

    def is_extension(self, module: str) -> bool:
        return base_name(module) in self._extensions

    def repository_path(self, frame: Frame) -> str:
        """Where the frame's file is in the user's repository, or nothing if it is not there."""
        file = source_key(frame.file)
        if found := _IN_RECIPE.fullmatch(file):
            is_own = canonicalize_name(found[1]) in self._targets
            if not is_own or found[2].startswith(f"{BUILD_FOLDER}/"):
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

    def prebuilt_library(self, module: str) -> str | None:
        return self._blind.get(base_name(module))

    def blind_library(self, module: str) -> str | None:
        """Its owner if it is not instrumented, or the caller's pattern that says so."""
        if module not in self._verdicts:
            named = [pattern for pattern in self._patterns if _names_module(pattern, module)]
            self._verdicts[module] = self.prebuilt_library(module) or min(named, default=None)
        return self._verdicts[module]

    def note_modules(self, report: Report) -> None:
        if self._patterns:
            self._modules_seen.update(f.module for f in report.frames if f.origin != "runtime")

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


def _names_module(pattern: str, module: str) -> bool:
    """By its file, its import name, its name with or without `lib`, its folder, or a glob."""
    pattern, module = pattern.strip().lower(), module.lower()
    unit = unit_name(module)
    names = {base_name(module), unit, module_key(module), *module.split("/")[:-1]} - {""}
    spellings = {base_name(pattern), unit_name(pattern), unit_name(pattern).rpartition(".")[2]}
    return any(fnmatch.fnmatchcase(name, spelling) for name in names for spelling in spellings)
