"""Tells whether a project runs its tests with unittest, whose loader picks others than pytest."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit.recipe.project.metadata import optional_text, read_ini
from ci_toolkit.recipe.project.requirement_files import from_root, split_words
from ci_toolkit.recipe.project.setup_script import SetupScript
from ci_toolkit.recipe.project.test_layout import TestLayout

_PYTEST = re.compile(r"\bpy\.?test\b")
_UNITTEST = re.compile(r"(?:-m\s*unittest|\bunittest-parallel|\bzope[-.]testrunner)\b([^&|;\n]*)")
_IMPORTS_PYTEST = re.compile(r"^(?:import|from) pytest\b", re.MULTILINE)
_OWN_SUITE = re.compile(r"^def (?:load_tests\(|test_suite\(\))", re.MULTILINE)
_PLAIN_TEST = re.compile(r"^(?:async )?def test_(?!suite\(|main\()", re.MULTILINE)


@dataclass(frozen=True)
class UnittestUse:
    sign: str  # a clause, for people
    pattern: str = ""  # of the modules that it discovers


def _pattern(arguments: str) -> str:
    words = split_words(from_root(arguments).replace("--pattern=", "-p "))
    given = (value for flag, value in itertools.pairwise(words) if flag in ("-p", "--pattern"))
    return next(given, "test*.py")


def unittest_use(
    folder: Path, layout: TestLayout, code: str, commands: Mapping[str, Sequence[str]]
) -> UnittestUse | None:
    """`code` is that of the tests. Any sign of pytest wins."""
    lines = [line for some in commands.values() for line in some]
    has_conftest = any(file.name == "conftest.py" for file in layout.files)
    if (
        layout.settings
        or has_conftest
        or _IMPORTS_PYTEST.search(code)
        or any(map(_PYTEST.search, lines))
    ):
        return None
    for origin, some in commands.items():
        if found := _UNITTEST.search("\n".join(some)):
            return UnittestUse(f"the command in {origin} runs it", _pattern(found[1]))
    # The other signs may be left over from before a move to pytest.
    makefile = optional_text(folder / "Makefile")
    if _PLAIN_TEST.search(code) or _PYTEST.search(makefile) or "unittest" not in code:
        return None
    if _OWN_SUITE.search(code):
        return UnittestUse("the test modules make their own suites")
    if _UNITTEST.search(makefile):
        return UnittestUse("the Makefile runs it")
    named = SetupScript(optional_text(folder / "setup.py")).argument("test_suite")
    if named or read_ini(folder / "setup.cfg").has_option("options", "test_suite"):
        return UnittestUse("the project names a test_suite")
    return None
