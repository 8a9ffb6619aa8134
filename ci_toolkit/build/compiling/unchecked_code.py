"""Finds the code that a successful build left without the sanitizer, or left out altogether."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from ci_toolkit.build import elf
from ci_toolkit.build.compiling.trace import Link, Trace
from ci_toolkit.build.outcome import BlindObject
from ci_toolkit.build.suffixes import ASSEMBLY, COMPILED

COUNTERS_OBJECT = "ci_toolkit_counters.o"
# What every compiler links in, and what we do. Like the C library, it is not the project's code.
_TOOLCHAIN = re.compile(
    r"(?:^|/)(?:\w?crt(?:\d|i|n|stuff|begin\w?|end\w?|fastmath)\.[co]$|<internal>"
    r"|ci_toolkit_counters\.[co]$"
    r"|lib(?:gcc\w*|c_nonshared|stdc\+\+\w*|supc\+\+|c\+\+\w*|clang_rt\.[\w.-]+)\.a\()"
)
# The same in a symbol table, which names no archive.
_TOOLCHAIN_MEMBER = re.compile(r"_\w+\.o|\w+\.oS|libgcc2\.c|(?:cpuinfo|lse-init|sfp-\w+)\.[co]")
# clang's own name for the object of a source that it was given in the command that links.
_TEMPORARY_OBJECT = re.compile(r"^(/.+)-[0-9a-f]{6}\.o$")
# Where build systems try things out.
_PROBE = re.compile(r"/(?:meson-private|CMakeTmp|CMakeScratch|CompilerId\w+)/|/conftest\b")
# Cython's failure never reaches the compiler.
_SETUPTOOLS_GAVE_UP = re.compile(r'building extension "([\w.]+)" failed')


def _stem(name: str) -> str:
    """`a` for `a.c`, `a.o` and `a.c.o`."""
    return PurePosixPath(name).name.partition(".")[0]


class UncheckedCode:
    """`files` are those of the source before the build."""

    def __init__(self, source: Path, files: Sequence[str], trace: Trace) -> None:
        self._source, self._trace = source.resolve(), trace
        self._files = frozenset(files)
        self._by_stem: dict[str, list[str]] = {}
        for file in files:
            if file.lower().endswith(COMPILED):
                self._by_stem.setdefault(_stem(file), []).append(file)

    def blind_objects(self, libraries: Sequence[elf.NativeFile]) -> Iterator[BlindObject]:
        links = {link.text: link for link in self._trace.links}
        for library in libraries:
            if library.instrumented:
                for name in sorted(self._blind_in(library.path, links.get(library.text))):
                    is_assembly = name.lower().removesuffix(".o").endswith(ASSEMBLY)
                    yield BlindObject(library=library.path.name, name=name, is_assembly=is_assembly)

    def _blind_in(self, library: Path, link: Link | None) -> set[str]:
        """The linker's map knows every object. The symbols also see into a partial link."""
        named = [name for name in elf.uninstrumented_units(library) if not _TOOLCHAIN.search(name)]
        if link is None:  # another compiler linked it
            return {self._source_of(n) or n for n in named if not _TOOLCHAIN_MEMBER.fullmatch(n)}
        sources = {_stem(name): source for name in named if (source := self._source_of(name))}
        found = set(sources.values())
        for name in link.with_code - link.instrumented:
            archive, _, member = name.removesuffix(")").rpartition("(")
            member = _TEMPORARY_OBJECT.sub(r"\1.o", member)
            if not _TOOLCHAIN.search(name) and _stem(member) not in sources:
                is_own = (self._source / archive).is_relative_to(self._source)
                source = self._source_of(member) if is_own else ""
                found.add(source or PurePosixPath(archive or member).name)
        return found

    def _source_of(self, name: str) -> str:
        """The project's file that an object or a bare file name most likely stands for."""
        written = name.removesuffix(".o")

        def likeness(file: str) -> tuple[bool, bool, bool]:
            same_name = PurePosixPath(file).name == PurePosixPath(written).name
            return same_name, written.endswith(file.rpartition(".")[0]), written.endswith(file)

        return max(self._by_stem.get(_stem(name), ()), key=likeness, default="")

    def not_built(self, output: str) -> set[str]:
        """What failed and never succeeded afterwards. `output` is what the build printed."""
        failed, succeeded = set[str](), set[str]()
        for call in self._trace.calls:
            if not call.output.is_relative_to(self._source) or _PROBE.search(str(call.output)):
                continue
            subjects = failed if call.failed else succeeded
            if call.action == "compile":
                subjects.update(filter(None, map(self._shipped, call.inputs)))
            elif call.action == "library" and ".cpython-" in call.output.name:
                subjects.add(call.output.name)
        return failed - succeeded or set(_SETUPTOOLS_GAVE_UP.findall(output))

    def _shipped(self, path: Path) -> str:
        """The project's file that this is or that Cython made it from. Nothing for a probe."""
        if not (path.is_relative_to(self._source) and path.name.lower().endswith(COMPILED)):
            return ""
        relative = path.relative_to(self._source)
        origins = map(str, (relative.with_suffix(".pyx"), relative))
        return next((origin for origin in origins if origin in self._files), "")
