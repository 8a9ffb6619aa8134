"""One finished entry of the store, and the manifest that tells whether it is still whole."""

import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ci_toolkit.cache.keys import KeyInputs, file_digest
from ci_toolkit.cache.trees import walk
from ci_toolkit.events import Record
from ci_toolkit.textfile import storable

FORMAT = 1
RECORD_FILE = "entry.json"
MANIFEST_FILE = "manifest.json"
Manifest = dict[str, tuple[int, str]]  # each file's size and digest, by its path in the entry


class EntryRecord(Record):
    format: int = FORMAT
    key: str
    name: str
    kind: str
    inputs: dict[str, str]
    created: float
    size: int


@dataclass(frozen=True)
class Entry:
    path: Path
    record: EntryRecord

    @property
    def key(self) -> str:
        return self.record.key

    @property
    def tree(self) -> Path:
        """What the entry adds to an installation, by path from its prefix."""
        return self.path / "tree"

    @property
    def sources(self) -> Path:
        """The source files that its debug information names."""
        return self.path / "src"

    @property
    def wheels(self) -> Path:
        return self.path / "wheels"

    @cached_property
    def manifest(self) -> Manifest:
        return dict(json.loads((self.path / MANIFEST_FILE).read_bytes()))

    def damage(
        self,
        *,
        thorough: bool = False,
        is_suspect: Callable[[os.stat_result], bool] = lambda _: False,
        whole: Sequence["Entry"] = (),
    ) -> str | None:
        """The first fault, if any. Sizes are always compared, and contents when `thorough`.

        Otherwise only a suspect file is read, unless it is a hard link into a `whole` entry.
        """
        root = f"{self.path}/"
        try:
            manifest = json.loads((self.path / MANIFEST_FILE).read_bytes())
            for relative, (size, digest) in manifest.items():
                file = os.lstat(root + relative)
                if file.st_size != size:
                    return f"{relative} has another size"
                if (thorough or is_suspect(file)) and digest != (
                    _known_digest(relative, file, whole) or _digest(self.path / relative)
                ):
                    return f"{relative} has other content"
            if thorough:
                expected = {*manifest, RECORD_FILE, MANIFEST_FILE}
                for relative, _ in walk(self.path):
                    if relative not in expected and "__pycache__" not in relative:
                        return f"{relative} does not belong to it"
        except OSError as error:
            return f"{os.path.relpath(error.filename or root, self.path)}: {error.strerror}"
        except (ValueError, TypeError, AttributeError):
            return "its manifest cannot be read"
        return None


def _digest(path: Path) -> str:
    return f"link:{os.readlink(path)}" if path.is_symlink() else file_digest(path)


def read_entry(path: Path) -> Entry | None:
    try:
        record = EntryRecord.model_validate_json((path / RECORD_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    return Entry(path, record) if record.format == FORMAT else None


def _known_digest(relative: str, file: os.stat_result, layers: Sequence[Entry]) -> str | None:
    """Of a hard link into another entry, which has read that file already."""
    for layer in layers if file.st_nlink > 1 else ():
        known = layer.manifest.get(relative)
        if known and os.path.samestat(file, os.lstat(f"{layer.path}/{relative}")):
            return known[1]
    return None


def seal(
    folder: Path, *, key: str, name: str, kind: str, inputs: KeyInputs, layers: Sequence[Entry]
) -> None:
    """Writes the manifest and the record of a filled folder, which may link files of `layers`."""
    manifest: Manifest = {}
    for relative, item in walk(folder):
        file = item.stat(follow_symlinks=False)
        digest = _known_digest(relative, file, layers) or _digest(Path(item.path))
        manifest[relative] = (file.st_size, digest)
    record = EntryRecord(
        key=key,
        name=name,
        kind=kind,
        inputs={storable(name): storable(value) for name, value in inputs.items()},
        created=time.time(),
        size=sum(size for size, _ in manifest.values()),
    )
    (folder / MANIFEST_FILE).write_text(json.dumps(manifest))
    (folder / RECORD_FILE).write_text(record.model_dump_json(), encoding="utf-8")
