"""A cache that a team shares. Whatever goes wrong with it costs a warning and a local build.

It holds three kinds of file, with flat names so that a server needs only GET and PUT:
archives named by their own digest, one small pointer per key, and pins. A pointer is written
after its archive, so readers never see half an entry.
"""

import dataclasses
import os
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

from pydantic import BaseModel, Field, ValidationError

from ci_toolkit.cache.archives import pack, unpack
from ci_toolkit.cache.entry import Entry, read_entry
from ci_toolkit.cache.keys import file_digest
from ci_toolkit.cache.transfer import Transfer, TransferError, in_transit, local_path
from ci_toolkit.errors import InputError, SourceError
from ci_toolkit.progress import Progress
from ci_toolkit.redaction import CACHE_TOKEN_VARIABLE, without_credentials

TIMEOUT_SECONDS = 10
SLOWEST_BYTES_PER_SECOND = 100_000
_MAX_SMALL_FILE = 8 * 1024 * 1024
_PREFIX = "v1"
_ADVICE: dict[int, str] = {
    HTTPStatus.BAD_REQUEST: " It must take any file name, and a bearer token if one is set.",
    HTTPStatus.UNAUTHORIZED: f" Check {CACHE_TOKEN_VARIABLE}.",
    HTTPStatus.FORBIDDEN: f" Check that {CACHE_TOKEN_VARIABLE} may write.",
}


class _Pointer(BaseModel):
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    size: int

    @property
    def archive(self) -> str:
        return f"{self.sha256}.tar.zst"


def _token() -> str:
    token = os.environ.get(CACHE_TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{CACHE_TOKEN_VARIABLE} holds characters that no header can carry.")
    return token


class Remote:
    def __init__(
        self,
        address: str,
        *,
        push: bool,
        scratch: Path,
        progress: Progress,
        attempts: int = 3,
        digests: Mapping[str, str] | None = None,
    ) -> None:
        """With `digests` the server is a stranger: only those files are read, and with no token."""
        self._digests = digests
        self._label = without_credentials(address).partition("?")[0]
        try:
            self._folder = local_path(address)
            self._url = urlsplit(address)
        except ValueError as error:
            raise InputError(f"--remote-cache {self._label}: {error}.") from None
        if self._folder is None and self._url.scheme not in ("http", "https"):
            raise InputError(f"--remote-cache takes a folder or an HTTP address: {self._label}")
        self._push = push
        self._scratch = scratch
        self._progress = progress
        self._transfer = Transfer(
            attempts,
            TIMEOUT_SECONDS,
            SLOWEST_BYTES_PER_SECOND,
            _token() if digests is None else "",
            on_retry=lambda reason: progress.note(f"remote cache: {reason}; trying again"),
        )
        self._doubts_refusals = True  # until a file has been read, or the doubt has been told
        self._reachable = True
        self._unusable: set[str] = set()  # keys whose archive was bad, and which a push replaces
        if self._folder and not push and not self._folder.is_dir():
            self._give_up(TransferError("no such folder"))

    def _address(self, name: str) -> str:
        file = f"{_PREFIX}-{name}"
        if self._folder:
            return str(self._folder / file)
        return urlunsplit(self._url._replace(path=f"{self._url.path.rstrip('/')}/{file}"))

    def _give_up(self, error: TransferError) -> None:
        """One warning and one wait, not one for each entry."""
        if self._reachable:
            self._reachable = False
            self._progress.warn(
                f"The remote cache {self._label} cannot be read ({error}); "
                f"going on without it.{_ADVICE.get(error.status, '')}"
            )

    def read(self, name: str) -> bytes | None:
        """A small file, if the cache has it."""
        digest = None if self._digests is None else self._digests.get(f"{_PREFIX}-{name}", "")
        if not self._reachable or digest == "":
            return None
        with in_transit(self._scratch) as file:
            try:
                self._transfer.get(self._address(name), file, _MAX_SMALL_FILE)
                if digest and file_digest(file) != digest:
                    raise TransferError(f"its {name} was altered")
            except TransferError as error:
                if error.status == HTTPStatus.FORBIDDEN:
                    self._count_as_miss()
                elif error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                    self._give_up(error)
                return None
            self._doubts_refusals = False
            return file.read_bytes()

    def _count_as_miss(self) -> None:
        if self._doubts_refusals:
            self._doubts_refusals = False
            self._progress.note(
                "remote cache: HTTP 403 counts as a miss, since S3 and CloudFront answer so for "
                "a missing file. If nothing is ever found there, reading is not allowed."
            )

    def _put(self, file: Path, name: str) -> bool:
        try:
            self._transfer.put(file, self._address(name))
        except TransferError as error:
            if self._push:
                self._push = False
                advice = _ADVICE.get(error.status, "")
                self._progress.warn(
                    f"Cannot push to the remote cache {self._label} ({error}).{advice}"
                )
            return False
        return True

    def write(self, name: str, content: bytes) -> None:
        """Stores a small file, if pushing is on."""
        if self._push and self._reachable:
            with in_transit(self._scratch) as file:
                file.write_bytes(content)
                self._put(file, name)

    def write_if_missing(self, name: str, content: bytes) -> None:
        if self._push and self.read(name) is None:
            self.write(name, content)

    def has_entry(self, key: str) -> bool:
        return key not in self._unusable and self.read(f"entry-{key}.json") is not None

    def pull_entry(self, name: str, key: str, folder: Path) -> bool:
        """Fills `folder` with the entry. After False, its content is rubbish."""
        pointer = self.read(f"entry-{key}.json")
        if pointer is None:
            return False
        try:
            self._download(name, _Pointer.model_validate_json(pointer), folder)
            entry = read_entry(folder)
            fault = entry.damage() if entry and entry.key == key else "it is another entry"
        except ValidationError:
            fault = "its pointer is damaged"
        except (TransferError, SourceError) as error:
            fault = str(error).rstrip(".")
        if fault:
            self._unusable.add(key)
            self._progress.warn(f"The remote cache's {name} is unusable ({fault}); building it.")
        return not fault

    def _download(self, name: str, pointer: _Pointer, folder: Path) -> None:
        self._progress.start(name, "downloading from the remote cache")
        transfer = dataclasses.replace(
            self._transfer, on_progress=lambda text: self._progress.line(name, text)
        )
        with in_transit(self._scratch) as archive:
            transfer.get(self._address(pointer.archive), archive, pointer.size)
            if file_digest(archive) != pointer.sha256:
                raise TransferError("the download does not match its digest")
            unpack(archive, folder, "its archive")

    def push_entry(self, entry: Entry) -> None:
        if not self._push or self.has_entry(entry.key) or not self._reachable:
            return
        # The whole team would get this copy, so it must be the one that was built.
        if fault := entry.damage(thorough=True):
            self._progress.warn(f"Not pushing {entry.record.name}, which is damaged: {fault}.")
            return
        with in_transit(self._scratch) as archive:
            pack(entry.path, archive)
            pointer = _Pointer(sha256=file_digest(archive), size=archive.stat().st_size)
            if self._put(archive, pointer.archive):
                self.write(f"entry-{entry.key}.json", pointer.model_dump_json().encode())
                self._unusable.discard(entry.key)
                self._progress.note(f"{entry.record.name}: pushed {pointer.size / 1e6:.1f} MB")
