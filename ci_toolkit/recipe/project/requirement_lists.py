"""Every list of requirements that a project keeps for its tests or its development."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ci_toolkit.errors import InputError
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.recipe.project.cibuildwheel import cibuildwheel_settings
from ci_toolkit.recipe.project.metadata import (
    optional_text,
    read_ini,
    read_metadata,
    read_toml,
    strings,
    table,
)
from ci_toolkit.recipe.project.requirement_files import RequirementReader, from_root, split_words
from ci_toolkit.recipe.project.setup_script import SetupScript
from ci_toolkit.recipe.project.tox import ToxEnvironment, read_tox
from ci_toolkit.redaction import redact

# The names of lists, the likeliest first.
_FOR_TESTS = (
    *("test", "tests", "testing", "pytest", "unit-tests", "unittest", "test-unit", "tests-unit"),
    *("test-core", "test-base", "test-required", "test-min"),
)
_FOR_DEVELOPMENT = ("dev", "develop", "development", "devel", "ci")
_REQUIREMENT_FOLDERS = ("requirements", "requirements.d", "ci", ".ci")
_TEST_FOLDERS = ("tests", "test", "testing")
_PIP_INSTALL = re.compile(r"\bpip3? install ([^&|;\n]+)")
_EXTRA_MARKER = re.compile(r"""\bextra\s*==\s*["']([^"']+)["']""")

_Read = Callable[[RequirementReader], list[str]]


@dataclass(frozen=True)
class RequirementList:
    origin: str  # for people, such as "the dependency group 'test'"
    requirements: tuple[str, ...]
    for_tests: bool  # or else for development, with linters and the like
    notes: tuple[str, ...] = ()


def _by_canonical_name(lists: dict[str, Any]) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in lists.items()}


class ProjectLists:
    """An extra of the project itself that only a build can tell is written `own_name[extra]`."""

    def __init__(self, folder: Path, own_name: str, series: str) -> None:
        self._folder = folder
        self._own_name = own_name
        self._pyproject = read_toml(folder / "pyproject.toml")
        self._metadata = read_metadata(folder)
        self._own_names = {own_name, canonicalize_name(self._metadata.name)}
        self._script = SetupScript(optional_text(folder / "setup.py"))
        self._groups = _by_canonical_name(table(self._pyproject, "dependency-groups"))
        self._extras = self._read_extras()
        self.notes: list[str] = []
        self.tox: ToxEnvironment | None = None
        try:
            self.tox = read_tox(folder, series)
        except InputError as error:
            self.notes.append(f"tox's settings are passed over: {error.message}")

    def _read_extras(self) -> dict[str, list[str] | None]:
        """None for an extra whose content is computed."""
        scripted = table(self._script.argument("extras_require"))
        extras: dict[str, Any] = {
            name: lines if isinstance(lines, list) and lines == strings(lines) else None
            for name, lines in scripted.items()
        }
        config = read_ini(self._folder / "setup.cfg")
        if config.has_section("options.extras_require"):
            for name, text in config.items("options.extras_require"):
                extras[name] = (
                    None if (text or "").startswith("file:") else (text or "").split("\n")
                )
        dynamic = table(self._pyproject, "tool", "setuptools", "dynamic", "optional-dependencies")
        extras |= dict.fromkeys(dynamic)
        # An sdist's PKG-INFO has them all, each behind a marker that the planner evaluates.
        for line in self._metadata.dependencies:
            for name in _EXTRA_MARKER.findall(line):
                extras.setdefault(name, None)
        declared = table(self._pyproject, "project", "optional-dependencies")
        return _by_canonical_name(extras) | _by_canonical_name(declared)

    def _group(self, name: str) -> tuple[str, ...]:
        try:
            return resolve_dependency_groups(self._groups, name)
        except (ExceptionGroup, RecursionError) as error:
            first, *_ = getattr(error, "exceptions", [error])
            where = f"{self._folder / 'pyproject.toml'}: the dependency group {name!r}"
            is_line = isinstance(first, InvalidRequirement)
            fault = "holds a line that is no requirement" if is_line else "cannot be read"
            raise InputError(f"{where} {fault}.", detail=redact(str(first))) from None

    def _picked(
        self, extras: Iterable[str], groups: Iterable[str], _: RequirementReader | None = None
    ) -> list[str]:
        defined = [name for name in groups if canonicalize_name(name) in self._groups]
        valid = [name for name in extras if re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name)]
        lines = [f"{self._own_name}[{extra}]" for extra in valid]
        return lines + [line for name in defined for line in self._group(name)]

    def _without_self(
        self, lines: Iterable[str], reader: RequirementReader, seen: set[str]
    ) -> Iterator[str]:
        """With the project's own extras spelled out, where its files allow that."""
        for line in lines:
            requirement = Requirement(line)
            if canonicalize_name(requirement.name) not in self._own_names:
                yield line
                continue
            for extra in sorted(set(map(canonicalize_name, requirement.extras)) - seen):
                seen.add(extra)
                content = self._extras.get(extra)
                if content is None or requirement.marker:
                    marker = f"; {requirement.marker}" if requirement.marker else ""
                    yield f"{self._own_name}[{extra}]{marker}"
                else:
                    inner = reader.lines(strings(content), f"the extra {extra!r}")
                    yield from self._without_self(inner, reader, seen)

    def _cibuildwheel(self, reader: RequirementReader) -> list[str]:
        settings, place = cibuildwheel_settings(self._folder), "cibuildwheel's test-requires"

        def names(key: str) -> list[str]:
            return re.findall(r"[\w.-]+", " ".join(strings(settings.get(key))))

        given = settings.get("test-requires")
        words = split_words(from_root(given)) if isinstance(given, str) else strings(given)
        lines = reader.words(words, place)
        for command in _PIP_INSTALL.findall("\n".join(strings(settings.get("before-test")))):
            lines += reader.words(split_words(command), "cibuildwheel's before-test")
        return lines + self._picked(names("test-extras"), names("test-groups"))

    def _tox(self, reader: RequirementReader) -> list[str]:
        assert self.tox
        lines = reader.lines(self.tox.deps, self.tox.file)
        return lines + self._picked(self.tox.extras, self.tox.groups)

    def _files(self, names: Iterable[str], folders: Iterable[str]) -> Iterator[Path]:
        """Such as test-requirements.txt, requirements/test.txt and tests/requirements.txt."""
        present: dict[str, Path] = {}
        for folder in (".", *_REQUIREMENT_FOLDERS, *_TEST_FOLDERS):
            for path in sorted((self._folder / folder).glob("*")):
                spelled = path.relative_to(self._folder).as_posix().lower().replace("_", "-")
                present[spelled] = path
        stems = [f"{folder}/requirements" for folder in folders]
        for name in names:
            forms = (f"requirements-{name}", f"{name}-requirements", f"requirements.{name}")
            places = ("", *(f"{at}/" for at in (*_REQUIREMENT_FOLDERS, *_TEST_FOLDERS)))
            stems += [place + form for place in places for form in forms]
            stems += [f"requirements/{name}", f"requirements.d/{name}"]
        for stem in stems:
            file = present.get(f"{stem}.txt") or present.get(f"{stem}.in")
            if file and file.is_file():
                yield file

    def _other_tools(self, name: str) -> Iterator[tuple[str, list[str]]]:
        for place, origin in known_packages().requirement_lists.items():
            *tables, key = place.format(name).split(".")
            found = table(self._pyproject, "tool", *tables).get(key)
            # A table has a syntax of its own for versions, so only the names are taken.
            names = [package for package in table(found) if package != "python"]
            yield origin.format(name), names or strings(found)

    def _readers(self, for_tests: bool) -> Iterator[tuple[str, _Read]]:
        names = _FOR_TESTS if for_tests else _FOR_DEVELOPMENT
        for name in names:
            if name in self._groups:
                yield f"the dependency group {name!r}", partial(self._picked, (), [name])
        for name in names:
            if name in self._extras:
                yield f"the extra {name!r}", partial(self._picked, [name], ())
        if for_tests:
            yield "cibuildwheel's settings", self._cibuildwheel
            if self.tox:
                file = self.tox.file
                yield file if "tox" in file else f"tox's settings in {file}", self._tox
        files = list(self._files(names, _TEST_FOLDERS if for_tests else ()))
        if not for_tests and (self._folder / "requirements.txt").is_file():
            files.append(self._folder / "requirements.txt")
        for path in files:
            shown = path.relative_to(self._folder).as_posix()
            yield shown, partial(RequirementReader.file, path=path)
        listed = [found for name in names for found in self._other_tools(name)]
        if for_tests:
            config = read_ini(self._folder / "setup.cfg")
            configured = config.get("options", "tests_require", fallback="") or ""
            listed.append(("tests_require in setup.cfg", configured.split("\n")))
            scripted = strings(self._script.argument("tests_require"))
            listed.append(("tests_require in setup.py", scripted))
        for origin, lines in listed:
            yield origin, partial(RequirementReader.lines, lines=lines, place=origin)

    def all(self) -> list[RequirementList]:
        """The likeliest to be right first."""
        lists: list[RequirementList] = []
        for for_tests in (True, False):
            for origin, read in self._readers(for_tests):
                reader = RequirementReader(self._folder, self._own_name)
                try:
                    lines = dict.fromkeys(self._without_self(read(reader), reader, set()))
                except InputError as error:
                    if not any(earlier.requirements for earlier in lists):
                        raise
                    lines, reader.notes = {}, [error.message]
                if lines or reader.notes:
                    lists.append(
                        RequirementList(origin, tuple(lines), for_tests, tuple(reader.notes))
                    )
        return lists
