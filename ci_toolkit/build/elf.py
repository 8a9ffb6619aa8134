"""Reads from an ELF file whether its code calls the sanitizer. Only the file is believed."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit.cache.trees import walk


@dataclass(frozen=True)
class NativeFile:
    path: Path
    instrumented: bool
    rust: bool
    has_symbols: bool
    is_extension: bool


def examine(path: Path) -> NativeFile | None:
    """None for anything but a program or a shared library."""
    from elftools.common.exceptions import ELFError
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
        except ELFError:
            return None
    module = os.fsencode(path.name.split(".")[0])
    # Every instrumented object calls __tsan_init; linking with the flag alone leaves no trace.
    # Rust beside a little instrumented C still makes accesses that the sanitizer cannot see.
    rust = b"rustc" in comment
    return NativeFile(
        path,
        instrumented=b"__tsan_init\0" in names and not rust,
        rust=rust,
        has_symbols=".symtab" in sections,
        is_extension=any(hook + module + b"\0" in names for hook in (b"PyInit_", b"PyModExport_")),
    )


def shared_libraries(root: Path) -> Iterator[NativeFile]:
    if not root.is_dir():
        return
    for _, item in walk(root):
        is_library = item.name.endswith(".so") or ".so." in item.name
        if is_library and not item.is_symlink() and (found := examine(Path(item.path))):
            yield found
