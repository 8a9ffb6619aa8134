"""The cache on this machine. An entry appears whole, by one rename, and is never changed."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from ci_toolkit.cache import locks
from ci_toolkit.cache.entry import Entry, read_entry, seal
from ci_toolkit.cache.keys import KeyInputs, describe_changes, key_of
from ci_toolkit.cache.remote import Remote
from ci_toolkit.cache.trees import fresh_folder, remove_tree
from ci_toolkit.errors import MachineError
from ci_toolkit.progress import Progress
from ci_toolkit.textfile import write_atomically

Kind = Literal["recipe", "packages", "environment", "source", "tool"]
Status = Literal["built", "cached", "downloaded"]

CACHE_TAG = "CACHEDIR.TAG"
_TAG_TEXT = "Signature: 8a477f597d28d172789f06886806bc55\n# Made by ci-toolkit.\n"
# The others are quicker to make than to download, or suit this machine only.
_SHARED_KINDS = ("recipe", "packages")


def tag_as_generated(folder: Path) -> None:
    """Keeps a folder out of backups, and out of the hash of a project that holds it."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / CACHE_TAG).exists():
        (folder / CACHE_TAG).write_text(_TAG_TEXT)


@dataclass(frozen=True)
class Wanted:
    """An entry that may not exist yet."""

    name: str
    kind: Kind
    inputs: KeyInputs

    @property
    def key(self) -> str:
        return key_of(self.name, self.inputs)


class Store:
    """Entries handed out inside a `with` block are safe from pruning until it ends."""

    def __init__(
        self, root: Path, progress: Progress | None = None, remote: Remote | None = None
    ) -> None:
        self.root = root
        self.progress = progress or Progress()
        self.remote = remote
        self.entries = root / "entries"
        self.partial = root / "partial"
        self.workspaces = root / "work"
        self.logs = root / "logs"
        self.pins = root / "pins"
        self._held = contextlib.ExitStack()
        self._in_use: dict[str, Entry] = {}
        self._mutex = threading.Lock()

    def __enter__(self) -> Self:
        try:
            for folder in (self.entries, self.partial, self.workspaces):
                folder.mkdir(parents=True, exist_ok=True)
            tag_as_generated(self.root)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise MachineError(
                f"The cache {self.root} cannot be used: {error.strerror}.",
                hint="Name another folder with --cache-dir.",
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def lock_file(self, name: str) -> Path:
        return self.root / "locks" / name

    def _hold_shared(self, name: str) -> None:
        lock = self.lock_file(name)
        with self._mutex:
            self._held.enter_context(locks.hold(lock, shared=True))
        with contextlib.suppress(OSError):
            os.utime(lock)  # pruning reads the last use from this

    def shared_folder(self, name: str) -> Path:
        """A folder that other tools fill, such as ccache. Pruning empties it when it is unused."""
        self._hold_shared(f"work-{name}")
        folder = self.workspaces / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @contextlib.contextmanager
    def workspace(self, name: str) -> Iterator[Path]:
        """A recipe's build folder. Its path never changes, which lets ccache and ninja hit."""

        lock, waiting = self.lock_file(f"work-build-{name}"), f"waiting for another build of {name}"
        with locks.hold(lock, on_wait=lambda: self.progress.line(name, waiting)):
            folder = self.workspaces / f"build-{name}"
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):
                os.utime(lock)
            yield folder

    def all_entries(self) -> list[Entry]:
        found = map(read_entry, sorted(self.entries.glob("*")))
        return [entry for entry in found if entry]

    def why_missing(self, wanted: Wanted) -> list[str]:
        """How it differs from the nearest entry of its name; of equally near ones, the newest."""
        found = map(read_entry, self.entries.glob(f"{wanted.name}-{'?' * len(wanted.key)}"))
        records = [entry.record for entry in found if entry and entry.record.kind == wanted.kind]
        records.sort(key=lambda record: -record.created)
        changes = (describe_changes(record.inputs, wanted.inputs) for record in records)
        return min(changes, key=len, default=["not built before"]) or ["the entry is damaged"]

    def path_of(self, wanted: Wanted) -> Path:
        return self.entries / f"{wanted.name}-{wanted.key}"

    def _damage(self, entry: Entry, clock: str = "st_ctime_ns") -> str | None:
        """Reads only the files that changed since the last check. Nobody can set ctime back."""
        record, now, last = self.lock_file(f"checked-{entry.key}"), 0, 0
        with contextlib.suppress(OSError, ValueError):
            # By the clock that dates the cache's files, which may be a file server's.
            with tempfile.TemporaryFile(dir=record.parent) as probe:
                now = os.fstat(probe.fileno()).st_ctime_ns
            last = int(record.read_bytes())
        since = last if last <= now else 0
        others = [one for one in list(self._in_use.values()) if one.key != entry.key]
        fault = entry.damage(is_suspect=lambda file: getattr(file, clock) >= since, whole=others)
        if not fault:
            with contextlib.suppress(OSError):  # another user's cache is read whole each time
                write_atomically(record, str(now))
        return fault

    def find(self, wanted: Wanted) -> Entry | None:
        """The entry, if it is there and whole."""
        key = wanted.key
        if key not in self._in_use:
            self._hold_shared(f"use-{key}")
            entry = read_entry(self.path_of(wanted))
            if entry is None or entry.key != key or self._damage(entry):
                return None
            self._in_use[key] = entry
        return self._in_use[key]

    def obtain(self, wanted: Wanted, fill: Callable[[Path], object]) -> tuple[Entry, Status]:
        """The entry from here, from the remote cache, or made by `fill` in an empty folder."""
        remote = self.remote if wanted.kind in _SHARED_KINDS else None
        status: Status = "cached"
        entry = self.find(wanted)
        if entry is None:
            waiting = f"{wanted.name}: waiting for another process that builds it"
            lock = self.lock_file(f"make-{wanted.key}")
            with locks.hold(lock, on_wait=lambda: self.progress.note(waiting)):
                entry = self.find(wanted)
                if entry is None:
                    entry, status = self._make(wanted, fill, remote)
        if remote and status != "downloaded":
            remote.push_entry(entry)
        return entry, status

    def _make(
        self, wanted: Wanted, fill: Callable[[Path], object], remote: Remote | None
    ) -> tuple[Entry, Status]:
        key, path = wanted.key, self.path_of(wanted)
        if path.exists():
            damaged = read_entry(path)
            fault = (damaged and self._damage(damaged)) or "its record cannot be read"
            self.progress.warn(f"The cached {wanted.name} is damaged ({fault}); replacing it.")
        # What a killed process left here is thrown away: only the rename below makes an entry.
        folder = fresh_folder(self.partial / key)
        try:
            status: Status = "downloaded"
            if not (remote and remote.pull_entry(wanted.name, key, folder)):
                status = "built"
                fill(fresh_folder(folder))
                seal(
                    folder,
                    key=key,
                    name=wanted.name,
                    kind=wanted.kind,
                    inputs=wanted.inputs,
                    layers=list(self._in_use.values()),
                )
            remove_tree(path)
            folder.rename(path)
        finally:
            remove_tree(folder)
        entry = read_entry(path)
        assert entry is not None
        self._in_use[key] = entry
        if wanted.kind == "environment":
            # Linking to a file changes its ctime. Spare the next command reading them all.
            for used in list(self._in_use.values()):
                self._damage(used, "st_mtime_ns")
        return entry, status
