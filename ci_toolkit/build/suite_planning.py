"""Completes a suite with what its project implies: requirements, tests and arguments."""

from collections.abc import Callable, Iterable

from packaging.requirements import Requirement

from ci_toolkit.recipe.catalog import own_folder
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.recipe.schema import Recipe, Suite
from ci_toolkit.recipe.templates import series_of
from ci_toolkit.recipe.test_requirements import detect_suite
from ci_toolkit.sources.requirements import Pinned, applicable, name_of


class PlannedSuite:
    def __init__(self, target: Recipe, suite: Suite, python: str) -> None:
        self.suite = suite
        self.notes: list[str] = []
        self.tools = applicable(known_packages().runner.get(suite.kind, ()), python)
        self.requirements = applicable(suite.requires or (), python)
        self._detected = False
        folder = own_folder(target)
        if not folder or suite.files:
            return
        wants_tests = suite.kind == "pytest" and not suite.tests and "--pyargs" not in suite.args
        if suite.requires is not None and not wants_tests:
            return
        found = detect_suite(folder, target.name, series_of(python))
        if suite.requires is None:
            self._detected = True
            self.requirements = applicable(found.requirements, python)
            self.notes += [found.origin, *found.notes] if found.by_origin else found.notes
        if wants_tests:
            chosen = found.selection
            args = (*chosen.args, *suite.args)
            self.suite = suite.model_copy(update={"tests": chosen.tests, "args": args})

    def do_without(self, package: Pinned, brings: Callable[[Requirement], Iterable[str]]) -> bool:
        """Loosens or drops the detected requirements behind a package that does not build.

        `brings` names what one requirement installs. False if there is nothing to change: what
        the user wrote is never second-guessed.
        """
        if not self._detected:
            return False
        failure = f"{package.name} {package.version} does not build on this Python, so"
        pinned = [r for r in self.requirements if name_of(r) == package.name and r.specifier]
        if pinned:
            kept = [one for one in self.requirements if one not in pinned]
            self.requirements = [*kept, Requirement(package.name)]
            self.notes.append(f"{failure} another version of it is used.")
            return True
        behind = [one for one in self.requirements if package.name in brings(one)]
        self.requirements = [one for one in self.requirements if one not in behind]
        if behind:
            names = ", ".join(sorted(set(map(name_of, behind))))
            self.notes.append(f"{failure} the tests run without {names}. --refresh tries again.")
        return bool(behind)
