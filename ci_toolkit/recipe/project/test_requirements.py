"""Finds how a project is tested: the requirements, where they were found, and the tests."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ci_toolkit.recipe.known_packages import imported_modules, known_packages
from ci_toolkit.recipe.project.cibuildwheel import cibuildwheel_settings
from ci_toolkit.recipe.project.metadata import read_metadata, strings
from ci_toolkit.recipe.project.requirement_lists import ProjectLists, RequirementList
from ci_toolkit.recipe.project.test_layout import Selection, TestLayout
from ci_toolkit.recipe.project.unittest_signs import UnittestUse, unittest_use


@dataclass(frozen=True)
class DetectedSuite:
    # By origin, such as "the dependency group 'test'". The project's own extra is `name[extra]`.
    by_origin: dict[str, tuple[str, ...]]
    selection: Selection
    notes: tuple[str, ...]  # on what was passed over
    unittest: UnittestUse | None = None
    has_tests: bool = True

    @property
    def requirements(self) -> tuple[str, ...]:
        return tuple(line for lines in self.by_origin.values() for line in lines)

    @property
    def origin(self) -> str:
        """A sentence for reports."""
        if not self.by_origin:
            return "No test requirements were found. Add any with --with."
        parts = [
            f"{origin} ({', '.join(dict.fromkeys(map(_name, lines)))})"
            for origin, lines in self.by_origin.items()
        ]
        return f"Test requirements come from {' and from '.join(parts)}."


def _name(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def _likely_modules(package: str) -> set[str]:
    """In lower case. Only to match a package that the project lists to a test's import."""
    known = {module for module, line in known_packages().modules.items() if _name(line) == package}
    bare = re.sub(r"^(python-|py-?)|-(python|py)$", "", package)
    return {name.lower().replace("-", "_") for name in (package, bare, *known)}


class _Chooser:
    """Takes the likeliest list, and from elsewhere only what the tests turn out to use."""

    def __init__(self, layout: TestLayout, code: str, present: Iterable[str]) -> None:
        self._layout = layout
        self._code = code
        self._known = known_packages()
        # A module of the project's own is no requirement, whatever else has its name.
        local = {
            file.parent.name if file.stem == "__init__" else file.stem
            for file in layout.files
            if file.parent.name in ("", "src", "test", "tests")
            or (file.stem == "__init__" and file.parent.parent.name in ("", "src", "lib"))
        }
        self._needed = (imported_modules(code, indented=False) | layout.coverage_plugins()) - local
        used = self._needed | imported_modules(code, indented=True) - local
        self._used = {name.lower() for name in used}
        self._present = set(present)
        self._settings = "\n".join(
            f"{key} = {' '.join(strings(value))}" for key, value in layout.settings.items()
        )
        self.chosen: dict[str, tuple[str, ...]] = {}
        self.notes: list[str] = []

    def _add(self, origin: str, lines: Iterable[str]) -> None:
        needed = (line for line in lines if not self._is_idle_linter(_name(line)))
        if kept := tuple(filter(self._fits_runner, needed)):
            self.chosen[origin] = self.chosen.get(origin, ()) + kept
            self._present.update(map(_name, kept))

    def _is_idle_linter(self, package: str) -> bool:
        option = self._known.linter_plugins.get(package)
        return bool(option and option not in self._settings and package not in self._settings)

    def _fits_runner(self, line: str) -> bool:
        wanted = Requirement(line).specifier
        for tool in self._known.runner["pytest"]:
            if (
                _name(tool) == _name(line)
                and (wanted & Requirement(tool).specifier).is_unsatisfiable()
            ):
                self.notes.append(
                    f"The requirement {line} is passed over: the runner needs {tool}."
                )
                return False
        return True

    def _is_used(self, package: str) -> bool:
        return not self._used.isdisjoint(_likely_modules(package))

    def take_main(self, lists: list[RequirementList]) -> None:
        for found in lists:
            self.notes += found.notes
            lines = [
                line
                for line in found.requirements
                if found.for_tests
                or self._known.is_for_tests(_name(line))
                or self._is_used(_name(line))
            ]
            if lines:
                self._add(found.origin, lines)
                return

    def _plugins_in_use(self) -> Iterator[tuple[str, str]]:
        for line in " ".join(strings(self._layout.settings.get("required_plugins"))).split():
            try:
                yield "pytest's settings", str(Requirement(line))
            except InvalidRequirement:
                continue  # pytest will complain
        for name, plugin in self._known.plugins.items():
            if plugin.unless and plugin.unless in self._present:
                continue
            if plugin.settings and re.search(plugin.settings, self._settings, re.MULTILINE):
                yield "pytest's settings", name
            elif plugin.tests and re.search(plugin.tests, self._code):
                yield "what the tests use", name

    def _add_missing(self, origin: str, line: str, lists: list[RequirementList]) -> None:
        """At the version that one of the project's lists asks for, if one does."""
        name = _name(line)
        for found in lists:
            if name not in self._present:
                self._add(found.origin, (one for one in found.requirements if _name(one) == name))
        if name not in self._present:
            self._add(origin, [line])

    def take_used(self, lists: list[RequirementList]) -> None:
        for found in lists:
            for line in found.requirements:
                if self._is_used(_name(line)):
                    self._add_missing(found.origin, line, lists)
        for module in sorted(self._needed & self._known.modules.keys()):
            self._add_missing("what the tests use", self._known.modules[module], lists)
        for origin, line in self._plugins_in_use():
            self._add_missing(origin, line, lists)

    def take_build_tools(self, build_requires: Iterable[str]) -> None:
        """A project's developers have these, so its tests may count on them without saying so."""
        for requirement in map(Requirement, build_requires):
            requirement.specifier = SpecifierSet()  # a build may want an old one, for its ABI
            if self._is_used(canonicalize_name(requirement.name)):
                self._add_missing("what the tests use", str(requirement), [])


def detect_suite(folder: Path, own_name: str, series: str) -> DetectedSuite:
    """`series` is the Python that will run the tests, such as "3.13"."""
    project, layout = ProjectLists(folder, own_name, series), TestLayout(folder)
    commands = {
        "cibuildwheel's settings": strings(cibuildwheel_settings(folder).get("test-command"))
    }
    if project.tox:
        commands[project.tox.file] = project.tox.commands
    selection = layout.selection(own_name, commands)
    metadata = read_metadata(folder)
    present = [own_name, canonicalize_name(metadata.name)]
    present += [_name(line) for line in metadata.dependencies if ";" not in line]
    code = layout.test_code(selection)
    chooser = _Chooser(layout, code, present)
    lists = project.all()
    chooser.take_main(lists)
    chooser.take_used(lists)
    chooser.take_build_tools(metadata.build_requires)
    notes = tuple(dict.fromkeys((*project.notes, *chooser.notes)))
    unittest = unittest_use(folder, layout, code, commands)
    return DetectedSuite(chooser.chosen, selection, notes, unittest, layout.has_tests)
