"""What a project's cibuildwheel settings say of its build on Linux. None of it is run."""

import platform
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ci_toolkit.recipe.project.metadata import read_toml, strings, table
from ci_toolkit.recipe.project.requirement_files import split_words

# These choose the tools, or are about cibuildwheel's own installer and output.
_NOT_FOR_US = re.compile(
    r"(?:PIP|UV|CCACHE|SCCACHE|AUDITWHEEL|MACOSX|CARGO|RUSTUP)_\w+|\w*COLORS?|\w*PATH"
    r"|CC|CXX|LD|AR|LDSHARED|HOME|PYTHON\w*|TSAN_OPTIONS"
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# A shell's expansion, a placeholder, or a path in cibuildwheel's container.
_ONLY_THERE = re.compile(r"[$`{\0]|(?:^|[\s=:,]|-[IL])/")
_INSTALL = re.compile(
    r"\b(?:apt(?:-get)?|yum|dnf|apk)\s(?:[^&|;\n]*\s)?(?:install|add)\s([^&|;\n]+)"
)
_HEADERS_PACKAGE = re.compile(r"([a-z0-9][a-z0-9+.-]*)-dev(?:el)?")
_BRACES = re.compile(r"\{([^{}]*)\}")
_MOST_PATTERNS = 1000


def cibuildwheel_settings(folder: Path) -> dict[str, Any]:
    """Those that hold on Linux."""
    for file in ("cibuildwheel.toml", "pyproject.toml"):
        if settings := table(read_toml(folder / file), "tool", "cibuildwheel"):
            return settings | table(settings, "linux")
    return {}


def _selects(selection: Any, identifier: str) -> bool:
    pending = " ".join(strings(selection)).split()
    for _ in range(_MOST_PATTERNS):
        if not pending:
            break
        pattern = pending.pop()
        if braces := _BRACES.search(pattern):
            pending += (pattern.replace(braces[0], one, 1) for one in braces[1].split(","))
        elif fnmatchcase(identifier, pattern):
            return True
    return False


def _values(folder: Path, series: str, key: str) -> list[Any]:
    """A setting for this Python, followed by what overrides add to it."""
    settings = cibuildwheel_settings(folder)
    identifier = f"cp{series.replace('.', '')}t-manylinux_{platform.machine()}"
    values, overrides = [settings.get(key)], settings.get("overrides")
    for override in map(table, overrides if isinstance(overrides, list) else ()):
        if key in override and _selects(override.get("select"), identifier):
            own = [override[key]]
            ways = {"append": values + own, "prepend": own + values}
            values = ways.get(str(table(override, "inherit").get(key)), own)
    return values


def _assignments(setting: Any) -> Iterator[tuple[str, str]]:
    if isinstance(setting, dict):
        for name, value in setting.items():
            yield name, " ".join(strings(value)) if isinstance(value, list) else str(value)
    for word in split_words(" ".join(strings(setting))):
        name, equals, value = word.partition("=")
        if equals:
            yield name, value


def release_variables(folder: Path, series: str) -> dict[str, str]:
    """The variables of the project's released wheels, as far as they mean something here."""
    variables: dict[str, str] = {}
    for setting in _values(folder, series, "environment"):
        for name, written in _assignments(setting):
            # As in CFLAGS="$CFLAGS -DX".
            own = re.compile(rf"\${re.escape(name)}\b|\$\{{{re.escape(name)}\}}")
            value = variables.get(name, "").join(own.split(written)).strip()
            if _NAME.fullmatch(name) and not (
                _NOT_FOR_US.fullmatch(name) or _ONLY_THERE.search(value)
            ):
                variables[name] = value
    return variables


def release_packages(folder: Path, series: str) -> list[tuple[str, ...]]:
    """For each library that is installed before the build, the names that Debian may give it."""
    settings = (
        one for key in ("before-all", "before-build") for one in _values(folder, series, key)
    )
    commands = "\n".join(line for one in settings for line in strings(one)).replace("\\\n", " ")
    words = (word.strip("'\"()") for line in _INSTALL.findall(commands) for word in line.split())
    stems = (found[1] for word in words if (found := _HEADERS_PACKAGE.fullmatch(word.lower())))
    return [
        (f"{stem}-dev",) if stem.startswith("lib") else (f"{stem}-dev", f"lib{stem}-dev")
        for stem in dict.fromkeys(stems)
        if not stem.startswith("python")  # the interpreter is ours
    ]
