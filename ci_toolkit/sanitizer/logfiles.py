"""Opens logs as people have them: packed or not, in UTF-8 or UTF-16."""

import bz2
import contextlib
import gzip
import itertools
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ci_toolkit.errors import InputError
from ci_toolkit.textfile import decode

MAX_UNPACKED_BYTES = 1024**3  # of one archive
MAX_ARCHIVE_DEPTH = 4
MAX_ARCHIVE_FILES = 100_000

_HEAD_BYTES, _PIECE_BYTES = 512, 256 * 1024
# The last two are for a zip archive with a password, or with a rare method.
_DAMAGE = (
    EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError,
    RuntimeError, ValueError,
)  # fmt: skip
_PACKED = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<xz>\xfd7zXZ\0)|(?P<bzip2>BZh\d1AY)|(?P<zip>PK\x03\x04|PK\x05\x06)"
    rb"|(?P<tar>.{257}ustar[\0 ])|(?P<zstd>\x28\xb5\x2f\xfd)"
    rb"|(?P<p7zip>7z\xbc\xaf)|(?P<RAR>Rar!\x1a)",
    re.DOTALL,
)
_COMPRESSORS: dict[str, Any] = {"gzip": gzip, "xz": lzma, "bzip2": bz2}
_JOB_LOG = re.compile(r"-?\d+_([^/]+)\.txt")

Log = tuple[str, Iterator[str]]  # a name, and text in pieces


class LogReader:
    """Yields the logs in one input. Read each to its end before asking for the next."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.problems: list[str] = []  # damage; what came before it is still read
        self._unpacked = [0] * (MAX_ARCHIVE_DEPTH + 1)

    def read_file(self, path: Path) -> Iterator[Log]:
        try:
            file = path.open("rb")
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
        with file:
            yield from self.read_stream(file)

    def read_stream(self, stream: IO[bytes]) -> Iterator[Log]:
        return self._read(self.name, stream, 0)

    def _read(self, name: str, source: IO[bytes], depth: int) -> Iterator[Log]:
        if depth > MAX_ARCHIVE_DEPTH:
            raise InputError(f"{name}: packed more than the limit of {MAX_ARCHIVE_DEPTH} deep.")
        rest = self._pieces(name, source, depth)
        head = next(rest, b"")
        pieces = itertools.chain([head], rest)
        if not (packed := _PACKED.match(head)):
            yield name, decode(pieces)
            return
        with tempfile.TemporaryFile() as seekable, self._noting_damage(name):
            seekable.writelines(pieces)
            seekable.seek(0)
            for member, content in self._members(name, seekable, str(packed.lastgroup)):
                yield from self._read(member, content, depth + 1)

    def _pieces(self, name: str, source: Any, depth: int) -> Iterator[bytes]:
        with self._noting_damage(name):
            piece = source.read(_HEAD_BYTES)
            while piece:
                self._unpacked[depth] += len(piece)
                _check_size(self._unpacked[depth] if depth else 0, self.name)
                yield piece
                # `read` would lose what it had already unpacked when it meets damage.
                piece = source.read1(_PIECE_BYTES)

    def _members(self, name: str, file: IO[bytes], packer: str) -> Iterator[tuple[str, IO[bytes]]]:
        if packer in _COMPRESSORS:
            yield name, _COMPRESSORS[packer].open(file)
        elif packer == "zip":
            with checked_zip(file, name) as archive:
                for member in _without_repeats(archive.infolist()):
                    yield f"{name}/{member.filename}", archive.open(member)
        elif packer == "tar":
            with tarfile.open(fileobj=file, mode="r|") as tar:
                for entry in tar:
                    if entry.isfile() and (content := tar.extractfile(entry)):
                        yield f"{name}/{entry.name}", content
        else:
            self.problems.append(f"{name} is packed with {packer}. Unpack it first.")

    @contextlib.contextmanager
    def _noting_damage(self, name: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            self.problems.append(f"{name} is cut off or damaged: {error}.")


def checked_zip(file: IO[bytes] | Path, name: object) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(file)
    if len(archive.infolist()) > MAX_ARCHIVE_FILES:
        raise InputError(f"{name}: holds more than the limit of {MAX_ARCHIVE_FILES:,} files.")
    _check_size(sum(member.file_size for member in archive.infolist()), name)
    return archive


@contextlib.contextmanager
def whole_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """For reports and run folders, of which a part is of no use."""
    try:
        with checked_zip(path, path) as archive:
            yield archive
    except _DAMAGE as error:
        raise InputError(f"{path}: a damaged archive: {error}.") from None


def _check_size(size: int, name: object) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{name}: unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes.",
            hint="Unpack it yourself: a plain log may have any size.",
        )


def _without_repeats(members: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    """GitHub's archive holds each job's log twice: as `1_job.txt`, and by step in `job/`."""
    names = (_JOB_LOG.fullmatch(member.filename) for member in members if member.file_size)
    jobs = {found[1] for found in names if found}
    files = (member for member in members if not member.is_dir())
    return [member for member in files if member.filename.rpartition("/")[0] not in jobs]
