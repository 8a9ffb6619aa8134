"""What an environment really holds, read from its files."""

import csv
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from pydantic import BaseModel

from ci_toolkit import process
from ci_toolkit.build.elf import NativeFile, examine, shared_libraries
from ci_toolkit.build.layout import Installation
from ci_toolkit.conventions import INTERPRETER
from ci_toolkit.recipe.project.metadata import read_core_metadata
from ci_toolkit.records import NativeModule
from ci_toolkit.sanitizer.description import QUIET_VARIABLES

_IMPORT_SECONDS = 120
_IMPORT_ALL = """
import importlib, sys
for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except BaseException:
        pass
"""
# Python warns only of the first such module, but names each under -v.
_NEEDS_GIL = re.compile(r"# loading module '([^']+)', which requires the GIL")

NativeFiles = list[NativeFile]  # with paths from the prefix


class InstalledFiles(BaseModel):
    packages: dict[str, str]
    modules: dict[str, NativeModule]  # by path from the prefix
    rust: tuple[str, ...]  # file names
    stripped: tuple[str, ...]
    linked: dict[str, set[str]]  # the names of the shared libraries that each owner's files link
    needs_gil: tuple[str, ...] = ()  # import names
    exempt: dict[str, tuple[str, ...]] = {}  # the functions that each recipe's source exempts


def native_files(part: Installation) -> NativeFiles:
    """The interpreter's program, if this layer has it, and every shared library."""
    program = examine(part.python) if part.python.exists() else None
    files = (*([program] if program else []), *shared_libraries(part.prefix))
    return [replace(file, path=file.path.relative_to(part.prefix)) for file in files]


def take_inventory(
    installation: Installation, layered: NativeFiles, recipes: Mapping[str, Path]
) -> InstalledFiles:
    """`recipes` gives the tree that each one built. Its wheel need not have the recipe's name."""
    site = installation.site_packages
    packages: dict[str, str] = {}
    owners: dict[str, str] = {}
    for folder in sorted(site.glob("*.dist-info")):
        metadata = read_core_metadata(folder / "METADATA")
        name = canonicalize_name(metadata.name)
        packages[name] = metadata.version
        with (folder / "RECORD").open(newline="", encoding="utf-8", errors="replace") as record:
            owners |= {os.path.normpath(site / row[0]): name for row in csv.reader(record) if row}
    files = {file.path: file for file in layered}.values()  # of each path, the topmost
    modules = {}
    linked: dict[str, set[str]] = {}
    for file in files:
        path = installation.prefix / file.path
        builders = (name for name, tree in recipes.items() if (tree / file.path).exists())
        owner = next(builders, None) or owners.get(str(path), INTERPRETER)
        importable = file.is_extension and path.is_relative_to(site)
        parts = (
            (*path.parent.relative_to(site).parts, path.name.split(".")[0]) if importable else ()
        )
        modules[str(file.path)] = NativeModule(
            file=file.path.name,
            owner=owner,
            instrumented=file.instrumented,
            import_name=".".join(parts).removesuffix(".__init__"),
        )
        linked.setdefault(owner, set()).update(file.needed)
    return InstalledFiles(
        packages=packages,
        modules=modules,
        rust=tuple(file.path.name for file in files if file.rust),
        stripped=tuple(f.path.name for f in files if f.instrumented and not f.has_symbols),
        linked=linked,
    )


def modules_that_need_gil(
    installation: Installation, names: list[str], launcher: tuple[str, ...]
) -> tuple[str, ...]:
    """Those that would turn the GIL back on for the project's users."""
    if not names:
        return ()
    done = process.capture(
        [*launcher, installation.build_python, "-I", "-B", "-v", "-c", _IMPORT_ALL, *names],
        env={**QUIET_VARIABLES, "LANG": "C.UTF-8"},
        cwd=Path("/"),
        timeout=_IMPORT_SECONDS,
    )
    return tuple(sorted(set(_NEEDS_GIL.findall(done.stderr))))
