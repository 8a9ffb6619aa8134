"""Judges the native code that a run's processes loaded: was it ours, and could it be seen into?"""

import filecmp
import os
import re
from collections import defaultdict
from pathlib import Path

from ci_toolkit.environment import child_hook
from ci_toolkit.environment.checks import TO_ACCEPT, is_excused, unseen_in
from ci_toolkit.environment.model import PRELOADED_LIBRARY, Environment
from ci_toolkit.environment.project_code import target_modules
from ci_toolkit.records import NativeModule
from ci_toolkit.run.checks.system_libraries import how_to_instrument
from ci_toolkit.run.recorder import Recorder
from ci_toolkit.wording import listed

_SYSTEM_FOLDER = re.compile(r"/(?:usr/(?:local/)?)?lib(?:64)?/|/nix/store/")
# The sanitizer knows these, and their plug-ins hold no state of a project's.
_RUNTIME_LIBRARY = re.compile(
    r"/(?:ld-|lib(?:c|m|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+|nss_\w+|omp|archer)\.so)"
    r"|/gconv/|/ossl-"
)


def _names(modules: set[NativeModule]) -> str:
    return listed(sorted(one.import_name or one.file for one in modules), limit=5)


class Loaded:
    """Reads what `child_hook.Journal` wrote."""

    def __init__(self, environment: Environment, journal: Path) -> None:
        self._environment = environment
        self._paths: defaultdict[str, set[Path]] = defaultdict(set)
        for entry in filter(None, os.fsdecode(journal.read_bytes()).split("\0")):
            self._paths[entry[0]].add(Path(entry[1:]))

    def _built(self, path: Path) -> NativeModule | None:
        """The environment's file that this is, or is a copy of. A name proves nothing."""
        files = self._environment.native_files
        if module := files.get(path) or files.get(path.resolve()):
            return module
        for original, module in files.items():
            if original.name == path.name and path.is_file() and filecmp.cmp(original, path, False):
                return module
        return None

    def _of_target(self, *marks: str) -> set[NativeModule]:
        built = {self._built(path) for mark in marks for path in self._paths[mark]}
        return {one for one in target_modules(self._environment) if one in built}

    def require_target(self, recorder: Recorder, *, is_whole: bool) -> None:
        """`is_whole`: no other shard could have loaded the rest."""
        targets, name = set(target_modules(self._environment)), self._environment.recipe.name
        imported = self._of_target(child_hook.IMPORTED)
        failed = self._of_target(child_hook.NOT_IMPORTED) - imported
        mapped = self._of_target(child_hook.INSTRUMENTED, child_hook.UNINSTRUMENTED)
        # ctypes and cffi map a library and import nothing. So does an import that fails.
        if targets and not imported and (failed or not mapped):
            recorder.problem(
                f"No test loaded the native code of {name} ({_names(targets)}), "
                "so none of it was checked.",
                "The tests may use a pure-Python fallback or another file of that name, or skip "
                "what needs the extension.",
                in_all_shards=True,
            )
        elif is_whole and (unused := targets - mapped - imported - failed):
            recorder.note(f"No test loaded these parts of {name}: {_names(unused)}.")
        if failed:
            recorder.note(f"Importing {_names(failed)} failed, so that part was not checked.")

    def name_blind_spots(self, recorder: Recorder) -> None:
        environment, sanitizer = self._environment, self._environment.sanitizer
        system: dict[str, Path] = {}
        strangers = set()
        for path in self._paths[child_hook.UNINSTRUMENTED]:
            is_known = path.name == PRELOADED_LIBRARY or _RUNTIME_LIBRARY.search(str(path))
            if is_known or self._built(path):
                continue
            if path.resolve().parent == (environment.prefix / "lib").resolve():
                # The toolchain's, which concern only the interpreter unless the project links one.
                system |= {path.name: path} if path.name in environment.linked_by_target else {}
            elif _SYSTEM_FOLDER.match(str(path)) or path.name in environment.linked_by_others:
                system[path.name] = path
            else:
                strangers.add(path.name)
        # A library's own suite may compile examples with any compiler.
        own = {
            n for n in strangers if environment.project and not is_excused(environment.recipe, n)
        }
        for name in sorted(own):
            recorder.problem(
                f"{unseen_in(name, sanitizer)}: a test loaded it, and it was not compiled "
                f"with {sanitizer.title}. {TO_ACCEPT}"
            )
        if others := sorted((system.keys() - environment.linked_by_others) | (strangers - own)):
            names = listed(others, limit=10)
            recorder.note(
                f"Loaded but not instrumented, so {sanitizer.faults} inside cannot be seen: "
                f"{names}."
            )
        for name in sorted(system.keys() & environment.linked_by_target):
            recorder.note(how_to_instrument(system[name]))
        if self._paths[child_hook.GIL_ASKED_FOR] and sanitizer.compares_threads:
            recorder.note("A process asked for the GIL, which hides races in that process.")
