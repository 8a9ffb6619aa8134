"""The two files that `init` writes: a commented recipe, and a workflow that calls ours."""

import json
import os
import textwrap
from pathlib import Path

from ci_toolkit import shipped
from ci_toolkit.recipe.catalog import python_releases, shipped_names
from ci_toolkit.recipe.implied import find_recipe_file, project_name
from ci_toolkit.recipe.project.metadata import read_metadata
from ci_toolkit.recipe.project.test_requirements import detect_suite
from ci_toolkit.recipe.schema import RECIPE_FILE
from ci_toolkit.sources import git

_WORKFLOW = Path(".github/workflows/tsan.yml")
_COMMENT_WIDTH = 96
_RECIPE = """\
{header}
#
# Nothing needs changing: settings that are commented out show what was detected, or an example.
# For completion in an editor, save `ci-toolkit schema` to a file and name it in a first line:
#     # yaml-language-server: $schema=ci-toolkit.schema.json

name: {name}

system:
  # Debian packages that the build needs. --install-deps installs them.
  # apt: [libffi-dev]

build:
  # A build gets none of your shell's compiler variables. Set what it needs here.
  # env: {{USE_SPEEDUPS: "1"}}
  # cflags: [-UNDEBUG]

# Files of rules for races that you accept. `ci-toolkit suppressions suggest` writes such rules.
# suppressions: [tsan-suppressions.txt]

explore:
  # For --explore, which the workflow turns on. Types that you document as belonging to one thread:
  # not-shared: [mypackage.Parser]
  # What must never be called, whatever it would show:
  # skip: [mypackage.Database.drop_*]

suites:
  default:
    kind: {kind}
{requirements_origin}
    # requires: {requires}
{tests_origin}
    # tests: {tests}
    # Arguments for pytest, beside those in its own settings.
    # args: [-m, not slow]
    # Seconds for each test.
    # timeout: 600
"""


def _comment(text: str, indent: str = "") -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    mark = f"{indent}# "
    return textwrap.fill(
        printable,
        _COMMENT_WIDTH,
        initial_indent=mark,
        subsequent_indent=mark,
        break_on_hyphens=False,
    )


def _recipe_text(folder: Path) -> str:
    name, metadata = project_name(folder), read_metadata(folder)
    suite = detect_suite(folder, name, next(iter(python_releases())))
    selection, indent = suite.selection, " " * 4
    built = f"It is built by {metadata.backend}." if metadata.buildable else "It has only tests."
    tests = f"Tests were found by {selection.origin}." if selection.tests else "pytest finds tests."
    return _RECIPE.format(
        header=_comment(f"How ci-toolkit builds and tests {name}. {built}"),
        name=json.dumps(name),
        kind="unittest" if suite.unittest else "pytest",
        requirements_origin=_comment(f"{suite.origin} A list here replaces them.", indent),
        requires=json.dumps(suite.requirements or ["pytest"]),
        tests_origin=_comment(f"{tests} A list here replaces that selection.", indent),
        tests=json.dumps(selection.tests or ["tests"]),
    )


def _workflow_text(folder: Path, place: str) -> str:
    _, _, text = (shipped.WORKFLOWS / "extension.yml").read_text(encoding="utf-8").partition("\n")
    text = f"# Replace OWNER, and replace REF with a commit of ci-toolkit.\n{text}"
    # The template ends inside `with`.
    if place:
        text += f"      working-directory: {json.dumps(place)}\n"
    if read_metadata(folder).versioned_by_git:
        text += "      fetch-depth: 0  # the version comes from git tags\n"
    return text


def _create(path: Path, text: str, remark: str = "") -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return _kept(path)
    return f"Wrote {os.path.relpath(path)}. {remark}".strip()


def _kept(path: Path, why: str = "It is already there.") -> str:
    return f"Did not write {os.path.relpath(path)}. {why}"


def _start_recipe(folder: Path) -> str:
    if existing := find_recipe_file(folder):
        return _kept(existing)
    if (name := project_name(folder)) in shipped_names():
        remark = f"It would take the place of the shipped recipe, by which {name} is built."
        return _kept(folder / RECIPE_FILE, remark)
    return _create(folder / RECIPE_FILE, _recipe_text(folder))


def _start_workflow(folder: Path) -> str:
    # GitHub looks for workflows only at the top of the repository.
    place = git.path_in_repository(folder) if git.checkout_files(folder) else ""
    path = (folder.parents[place.count("/")] if place else folder) / _WORKFLOW
    if os.path.lexists(other_spelling := path.with_suffix(".yaml")):
        return _kept(other_spelling)
    return _create(path, _workflow_text(folder, place), "Fill in its OWNER and REF.")


def write_starter_files(folder: Path) -> list[str]:
    """Says what became of each."""
    return [_start_recipe(folder), _start_workflow(folder)]
