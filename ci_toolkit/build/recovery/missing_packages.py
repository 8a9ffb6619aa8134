"""Reads from a build's output what the system lacks, and finds the Debian package of each."""

import platform
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ci_toolkit.build.recovery.apt_index import AptIndex
from ci_toolkit.build.system import offered
from ci_toolkit.cache.store import Store

Kind = Literal["header", "library", "pkg-config module", "CMake package", "program"]

MOST_MISSING = 20

_NAME = r"(\w[\w+.-]{0,100})"
_PATH = r"(\w[\w+./-]{0,200})"
# As clang, gcc, the linkers, pkg-config, meson, CMake, shells, make and Python say it.
_COMPLAINTS: dict[Kind, tuple[str, ...]] = {
    "header": (
        rf"error: '{_PATH}' file not found",
        rf"fatal error: {_PATH}: No such file",
        rf"ERROR: .*header '{_PATH}' not (?:found|usable)",
    ),
    "library": (
        rf"(?:unable to find library|cannot find) -l{_NAME}",
        rf"ERROR: .*library '{_NAME}' not found",
    ),
    "pkg-config module": (
        rf"Package '?{_NAME}'?(?:, required by '[^']*',| was) not found",
        rf"No package '{_NAME}' found",
        rf"ERROR: Dependency (?:lookup for |['\"]){_NAME}",
    ),
    "CMake package": (
        rf"^ +Could NOT find {_NAME}",
        rf"configuration file provided by \"{_NAME}\"",
    ),
    "program": (
        rf"(?:^|: ){_NAME}: (?:command )?not found$",
        rf"^g?make(?:\[\d+\])?: {_NAME}: (?:No such file|Command not found)",
        rf"(?:command|unable to execute) '{_NAME}'(?: failed)?: No such file",
        r"No such file or directory: '(\w[\w+-]{0,100})'$",
        rf"ERROR: Program(?:\(s\))? \[?'{_NAME}[^']*'\]? not found",
        rf"Can't exec \"{_NAME}\"",
    ),
}


@dataclass(frozen=True)
class Missing:
    kind: Kind
    name: str
    package: str = ""
    path: str = ""  # where that package puts it

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


def missing_in(output: str) -> list[Missing]:
    found = (
        Missing(kind, match[1])
        for kind, patterns in _COMPLAINTS.items()
        for pattern in patterns
        for match in re.finditer(pattern, output, re.MULTILINE)
        if not (kind == "program" and shutil.which(match[1]))
    )
    return list(dict.fromkeys(found))[:MOST_MISSING]


@dataclass(frozen=True)
class PackageFinder:
    store: Store
    clang: str  # its major version

    def locate(self, missing: Sequence[Missing]) -> list[Missing]:
        """The same, each with its package where one is known."""
        missing = list(map(self._with_compilers_package, missing))
        names = [at for one in missing if not one.package for at in (one.name, f"lib{one.name}")]
        owners = AptIndex(self.store).owners(names) if names else {}
        return [one if one.package else self._located(one, owners) for one in missing]

    def _with_compilers_package(self, missing: Missing) -> Missing:
        """OpenMP is a part of clang that Debian packs apart, so naming it takes no index."""
        if missing in (Missing("header", "omp.h"), Missing("library", "omp")):
            for package in offered([[f"libomp-{self.clang}-dev"]]):
                return replace(missing, package=package)
        return missing

    def _places(self, missing: Missing) -> Iterator[str]:
        """Patterns on its path, the likeliest first."""
        name, triple = re.escape(missing.name), f"{platform.machine()}-linux-gnu"
        libraries = rf"(?:/usr)?/lib(?:/{triple})?"
        compilers = rf"/usr/lib/llvm-{self.clang}/lib"
        modules = rf"(?:{libraries}|/usr/share)/pkgconfig"
        match missing.kind:
            case "header":
                yield rf"(?:/usr/include(?:/{triple})?|{compilers}/clang/[^/]+/include)/{name}"
            case "library":
                yield rf"(?:{libraries}|{compilers})/lib{name}\.(?:so|a)"
            case "pkg-config module":
                yield rf"{modules}/{name}\.pc"
            case "CMake package":
                yield rf"(?i:(?:{libraries}|/usr/share)/cmake/[^/]+/{name}-?config\.cmake)"
                yield rf"(?i:{modules}/(?:lib)?{name}\.pc|{libraries}/lib{name}\.so)"
                yield rf"(?i:/usr/bin/{name})"
            case "program":
                yield rf"(?:/usr)?/s?bin/{name}"

    def _located(self, missing: Missing, owners: Mapping[str, list[str]]) -> Missing:
        def holders(pattern: str) -> list[tuple[str, str]]:
            paths = filter(re.compile(pattern).fullmatch, owners)
            return [(package, path) for path in paths for package in owners[path]]

        found = next(filter(None, map(holders, self._places(missing))), [])
        if not found and missing.kind == "header":
            # In a folder that the build must name itself. Many packages have a `config.h` there.
            found = holders(rf"/usr/include/[^/]+/{re.escape(missing.name)}")
            found = found if len(dict(found)) == 1 else []
        if not found:
            return missing
        # Of rival packages, the plain one has the shortest name.
        package, path = min(found, key=lambda one: (len(one[0]), one))
        return Missing(missing.kind, missing.name, package, path)
