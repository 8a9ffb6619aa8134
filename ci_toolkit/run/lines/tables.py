"""The files in which a run's processes note the basic blocks that they run. lines.c writes them."""

import enum
import hashlib
import mmap
from collections.abc import Iterable
from pathlib import Path

_RANK_BYTES = 7
RANK_MASK = (1 << 8 * _RANK_BYTES) - 1
_BYTES_PER_BLOCK = 17


class Flag(enum.IntEnum):
    REACHED = 1  # by a test
    RACED = 2
    IN_THREADS = 4  # by two, which something ordered
    SEEN_AGAIN = 8  # when its test was run for exploring
    TRIED = 16  # by a thread of a trial


def ranks_of(test: str) -> list[int]:
    """Each block goes to the test that ranks highest, so it is the same one in every run."""
    digest = hashlib.blake2b(test.encode(errors="replace"), digest_size=2 * _RANK_BYTES).digest()
    return [int.from_bytes(digest[:_RANK_BYTES]), int.from_bytes(digest[_RANK_BYTES:])]


class Table:
    def __init__(self, path: Path) -> None:
        self.library = path.stem.rpartition("-")[0]
        with path.open("r+b") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0))
        self.count = count = len(memory) // _BYTES_PER_BLOCK
        self.owners = memory[: 8 * count].cast("Q"), memory[8 * count : 16 * count].cast("Q")
        self.flags = memory[16 * count :]

    def reached(self) -> list[int]:
        flag = Flag.REACHED.value
        return [block for block, flags in enumerate(self.flags) if flags & flag]


class Tables:
    def __init__(self, folder: Path, libraries: Iterable[str]) -> None:
        self._folder, self._open = folder, dict[Path, Table]()
        folder.mkdir()
        for name in libraries:
            (folder / name).touch()

    def all(self) -> list[Table]:
        """Of the libraries that have been loaded."""
        for path in sorted(self._folder.glob("*.blocks")):
            if path not in self._open and path.stat().st_size:
                self._open[path] = Table(path)
        return list(self._open.values())
