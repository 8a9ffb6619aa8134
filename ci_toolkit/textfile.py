"""Reads the small text files that people write, and replaces files in one step."""

import codecs
import contextlib
import tomllib
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import webencodings
from pydantic import BaseModel, Field, ValidationError, create_model

from ci_toolkit.errors import InputError

MAX_BYTES = 1024 * 1024
StoredT = TypeVar("StoredT", bound=BaseModel)


def _as_windows_saved_it(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("cp1252", _as_windows_saved_it)


def decode(pieces: Iterable[bytes]) -> Iterator[str]:
    """UTF-8, or UTF-16 with its mark. A byte that fits neither is of Windows's code page."""
    return iter(webencodings.iter_decode(pieces, "utf-8", errors="cp1252")[0])


def read_text(path: Path, *, limit: int = MAX_BYTES) -> str:
    """The file's text with plain line ends, however an editor saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit:,} bytes.")
    text = "".join(decode([data]))
    if "\0" in text:
        raise InputError(f"{path}: not a text file, or a damaged one.", hint="Save it as UTF-8.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_stored(model: type[StoredT], text: str, origin: object, what: str) -> StoredT:
    """JSON that this release or an earlier one wrote. The model's `format` is the newest."""
    field = model.model_fields["format"]
    key, newest = field.alias or "format", field.default
    try:
        # First, since a later format may differ in any way.
        versioned = create_model("stored file", version=(int, Field(newest, alias=key)))
        if (found := vars(versioned.model_validate_json(text))["version"]) > newest:
            raise InputError(
                f"{origin}: {what} {key} {found} is newer than this release reads ({newest}).",
                hint="Upgrade ci-toolkit.",
            )
        return model.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise InputError(f"{origin}: not a {what}: {place}: {first['msg']}.") from None


def storable(text: str) -> str:
    """With escapes for what UTF-8 cannot hold, as a file's name or a test's output may."""
    return text.encode(errors="backslashreplace").decode()


def read_data(module_file: str, name: str) -> dict[str, Any]:
    """A TOML file of ours that lies beside a module."""
    return tomllib.loads(Path(module_file).with_name(name).read_text(encoding="utf-8"))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write instead. Readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
