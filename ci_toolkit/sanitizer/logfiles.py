"""Opens logs as people have them: packed or not, in UTF-8 or UTF-16."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from ci_toolkit.errors import InputError
from ci_toolkit.textfile import decode

MAX_UNPACKED_BYTES = 1024**3  # of one archive
MAX_ARCHIVE_DEPTH = 4
MAX_ARCHIVE_FILES = 100_000

_PIECE_BYTES = 256 * 1024
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh91AY": bz2.open,
}
_ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
_UNSUPPORTED = {b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7-Zip", b"Rar!\x1a": "RAR"}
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
            if file.seekable() and file.peek(4).startswith(_ZIP_MARKS):
                yield from self._read_zip(self.name, file, 0)
            else:
                yield from self.read_stream(file)

    def read_stream(self, stream: IO[bytes]) -> Iterator[Log]:
        return self._read(self.name, stream, 0)

    def _read(self, name: str, source: IO[bytes], depth: int) -> Iterator[Log]:
        if depth > MAX_ARCHIVE_DEPTH:
            raise InputError(f"{name}: packed more than the limit of {MAX_ARCHIVE_DEPTH} deep.")
        guarded = _Guarded(
            source, lambda size: self._count(size, depth), lambda why: self._damaged(name, why)
        )
        stream = io.BufferedReader(guarded, _PIECE_BYTES)
        head = stream.peek(512)[:512]
        for mark, decompress in _DECOMPRESSORS.items():
            if head.startswith(mark):
                yield from self._read(name, decompress(stream), depth + 1)
                return
        for mark, packer in _UNSUPPORTED.items():
            if head.startswith(mark):
                self.problems.append(f"{name} is packed with {packer}. Unpack it first.")
                return
        if head.startswith(_ZIP_MARKS):
            with tempfile.TemporaryFile() as seekable:
                shutil.copyfileobj(stream, seekable)
                yield from self._read_zip(name, seekable, depth)
        elif head[257:263] in (b"ustar\0", b"ustar "):
            yield from self._read_tar(name, stream, depth)
        else:
            yield name, decode(iter(lambda: stream.read(_PIECE_BYTES), b""))

    def _read_zip(self, name: str, file: IO[bytes], depth: int) -> Iterator[Log]:
        try:
            with zipfile.ZipFile(file) as archive:
                check_zip_size(archive, name)
                for member in _without_repeats(archive.infolist()):
                    with archive.open(member) as content:
                        yield from self._read(f"{name}/{member.filename}", content, depth + 1)
        except (*_DAMAGE, RuntimeError, ValueError) as error:  # also a password, or a rare method
            self._damaged(name, error)

    def _read_tar(self, name: str, stream: IO[bytes], depth: int) -> Iterator[Log]:
        try:
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                for member in archive:
                    if member.isfile() and (content := archive.extractfile(member)):
                        yield from self._read(f"{name}/{member.name}", content, depth + 1)
        except _DAMAGE as error:
            self._damaged(name, error)

    def _count(self, size: int, depth: int) -> None:
        self._unpacked[depth] += size
        if depth and self._unpacked[depth] > MAX_UNPACKED_BYTES:
            raise _too_large(self.name)

    def _damaged(self, name: str, error: Exception) -> None:
        self.problems.append(f"{name} is cut off or damaged: {error}.")


class _Guarded(io.RawIOBase):
    """Counts what is read, and turns damage into an early end."""

    def __init__(
        self, source: Any, count: Callable[[int], None], damaged: Callable[[Exception], None]
    ) -> None:
        # `read` would lose what it had already unpacked when it meets the damage.
        self._read = getattr(source, "read1", source.read)
        self._count = count
        self._damaged = damaged
        self._ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        filled = 0
        while filled < len(buffer) and not self._ended:
            try:
                data = self._read(len(buffer) - filled)
            except _DAMAGE as error:
                self._damaged(error)
                data = b""
            self._ended = not data
            buffer[filled : filled + len(data)] = data
            filled += len(data)
        self._count(filled)
        return filled


def check_zip_size(archive: zipfile.ZipFile, name: str) -> None:
    members = archive.infolist()
    if len(members) > MAX_ARCHIVE_FILES:
        raise InputError(f"{name}: holds more than the limit of {MAX_ARCHIVE_FILES:,} files.")
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise _too_large(name)


def _too_large(name: str) -> InputError:
    return InputError(
        f"{name}: unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes.",
        hint="Unpack it yourself: a plain log may have any size.",
    )


def _without_repeats(members: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    """GitHub's archive holds each job's log twice: as `1_job.txt`, and by step in `job/`."""
    jobs = {
        found[1]
        for member in members
        if member.file_size and (found := _JOB_LOG.fullmatch(member.filename))
    }
    return [
        member
        for member in members
        if not member.is_dir() and member.filename.rpartition("/")[0] not in jobs
    ]
