"""Completes a suite with what its project implies: requirements, tests and arguments."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from ci_toolkit.conventions import UNITTEST_PLUGIN
from ci_toolkit.recipe.catalog import own_folder
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.recipe.project.metadata import repository_of
from ci_toolkit.recipe.project.test_requirements import detect_suite
from ci_toolkit.recipe.schema import Recipe, Suite
from ci_toolkit.recipe.templates import series_of
from ci_toolkit.sources.requirements import Pinned, applicable, name_of

# The names of all that some requirements install together; none if they cannot be resolved.
Installs = Callable[[Sequence[Requirement]], list[str]]


def _by_unittests_loader(suite: Suite, pattern: str = "test*.py") -> Suite:
    """pytest runs them all the same, with a plugin that has unittest's loader choose."""
    modules = ("-o", f"python_files={shlex.quote(pattern)}") if pattern else ()
    args = ("-p", UNITTEST_PLUGIN, *modules, *suite.args)
    return suite.model_copy(update={"kind": "pytest", "args": args})


def _no_tests(folder: Path) -> str:
    if not (folder / "PKG-INFO").is_file():
        return (
            "This project has no tests: no file is named like test_*.py. Add one, or name the "
            "tests after `--`, as pytest takes them."
        )
    address = repository_of(folder)
    return (
        "This sdist has no tests: the project leaves them out of its releases. Run this in a "
        f"checkout of its repository{f' ({address})' if address else ''}, or copy its tests here."
    )


class PlannedSuite:
    def __init__(self, target: Recipe, suite: Suite, python: str) -> None:
        is_open = "kind" not in suite.model_fields_set
        self.suite = suite = _by_unittests_loader(suite) if suite.kind == "unittest" else suite
        self.notes: list[str] = []
        self.without_tests = ""
        self.tools = applicable(known_packages().runner.get(suite.kind, ()), python)
        self.requirements = applicable(suite.requires or (), python)
        self.left_out: tuple[str, ...] = ()
        self._detected = False
        self._tried_older: set[str] = set()
        folder = own_folder(target)
        if not folder or suite.files:
            return
        wants_tests = suite.kind == "pytest" and not suite.tests and "--pyargs" not in suite.args
        if suite.requires is not None and not (wants_tests or is_open):
            return
        found = detect_suite(folder, target.name, series_of(python))
        if suite.requires is None:
            self._detected = True
            self.requirements = applicable(found.requirements, python)
            self.notes += [found.origin, *found.notes] if found.by_origin else found.notes
        if wants_tests:
            chosen = found.selection
            self.left_out = chosen.left_out
            args = (*chosen.args, *suite.args)
            self.suite = suite.model_copy(update={"tests": chosen.tests, "args": args})
            self.without_tests = "" if found.has_tests else _no_tests(folder)
        if is_open and found.unittest:
            self.suite = _by_unittests_loader(self.suite, found.unittest.pattern)
            self.notes.append(
                f"The tests are those that unittest's loader finds, since {found.unittest.sign}. "
                "For pytest's choice, give the suite `kind: pytest`."
            )

    def do_without(self, package: Pinned, installs: Installs) -> bool:
        """Changes the detected requirements behind a package that does not build.

        Each call goes one step further: any version of it, its previous major release, and at
        last none of what needs it. False if nothing is left to change. What the user wrote is
        never second-guessed.
        """
        name = package.name
        behind = [one for one in self.requirements if self._detected and name in installs([one])]
        if not behind:
            return False
        others = [one for one in self.requirements if one not in behind]
        unpinned = [Requirement(name) if name_of(one) == name else one for one in behind]
        older = [*behind, _previous_major(package)]
        failure = f"{package} does not build on this Python, so"
        if unpinned != behind and name not in self._tried_older:
            self.requirements = [*others, *unpinned]
            self.notes.append(f"{failure} the project's pin of it is passed over.")
        elif name not in self._tried_older and installs(older):
            self._tried_older.add(name)
            self.requirements = [*others, *older]
            self.notes.append(f"{failure} {older[-1]} is tried instead.")
        else:
            self.requirements = others
            names = ", ".join(sorted(set(map(name_of, behind))))
            self.notes.append(f"{failure} the tests run without {names}. --refresh tries again.")
        return True


def _previous_major(package: Pinned) -> Requirement:
    major, minor = (*Version(package.version or "0").release, 0)[:2]
    return Requirement(f"{package.name}<{major or f'0.{minor}'}")
