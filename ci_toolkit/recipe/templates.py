"""The `${{ name }}` placeholders of recipes."""

import platform
import re
from typing import Any, TypeVar

from pydantic import BaseModel

from ci_toolkit.conventions import DEFAULT_SANITIZER
from ci_toolkit.errors import nearest

_PLACEHOLDER = re.compile(r"\$\{\{\s*([^{}\s]*)\s*\}\}")
_NAMES = ("version", "series", "sanitizer", "arch")

SectionT = TypeVar("SectionT", bound=BaseModel)


def series_of(version: str) -> str:
    """The first two numbers: "3.13" of "3.13.5"."""
    return ".".join(version.split(".")[:2])


def unknown_placeholder(text: str) -> str | None:
    for name in _PLACEHOLDER.findall(text):
        if name not in _NAMES:
            return f"unknown placeholder {name!r}. {nearest(name, _NAMES)}"
    return None


def expand(section: SectionT, version: str, sanitizer: str = DEFAULT_SANITIZER) -> SectionT:
    """A copy of a recipe's section with its placeholders filled in."""
    arch = platform.machine().replace("aarch64", "arm64")
    values = dict(zip(_NAMES, (version, series_of(version), sanitizer, arch), strict=True))

    def fill(value: Any) -> Any:
        if isinstance(value, str):
            return _PLACEHOLDER.sub(lambda found: values[found[1]], value)
        if isinstance(value, tuple):
            return tuple(map(fill, value))
        if isinstance(value, dict):
            return {key: fill(item) for key, item in value.items()}
        if isinstance(value, BaseModel):
            return value.model_copy(update={name: fill(item) for name, item in value})
        return value

    filled: SectionT = fill(section)
    return filled
