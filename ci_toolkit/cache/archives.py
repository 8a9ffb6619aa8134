"""Packs and unpacks archives. Nothing in one may land outside its folder."""

import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

from ci_toolkit import process
from ci_toolkit.cache.trees import walk
from ci_toolkit.errors import SourceError

MAX_UNPACKED_BYTES = 16 * 1024**3
MAX_MEMBERS = 500_000
LONG_AGO = 946684800  # the year 2000: zip, and so wheels, cannot hold 1970

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_CHUNK = 1024 * 1024


class _Unpacker:
    """Links are made last, so that no member is ever written through one.

    Every file gets the time of unpacking from one clock reading. That keeps `make` from
    regenerating files, and works on Pythons whose tarfile has no extraction filters.
    """

    def __init__(self, folder: Path, label: str) -> None:
        self.root = os.path.realpath(folder)
        self.label = label
        self.links: list[tuple[str, str]] = []
        self._folders: set[str] = set()
        self._bytes = self._members = 0
        self._time = os.stat(self.root).st_mtime

    def refuse(self, reason: str) -> SourceError:
        return SourceError(
            f"{self.label} was not unpacked: {reason}.", hint="Check where this archive came from."
        )

    def place(self, name: str, size: int = 0) -> str:
        self._members += 1
        self._bytes += size
        if self._members > MAX_MEMBERS or self._bytes > MAX_UNPACKED_BYTES:
            raise self.refuse(
                f"it exceeds the limit of {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES >> 30} GiB"
            )
        relative = posixpath.normpath(name)
        if posixpath.isabs(relative) or relative.split("/")[0] == "..":
            raise self.refuse(f"the path {name!r} lies outside its folder")
        path = os.path.join(self.root, relative)
        if (parent := os.path.dirname(path)) not in self._folders:
            os.makedirs(parent, exist_ok=True)
            self._folders.add(parent)
        return path

    def file(self, name: str, size: int, mode: int, content: IO[bytes]) -> None:
        process.check_cancelled()
        path = self.place(name, size)
        with open(path, "wb") as file:
            shutil.copyfileobj(content, file, _CHUNK)
        if mode & stat.S_IXUSR:
            os.chmod(path, 0o755)
        os.utime(path, (self._time, self._time))

    def finish(self) -> None:
        for path, target in self.links:
            os.symlink(target, path)
        for path, target in self.links:
            if os.path.commonpath([self.root, os.path.realpath(path)]) != self.root:
                name = os.path.relpath(path, self.root)
                raise self.refuse(f"the link {name!r} leads outside its folder, to {target!r}")


def _unpack_tar(stream: IO[bytes], unpacker: _Unpacker) -> None:
    with tarfile.open(fileobj=stream, mode="r|*", bufsize=64 * 1024) as archive:
        for member in archive:
            if member.isdir():
                os.makedirs(unpacker.place(member.name), exist_ok=True)
            elif member.issym():
                unpacker.links.append((unpacker.place(member.name), member.linkname))
            elif member.islnk():
                os.link(unpacker.place(member.linkname), unpacker.place(member.name))
            elif member.isfile() and (content := archive.extractfile(member)):
                unpacker.file(member.name, member.size, member.mode, content)
            else:
                raise unpacker.refuse(f"{member.name!r} is a device or a pipe")


def _unpack_zip(stream: IO[bytes], unpacker: _Unpacker) -> None:
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            if member.is_dir():
                os.makedirs(unpacker.place(member.filename), exist_ok=True)
                continue
            with archive.open(member) as content:
                mode = member.external_attr >> 16
                unpacker.file(member.filename, member.file_size, mode, content)


def unpack(archive: Path, folder: Path, label: str) -> None:
    """Takes zip, and tar that is plain or packed with gzip, bzip2, xz or zstd."""
    import zstandard

    folder.mkdir(parents=True, exist_ok=True)
    unpacker = _Unpacker(folder, label)
    with archive.open("rb") as file:
        magic = file.read(4)
        file.seek(0)
        try:
            if magic.startswith(b"PK"):
                _unpack_zip(file, unpacker)
            elif magic == _ZSTD_MAGIC:
                _unpack_tar(zstandard.ZstdDecompressor().stream_reader(file), unpacker)
            else:
                _unpack_tar(file, unpacker)
            unpacker.finish()
        except (FileExistsError, NotADirectoryError, IsADirectoryError, FileNotFoundError) as error:
            name = os.path.relpath(error.filename2 or error.filename, unpacker.root)
            raise unpacker.refuse(f"{name!r} conflicts with another of its members") from None
        except (
            tarfile.TarError,
            zipfile.BadZipFile,
            zstandard.ZstdError,
            lzma.LZMAError,
            zlib.error,
            EOFError,
        ) as error:
            raise unpacker.refuse(f"it is damaged, or no archive ({error})") from None


def write_tar(folder: Path, stream: IO[bytes], prefix: str = "") -> None:
    """The same tree always gives the same bytes: no owner and no time is stored."""
    with tarfile.open(fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT) as archive:
        for relative, item in walk(folder):
            member = tarfile.TarInfo(prefix + relative)
            if item.is_symlink():
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(item.path)
                archive.addfile(member)
                continue
            status = item.stat()
            member.size = status.st_size
            member.mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
            member.mtime = LONG_AGO
            with open(item.path, "rb") as content:
                archive.addfile(member, content)


def pack(folder: Path, archive: Path) -> None:
    import zstandard

    compressor = zstandard.ZstdCompressor(level=6, threads=-1)
    with archive.open("wb") as file, compressor.stream_writer(file) as stream:
        write_tar(folder, stream)
