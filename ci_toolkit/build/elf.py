"""Reads from an ELF file whether its code calls the sanitizer. Only the file is believed."""

import os
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit.cache.trees import walk
from ci_toolkit.sanitizer.description import PARTS, Part

_SYMBOL = struct.Struct("=IB19x")  # of 64 bits: where its name starts, and its kind
_FILE_SYMBOL = 4  # each object's local symbols follow one of these
_SANITIZER_STARTS = tuple(one.encode() for part in PARTS.values() for one in part.unit_symbols)


@dataclass(frozen=True)
class NativeFile:
    path: Path
    instrumented: bool
    rust: bool
    has_symbols: bool
    is_extension: bool
    text: tuple[int, int]  # the address and size of its code
    needed: tuple[str, ...]  # the shared libraries that it links


def examine(path: Path, sanitizers: Iterable[Part] = PARTS.values()) -> NativeFile | None:
    """None for anything but a program or a shared library."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return None
        try:
            elf = ELFFile(file)
            if elf["e_type"] not in ("ET_DYN", "ET_EXEC"):
                return None
            sections = {section.name: section for section in elf.iter_sections()}
            names, comment = (
                sections[name].data() if name in sections else b""
                for name in (".dynstr", ".comment")
            )
            text = sections.get(".text", {"sh_addr": 0, "sh_size": 0})
            dynamic = sections.get(".dynamic")
            tags = dynamic.iter_tags("DT_NEEDED") if isinstance(dynamic, DynamicSection) else ()
            needed = tuple(tag.needed for tag in tags)  # type: ignore[attr-defined]
        except ELFError:
            return None
    module = os.fsencode(path.name.split(".")[0])
    # Every instrumented object starts its runtime; linking with the flag alone leaves no trace.
    # Rust beside a little instrumented C still makes accesses that the sanitizer cannot see.
    rust = b"rustc" in comment
    is_started = any(f"{one.start_symbol}\0".encode() in names for one in sanitizers)
    return NativeFile(
        path,
        instrumented=is_started and not rust,
        rust=rust,
        has_symbols=".symtab" in sections,
        is_extension=any(hook + module + b"\0" in names for hook in (b"PyInit_", b"PyModExport_")),
        text=(text["sh_addr"], text["sh_size"]),
        needed=needed,
    )


def uninstrumented_units(path: Path) -> list[str]:
    """The source files that the symbol table names and that never start the sanitizer."""
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        elf = ELFFile(file)
        table = elf.get_section_by_name(".symtab")
        if table is None:
            return []
        names = elf.get_section(table["sh_link"]).data()
        # Unpacked here, since pyelftools takes seconds for the symbols of a large library.
        local_symbols = table.data()[: table["sh_info"] * _SYMBOL.size]
    units: list[str] = []
    for start, info in _SYMBOL.iter_unpack(local_symbols):
        if info == _FILE_SYMBOL:
            units.append(os.fsdecode(names[start : names.index(0, start)]))
        elif units and names.startswith(_SANITIZER_STARTS, start):
            units[-1] = ""
    return list(filter(None, units))


def shared_libraries(root: Path) -> Iterator[NativeFile]:
    if not root.is_dir():
        return
    for _, item in walk(root):
        is_library = item.name.endswith(".so") or ".so." in item.name
        if is_library and not item.is_symlink() and (found := examine(Path(item.path))):
            yield found
