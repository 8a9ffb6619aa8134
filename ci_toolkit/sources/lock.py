"""The lock: one pin for each thing that could move, such as a git ref or a set of requirements."""

import threading
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from ci_toolkit.cache import locks
from ci_toolkit.cache.keys import digest_of
from ci_toolkit.cache.store import Store
from ci_toolkit.errors import InputError
from ci_toolkit.textfile import parse_stored, read_text, write_atomically

FORMAT = 1
MAX_BYTES = 16 * 1024 * 1024

PinKind = Literal["git", "archive", "sdist", "requirements", "conda", "sanitizer"]
ValueT = TypeVar("ValueT")


class Pin(BaseModel):
    kind: str
    subject: str  # for people; the pin's id is a digest of all that was asked
    value: Any
    python: str | None = None  # the series that requirements were resolved for


class Lock(BaseModel):
    format: int = FORMAT
    pins: dict[str, Pin] = {}

    @classmethod
    def parse(cls, text: str, origin: str) -> Self:
        lock = parse_stored(cls, text, origin, "lock")
        if "format" not in lock.model_fields_set:
            raise InputError(f"{origin}: not a lock, so it is left as it is.")
        return lock

    def text(self) -> str:
        ordered = Lock(pins=dict(sorted(self.pins.items())))
        return ordered.model_dump_json(indent=1, exclude_none=True) + "\n"


def pin_identity(kind: PinKind, question: Any) -> str:
    return digest_of([kind, question])[:32]


class Pins:
    """Answers from the `--lock` file, else the cache, else the remote cache, else the world."""

    def __init__(self, store: Store, *, lock_file: Path | None, refresh: bool) -> None:
        self._store = store
        self.file = lock_file
        self.refresh = refresh
        text = read_text(lock_file, limit=MAX_BYTES) if lock_file and lock_file.exists() else ""
        self._given = Lock.parse(text, str(lock_file)).pins if text.strip() else {}
        self._saved = self._given
        self._used: dict[str, Pin] = {}
        self._mutex = threading.RLock()

    def pin(
        self,
        kind: PinKind,
        subject: str,
        question: Any,
        shape: TypeAdapter[ValueT],
        resolve: Callable[[], ValueT],
        python: str | None = None,
    ) -> ValueT:
        """The pinned answer to `question`, which holds no path of this machine and no secret."""
        identity = pin_identity(kind, question)
        with self._mutex:
            pin = self._used.get(identity) or self.given.get(identity)
            if pin is None:
                value = self._remembered(identity, shape, resolve, renew=self.refresh)
                stored = shape.dump_python(value, mode="json")
                pin = Pin(kind=kind, subject=subject, value=stored, python=python)
            self._used[identity] = pin
        try:
            return shape.validate_python(pin.value)
        except ValidationError:
            raise InputError(
                f"{self.file}: the pin of {subject} is damaged.",
                hint="Add --refresh to pin it anew.",
            ) from None

    def decided(self, kind: PinKind, subject: str) -> str:
        """What the `--lock` file holds from `decide`, if anything. `--refresh` takes it out."""
        identity = pin_identity(kind, subject)
        if self.refresh:
            self._given = {name: pin for name, pin in self._given.items() if name != identity}
        pin = self._given.get(identity)
        return str(pin.value) if pin else ""

    def decide(self, kind: PinKind, subject: str, value: str) -> None:
        """Starts this command's pins anew with one that binds the lock's users, and no cache."""
        with self._mutex:
            self._used = {pin_identity(kind, subject): Pin(kind=kind, subject=subject, value=value)}

    def fact(self, question: Any, shape: TypeAdapter[ValueT], find: Callable[[], ValueT]) -> ValueT:
        """Remembers what cannot move but is slow to learn, such as an sdist's metadata."""
        return self._remembered(digest_of(["fact", question])[:32], shape, find, renew=False)

    def _remembered(
        self, identity: str, shape: TypeAdapter[ValueT], find: Callable[[], ValueT], *, renew: bool
    ) -> ValueT:
        file = self._store.pins / f"v{FORMAT}-{identity}.json"
        remote, remote_name = self._store.remote, f"pin-{identity}.json"

        def valid(content: bytes | None) -> bytes | None:
            try:
                shape.validate_json(content or b"")
            except ValidationError:
                return None
            return content

        # Locked, so that shards which start together agree on one answer.
        with locks.hold(self._store.lock_file(f"pin-{identity}")):
            content = None if renew or not file.exists() else valid(file.read_bytes())
            if content is not None:
                if remote:
                    remote.write_if_missing(remote_name, content)
                return shape.validate_json(content)
            if remote and not renew:
                content = valid(remote.read(remote_name))
            if content is None:
                content = shape.dump_json(find())
                if remote:
                    remote.write(remote_name, content)
            write_atomically(file, content.decode())
        return shape.validate_json(content)

    @property
    def given(self) -> Mapping[str, Pin]:
        """The pins of the `--lock` file that hold."""
        return {} if self.refresh else self._given

    def keep_series(self, series: Collection[str]) -> None:
        """Drops what was pinned for a Python that has since been given up."""
        with self._mutex:
            self._used = {k: pin for k, pin in self._used.items() if pin.python in (None, *series)}

    def lock(self) -> Lock:
        return Lock(pins=dict(self._used))

    def save(self) -> None:
        """Adds new pins to the `--lock` file. Those of other targets stay."""
        merged = self._given | self._used
        if self.file and (merged != self._saved or not self.file.exists()):
            write_atomically(self.file, Lock(pins=merged).text())
            self._saved = merged
