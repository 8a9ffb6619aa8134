"""What a source tree says of itself in its packaging files. None of its code is run."""

import configparser
import re
import tomllib
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import ValidationError

from ci_toolkit.errors import InputError
from ci_toolkit.events import Record
from ci_toolkit.recipe.known_packages import imported_modules, known_packages
from ci_toolkit.recipe.project.setup_script import SetupScript
from ci_toolkit.textfile import read_text

_MAX_BYTES = 8 * 1024 * 1024


class Metadata(Record):
    name: str = ""
    version: str = ""
    requires_python: str = ""
    dependencies: tuple[str, ...] = ()  # may lack those that only a build reveals
    buildable: bool = False
    backend: str = known_packages().default_backend
    backend_path: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()
    versioned_by_git: bool = False


def optional_text(path: Path) -> str:
    return read_text(path, limit=_MAX_BYTES) if path.is_file() else ""


def read_toml(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return tomllib.loads(optional_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from None


def read_ini(path: Path) -> configparser.ConfigParser:
    """Empty if there is no such file."""
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    try:
        parser.read_string(optional_text(path), source=path.name)
    except configparser.Error as error:
        raise InputError(f"{path}: {' '.join(error.message.split())}") from None
    return parser


def table(data: Any, *keys: str) -> dict[str, Any]:
    """The table at `keys`, or an empty one."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def strings(value: Any) -> list[str]:
    """The texts in a setting that may be one text or a list."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)]


def read_core_metadata(path: Path) -> Metadata:
    """From an sdist's PKG-INFO or a wheel's METADATA. Extras keep their `extra` markers."""
    headers = HeaderParser().parsestr(optional_text(path))
    return Metadata(
        name=headers.get("Name", ""),
        version=headers.get("Version", ""),
        requires_python=headers.get("Requires-Python", ""),
        dependencies=tuple(headers.get_all("Requires-Dist", [])),
    )


def repository_of(folder: Path) -> str:
    """The address that the project gives for its source, if any."""
    headers = HeaderParser().parsestr(optional_text(folder / "PKG-INFO"))
    links = [line.partition(",")[::2] for line in headers.get_all("Project-URL", [])]
    links += table(read_toml(folder / "pyproject.toml"), "project", "urls").items()
    links.append(("home", headers.get("Home-page", "")))
    for wanted in ("source|repo|code|git", "home"):
        for label, address in links:
            found = re.fullmatch(r"\s*(https://[\w./~-]+)\s*", str(address))
            if found and re.search(wanted, label, re.IGNORECASE):
                return found[1]
    return ""


def _interpreter_version(folder: Path) -> str:
    found = re.search(
        r'#define PY_VERSION\s+"([^"+]+)', optional_text(folder / "Include/patchlevel.h")
    )
    return found[1] if found else ""


def _with_extras(project: dict[str, Any]) -> list[str]:
    """The dependencies as core metadata spells them, each extra's behind its marker."""
    lines = [str(Requirement(line)) for line in project.get("dependencies", [])]
    for extra, requirements in table(project, "optional-dependencies").items():
        for requirement in map(Requirement, requirements):
            marker, requirement.marker = requirement.marker, None
            condition = f"({marker}) and " if marker else ""
            lines.append(f"{requirement} ; {condition}extra == {extra!r}")
    return lines


def _legacy_build_requirements(script: str) -> list[str]:
    """A setup.py with no [build-system] expects what it imports to be installed."""
    known, backend = known_packages().modules, known_packages().default_backend.partition(".")[0]
    imported = sorted(imported_modules(script, indented=False) & known.keys())
    return list(dict.fromkeys([backend, *(known[module] for module in imported)]))


def read_metadata(folder: Path) -> Metadata:
    pyproject_file = folder / "pyproject.toml"
    pyproject = read_toml(pyproject_file)
    project, system = table(pyproject, "project"), table(pyproject, "build-system")
    released = read_core_metadata(folder / "PKG-INFO")
    config = read_ini(folder / "setup.cfg")
    script = optional_text(folder / "setup.py")
    arguments = SetupScript(script)
    packaging_text = optional_text(pyproject_file) + optional_text(folder / "setup.cfg") + script
    build_requires = system.get("requires", _legacy_build_requirements(script))
    try:
        return Metadata(
            name=project.get("name")
            or released.name
            or table(pyproject, "tool", "poetry").get("name")
            or config.get("metadata", "name", fallback="")
            or "".join(strings(arguments.argument("name"))),
            version=project.get("version") or released.version or _interpreter_version(folder),
            requires_python=project.get("requires-python")
            or released.requires_python
            or config.get("options", "python_requires", fallback="")
            or "".join(strings(arguments.argument("python_requires"))),
            dependencies=released.dependencies or tuple(_with_extras(project)),
            buildable=bool(project or system or script),
            backend=system.get("build-backend", known_packages().default_backend),
            backend_path=system.get("backend-path", ()),
            build_requires=tuple(str(Requirement(line)) for line in build_requires),
            versioned_by_git=not released.version
            and any(re.search(sign, packaging_text) for sign in known_packages().versioned_by_git),
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{pyproject_file}: {first['loc'][0]}: {first['msg']}.") from None
    except (InvalidRequirement, TypeError) as error:
        raise InputError(f"{pyproject_file}: a requirement is not valid: {error}") from None
