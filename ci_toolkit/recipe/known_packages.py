"""Reads known_packages.toml, the one place outside recipes that names packages."""

import functools
import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel, Field

_IMPORT = re.compile(r"^([ \t]*)(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+(\w+))", re.M)


class Plugin(BaseModel):
    settings: str = ""
    tests: str = ""
    unless: str = ""


class KnownPackages(BaseModel):
    not_for_tests: tuple[str, ...] = Field(alias="not-for-tests")
    linter_plugins: dict[str, str] = Field(alias="linter-plugins")
    runner: dict[str, tuple[str, ...]]
    preferred: dict[str, dict[str, str]]
    modules: dict[str, str]
    plugins: dict[str, Plugin]

    def is_for_tests(self, name: str) -> bool:
        return not any(fnmatchcase(name, pattern) for pattern in self.not_for_tests)


@functools.cache
def known_packages() -> KnownPackages:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return KnownPackages.model_validate(tomllib.loads(text))


def imported_modules(code: str, *, indented: bool) -> set[str]:
    """Top-level names. An indented import may be optional, or may never be reached."""
    return {a or b for indent, a, b in _IMPORT.findall(code) if indented or not indent}
