"""Which of the project's lines each basic block of a library holds.

The compiler lists where each block starts, and a block is taken to end where the next one does.
"""

import bisect
import hashlib
import pickle
import posixpath
import re
import struct
import subprocess
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ci_toolkit import __version__, process
from ci_toolkit.run.lines.sources import Line, Sources
from ci_toolkit.textfile import replacing

_RELOCATION, _SYMBOL = struct.Struct("=QIIq"), struct.Struct("=8xQ8x")
_FOLDER = re.compile(r'^include_directories\[ *(\d+)\] = "(.*)"$', re.MULTILINE)
_FILE = re.compile(r'^file_names\[ *(\d+)\]:\n +name: "(.*)"\n +dir_index: (\d+)', re.MULTILINE)
_ROW = re.compile(r"^0x(\w+) +([1-9]\d*) +\d+ +(\d+) .*(?<!end_sequence)$", re.MULTILINE)


@dataclass
class BlockMap:
    """In columns, since a large library has hundreds of thousands of blocks."""

    names: list[str] = field(default_factory=list)
    lines: "array[int]" = field(default_factory=lambda: array("I"))  # file, number and function
    members: "array[int]" = field(default_factory=lambda: array("I"))  # lines, block after block
    starts: "array[int]" = field(default_factory=lambda: array("I", [0]))  # of each in `members`

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    def line_indexes(self, block: int) -> "array[int]":
        return self.members[self.starts[block] : self.starts[block + 1]]

    def line_at(self, index: int) -> Line:
        file, number, function = self.lines[3 * index : 3 * index + 3]
        return Line(self.names[file], number, self.names[function])


def block_map(
    library: Path, build: str, sources: Sources, symbolizer: Path, cache: Path
) -> BlockMap:
    """`build` is the key of what made the library."""
    identity = f"{__version__} {build} {library.name} {library.stat().st_size}"
    stored = cache / hashlib.sha256(identity.encode(errors="replace")).hexdigest()
    if not stored.is_file():
        with replacing(stored) as partial:
            partial.write_bytes(pickle.dumps(_make(library, sources, symbolizer)))
    found: BlockMap = pickle.loads(stored.read_bytes())
    return found


def _make(library: Path, sources: Sources, symbolizer: Path) -> BlockMap:
    if not (addresses := _block_addresses(library)):
        return BlockMap()
    order = sorted(range(len(addresses)), key=addresses.__getitem__)
    starts = [addresses[block] for block in order]
    places: dict[tuple[str, int], int] = {}  # each with an address of its code
    by_block: list[set[tuple[str, int]]] = [set() for _ in addresses]
    for address, place in _rows(library, sources.prefix, symbolizer):
        if address and (at := bisect.bisect(starts, address)):  # 0: the linker has dropped it
            places.setdefault(place, address)
            by_block[order[at - 1]].add(place)
    symbols = _symbols(library, list(places.values()), symbolizer)
    made, names, numbers = BlockMap(), dict[str, int](), dict[tuple[str, int], int]()
    for place, symbol in zip(places, symbols, strict=False):
        if line := sources.native(*place, symbol):
            numbers[place] = len(made.lines) // 3
            file, function = (names.setdefault(one, len(names)) for one in line[::2])
            made.lines.extend((file, line.number, function))
    for own in by_block:
        made.members.extend(sorted(numbers[place] for place in own if place in numbers))
        made.starts.append(len(made.members))
    made.names = list(names)
    return made


def _block_addresses(library: Path) -> list[int]:
    """The table has two words for each, of which the loader fills in the first."""
    from elftools.elf.elffile import ELFFile

    with library.open("rb") as file:
        sections = {one.name: one for one in ELFFile(file).iter_sections()}
        if "__sancov_pcs" not in sections:
            return []
        start = sections["__sancov_pcs"]["sh_addr"]
        addresses = array("Q", sections["__sancov_pcs"].data())[::2].tolist()
        # Unpacked here, since pyelftools takes many seconds for a large library.
        values = [value for (value,) in _SYMBOL.iter_unpack(sections[".dynsym"].data())]
        for place, _, symbol, addend in _RELOCATION.iter_unpack(sections[".rela.dyn"].data()):
            if 0 <= (block := (place - start) // 16) < len(addresses):
                addresses[block] = values[symbol] + addend
    return addresses


def _rows(library: Path, prefix: str, symbolizer: Path) -> Iterator[tuple[int, tuple[str, int]]]:
    """Each address at which the code of a line in the project's files begins."""
    dump = symbolizer.resolve()
    dump = dump.with_name(dump.name.replace("symbolizer", "dwarfdump"))
    for unit in process.capture([dump, "--debug-line", library]).stdout.split("\ndebug_line[")[1:]:
        heading, _, table = unit.partition("\nAddress ")
        folders = dict(_FOLDER.findall(heading))
        top, files = folders.get("0", prefix), {}
        for number, name, folder in _FILE.findall(heading):
            path = posixpath.normpath(posixpath.join(top, folders.get(folder, ""), name))
            if path.startswith(prefix):
                files[number] = path
        for address, line, file in _ROW.findall(table) if files else ():
            if file in files:
                yield int(address, 16), (files[file], int(line))


def _symbols(library: Path, addresses: list[int], symbolizer: Path) -> list[str]:
    """The innermost function at each, inlined or not."""
    command = [str(symbolizer), f"--obj={library}", "--no-debuginfod"]
    with process.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        output, _ = child.communicate("\n".join(map(hex, addresses)).encode())
    return [one.partition("\n")[0] for one in output.decode(errors="replace").split("\n\n")]
