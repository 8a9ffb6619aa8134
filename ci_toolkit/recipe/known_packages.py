"""Reads known_packages.toml, which explains each of its keys."""

import functools
import re
from fnmatch import fnmatchcase

from pydantic import BaseModel, ConfigDict

from ci_toolkit.textfile import read_data

_IMPORT = re.compile(r"^([ \t]*)(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+(\w+))", re.M)


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=lambda name: name.replace("_", "-"))


class Plugin(_Table):
    settings: str = ""
    tests: str = ""
    unless: str = ""


class Backend(_Table):
    pure: bool = False
    imports_tools: bool = False
    folder_setting: str = ""
    jobs_setting: str = ""
    incremental: bool = False
    full_api: dict[str, str] = {}


class KnownPackages(_Table):
    not_for_tests: tuple[str, ...]
    default_backend: str
    versioned_by_git: tuple[str, ...]
    version_variable: str
    lists_installed_files: str
    without_bytecode: tuple[str, ...]
    backends: dict[str, Backend]
    host_tools: dict[str, dict[str, str]]
    requirement_lists: dict[str, str]
    linter_plugins: dict[str, str]
    runner: dict[str, tuple[str, ...]]
    supported: dict[str, str]
    preferred: dict[str, dict[str, str]]
    modules: dict[str, str]
    plugins: dict[str, Plugin]

    def backend(self, name: str) -> Backend:
        known = (one for module, one in self.backends.items() if re.match(rf"{module}\b", name))
        return next(known, Backend())

    def is_for_tests(self, name: str) -> bool:
        return not any(fnmatchcase(name, pattern) for pattern in self.not_for_tests)


@functools.cache
def known_packages() -> KnownPackages:
    return KnownPackages.model_validate(read_data(__file__, "known_packages.toml"))


def imported_modules(code: str, *, indented: bool) -> set[str]:
    """Top-level names. An indented import may be optional, or may never be reached."""
    return {a or b for indent, a, b in _IMPORT.findall(code) if indented or not indent}
