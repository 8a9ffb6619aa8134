"""The static cache that is read by default. Only the digests that ship with it are trusted."""

import os
from pathlib import Path

from ci_toolkit.events import Record
from ci_toolkit.textfile import parse_stored, read_text

VARIABLE = "CI_TOOLKIT_PUBLIC_CACHE"
_SHIPPED = Path(__file__).with_name("public.json")
_MAX_BYTES = 4 * 1024 * 1024


class PublicCache(Record):
    format: int = 1
    address: str  # empty for none
    digests: dict[str, str]  # of each pointer and pin, by file name. A pointer has its archive's.


def public_cache() -> PublicCache:
    path = Path(os.environ.get(VARIABLE) or _SHIPPED)
    text = read_text(path, limit=_MAX_BYTES)
    return parse_stored(PublicCache, text, str(path), "description of a cache")
