"""The recipe of a project folder: its own file, or the one that its packaging files imply."""

import re
from pathlib import Path

from packaging.utils import canonicalize_name

from ci_toolkit import shipped
from ci_toolkit.conventions import INTERPRETER
from ci_toolkit.errors import InputError
from ci_toolkit.recipe.loading import load_recipe
from ci_toolkit.recipe.project.metadata import read_metadata
from ci_toolkit.recipe.schema import RECIPE_FILE, Recipe, Source, Suite

_RECIPE_NAMES = (RECIPE_FILE, RECIPE_FILE.replace(".yaml", ".yml"))


def find_recipe_file(folder: Path) -> Path | None:
    found = sorted(path for path in folder.iterdir() if path.name.lower() in _RECIPE_NAMES)
    if len(found) > 1:
        names = " and ".join(path.name for path in found)
        raise InputError(f"{folder} has two recipes: {names}.", hint="Keep one.")
    return found[0] if found else None


def project_name(folder: Path) -> str:
    """Never the folder's name, which would make a moved project a new one."""
    name = canonicalize_name(read_metadata(folder).name)
    return name if re.fullmatch(r"[a-z0-9][a-z0-9-]*", name) else "project"


def is_project(folder: Path) -> bool:
    return find_recipe_file(folder) is not None or read_metadata(folder).buildable


def implied_recipe(folder: Path) -> Recipe:
    name = project_name(folder)
    own = {"source": Source(), "version": None, "suites": {"default": Suite()}}
    known = shipped.RECIPES / f"{name}.yaml"
    if name == INTERPRETER or not known.is_file():
        return Recipe(name=name).model_copy(update=own).located(folder)
    # A checkout of a library that has a shipped recipe is built the way that recipe says.
    recipe = load_recipe(known)
    rules = tuple(str(recipe.folder / file) for file in recipe.suppressions)
    return recipe.model_copy(update={**own, "suppressions": rules}).located(folder)
