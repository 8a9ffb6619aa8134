"""Moves one file over HTTP or between folders, with progress and bounded retries."""

import contextlib
import itertools
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ci_toolkit import process
from ci_toolkit.redaction import without_credentials
from ci_toolkit.textfile import replacing

if TYPE_CHECKING:
    import requests

MAX_DOWNLOAD_BYTES = 8 * 1024**3
FIRST_PAUSE_SECONDS = 0.5
LONGEST_RETRY_AFTER_SECONDS = 120

_CHUNK = 1024 * 1024
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_REPORT_SECONDS = 0.2

T = TypeVar("T")


class TransferError(Exception):
    """`passing` faults are worth another attempt."""

    def __init__(
        self, reason: str, *, passing: bool = False, status: int = 0, retry_after: float = 0
    ) -> None:
        super().__init__(reason)
        self.passing, self.status, self.retry_after = passing, status, retry_after


def local_path(address: str) -> Path | None:
    """The path that a `file:` address or a plain path names; None for any other address."""
    parts = urlsplit(address)
    if parts.scheme == "file":
        return Path(url2pathname(parts.path))
    return None if "://" in address else Path(address)


@contextlib.contextmanager
def in_transit(parent: Path) -> Iterator[Path]:
    """A free path, gone afterwards. Pruning knows by its name what a killed command left."""
    with tempfile.TemporaryDirectory(dir=parent, prefix="transfer-") as folder:
        yield Path(folder, "content")


def _reason(error: Exception) -> str:
    """The innermost cause, without the address that the outer ones repeat."""
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    return without_credentials(getattr(cause, "strerror", None) or str(cause) or repr(cause))


def _refusal(response: "requests.Response") -> TransferError:
    import urllib3

    status = response.status_code
    reason = f"HTTP {status}"
    if status not in _PASSING_STATUSES:
        return TransferError(reason, status=status)
    try:
        seconds = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        seconds = 0
    if seconds > LONGEST_RETRY_AFTER_SECONDS:
        reason += f", and it asks for a wait of over {LONGEST_RETRY_AFTER_SECONDS} s"
        return TransferError(reason, status=status)
    reason += f", and it asks for a wait of {seconds:.0f} s" if seconds else ""
    return TransferError(reason, passing=True, status=status, retry_after=seconds)


def _pause(seconds: float) -> None:
    """In slices, because Ctrl-C reaches only the main thread."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _REPORT_SECONDS))
        process.check_cancelled()


@dataclass(frozen=True)
class Transfer:
    attempts: int = 3
    timeout: float = 30  # of silence
    slowest: int = 0  # bytes a second; a download below it for `timeout` seconds is given up
    token: str = ""
    on_progress: Callable[[str], None] = lambda text: None
    on_retry: Callable[[str], None] = lambda reason: None

    def retrying(self, action: Callable[[], T]) -> T:
        """`action` may raise what requests does, also from `raise_for_status`."""
        import requests
        import urllib3

        for attempt in itertools.count(1):
            try:
                return action()
            except TransferError as error:
                fault = error
            except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                if isinstance(error, requests.HTTPError) and error.response is not None:
                    fault = _refusal(error.response)
                else:  # a ValueError is for such as a malformed address
                    fault = TransferError(_reason(error), passing=not isinstance(error, ValueError))
            if not fault.passing or attempt >= self.attempts:
                break
            self.on_retry(str(fault))
            _pause(max(fault.retry_after, min(FIRST_PAUSE_SECONDS * 2 ** (attempt - 1), 8)))
        raise fault

    def _request(self, method: str, url: str, body: Path | None = None) -> "requests.Response":
        from ci_toolkit.cache.credentials import session_for

        with (
            session_for(url, self.token) as session,
            body.open("rb") if body else contextlib.nullcontext() as data,
        ):
            response = session.request(
                method,
                url,
                data=data,
                # Asking for no encoding keeps servers from unpacking a .tar.gz on the way.
                headers={"Accept-Encoding": "identity"},
                stream=True,
                timeout=self.timeout,
                allow_redirects=body is None,
            )
        if response.status_code >= 300:
            response.close()
            raise _refusal(response)
        return response

    def _save(self, chunks: Iterable[bytes], total: int, target: Path, limit: int) -> None:
        started = reported = time.monotonic()
        received = 0
        with target.open("wb") as file:
            for chunk in chunks:
                process.check_cancelled()
                received += len(chunk)
                if max(received, total) > limit:
                    raise TransferError(f"larger than {limit:,} bytes")
                file.write(chunk)
                now = time.monotonic()
                if now - started > self.timeout and received < self.slowest * (now - started):
                    raise TransferError(f"slower than {self.slowest // 1000} kB/s")
                if now - reported > _REPORT_SECONDS:
                    reported = now
                    of_total = f" of {total / 1e6:.1f}" if total else ""
                    self.on_progress(f"downloaded {received / 1e6:.1f}{of_total} MB")
        if received < total:
            raise TransferError(f"cut off after {received:,} of {total:,} bytes", passing=True)

    def get(self, address: str, target: Path, limit: int = MAX_DOWNLOAD_BYTES) -> None:
        def over_http() -> None:
            with self._request("GET", address) as response:
                length = response.headers.get("Content-Length", "")
                # read1 returns what has arrived, so a trickle cannot hide inside one long read.
                chunks = iter(lambda: response.raw.read1(_CHUNK) or b"", b"")
                self._save(chunks, int(length) if length.isdigit() else 0, target, limit)

        if (path := local_path(address)) is None:
            return self.retrying(over_http)
        try:
            file = path.open("rb")
        except FileNotFoundError:
            raise TransferError("no such file", status=404) from None
        except OSError as error:
            raise TransferError(_reason(error)) from None
        with file:
            chunks = iter(lambda: file.read(_CHUNK), b"")
            return self._save(chunks, path.stat().st_size, target, limit)

    def put(self, source: Path, address: str) -> None:
        if (path := local_path(address)) is None:
            self.retrying(lambda: self._request("PUT", address, source).close())
            return
        try:
            with replacing(path) as partial:
                shutil.copyfile(source, partial)
        except OSError as error:
            raise TransferError(_reason(error)) from None
