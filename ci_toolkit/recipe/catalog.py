"""Finds recipes by target or by name, and orders them by what they need."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from ci_toolkit import shipped
from ci_toolkit.conventions import DEFAULT_SANITIZER, INTERPRETER
from ci_toolkit.errors import InputError, nearest
from ci_toolkit.recipe.choices import configured
from ci_toolkit.recipe.implied import find_recipe_file, implied_recipe, project_name
from ci_toolkit.recipe.loading import load_recipe
from ci_toolkit.recipe.schema import Recipe, Suite


def shipped_names() -> list[str]:
    return sorted(path.stem for path in shipped.RECIPES.glob("*.yaml"))


@functools.cache
def _load_shipped(name: str) -> Recipe:
    return load_recipe(shipped.RECIPES / f"{name}.yaml")


def python_releases() -> dict[str, str]:
    """The release of each series that is known, the default first."""
    releases = _load_shipped(INTERPRETER).version
    assert isinstance(releases, dict)
    return releases


def is_shipped(recipe: Recipe) -> bool:
    return recipe.folder == shipped.RECIPES


def own_folder(recipe: Recipe) -> Path | None:
    """The source of a recipe that builds a folder; None if it fetches its source."""
    source = recipe.source
    if source.url or source.pypi or source.git or source.debian_source:
        return None
    return Path(os.path.abspath(recipe.folder / os.path.expanduser(source.path or ".")))


def load_target(target: str | None) -> Recipe:
    """A shipped recipe's name wins over a folder of that name, which `./NAME` reaches."""
    target = target or "."
    if target.lower() in shipped_names():
        return _load_shipped(target.lower())
    path = Path(os.path.abspath(os.path.expanduser(target)))
    if path.is_dir():
        file = find_recipe_file(path)
        return load_recipe(file, lambda: project_name(path)) if file else implied_recipe(path)
    if path.suffix.lower() == ".py":
        raise InputError(
            f"{target} is no target.", hint=f"Tests go after two dashes: `test -- {target}`."
        )
    if path.is_file():
        return load_recipe(path, lambda: project_name(path.parent))
    raise InputError(
        f"{target!r} is no shipped recipe, recipe file or project folder.",
        hint=nearest(target, shipped_names()),
    )


def choose_suite(recipe: Recipe, name: str) -> Suite:
    suites = recipe.suites or {"default": Suite()}
    if name == "default" and len(suites) == 1:
        return next(iter(suites.values()))
    if name not in suites:
        raise InputError(f"{recipe.name} has no suite {name!r}.", hint=nearest(name, suites))
    return suites[name]


class Catalog:
    """The recipes that one target can reach: itself, those beside it, and the shipped ones.

    Each comes with its options applied. `given`, from `--option`, wins over the target's
    `configure`, and that over its defaults.
    """

    def __init__(
        self,
        target: Recipe,
        given: Mapping[str, str] | None = None,
        sanitizer: str = DEFAULT_SANITIZER,
    ) -> None:
        self._sanitizer = sanitizer
        self._loaded = {target.name: target}
        self.choices: dict[str, str] = {}
        self.in_build_order([target.name])  # loads the recipes that options may name
        for name, option in target.options.items():
            if option.target_default is not None:
                self.choices[f"{target.name}.{name}"] = option.target_default
        self._choose(target.configure, target.where("configure"))
        self._choose(given or {}, "--option")

    def _choose(self, given: Mapping[str, str], origin: str) -> None:
        for setting, value in given.items():
            written, _, option = setting.rpartition(".")
            name = canonicalize_name(written)
            if not self.has(name):
                raise InputError(
                    f"{origin}: {setting!r} is not of the form RECIPE.OPTION with a known recipe.",
                    hint=nearest(name or option, self.names()),
                )
            options = self.get(name).options
            if option not in options:
                raise InputError(
                    f"{origin}: {name} has no option {option!r}.", hint=nearest(option, options)
                )
            values = {known.lower(): known for known in options[option].values}
            if value.lower() not in values:
                raise InputError(
                    f"{origin}: {setting} cannot be {value!r}.", hint=nearest(value, values)
                )
            self.choices[f"{name}.{option}"] = values[value.lower()]

    def has(self, name: str) -> bool:
        return name in self._loaded or name in shipped_names()

    def names(self) -> set[str]:
        return {*self._loaded, *shipped_names()}

    def get(self, name: str, needed_by: Recipe | None = None) -> Recipe:
        if name not in self._loaded:
            folders = [needed_by.folder] if needed_by and needed_by.file else []
            files = [folder / f"{name}.yaml" for folder in (*folders, shipped.RECIPES)]
            file = next((file for file in files if file.is_file()), None)
            if file is None:
                place = f"{needed_by.where('needs')}: " if needed_by else ""
                beside = (path.stem for folder in folders for path in folder.glob("*.yaml"))
                raise InputError(
                    f"{place}there is no recipe {name!r}.",
                    hint=nearest(name, {*shipped_names(), *beside}),
                )
            is_ours = file.parent == shipped.RECIPES
            recipe = _load_shipped(name) if is_ours else load_recipe(file, lambda: name)
            if recipe.name != canonicalize_name(name):
                raise InputError(f"{recipe.where('name')}: the name should be {name!r}.")
            self._loaded[name] = recipe
        return configured(self._loaded[name], self.choices, self._sanitizer)

    def in_build_order(self, names: Iterable[str]) -> list[Recipe]:
        """The named recipes and all that they need, each after what it needs."""
        ordered: dict[str, Recipe] = {}

        def visit(recipe: Recipe, chain: tuple[str, ...]) -> None:
            chain = (*chain, recipe.name)
            for name in recipe.needs:
                if name in chain:
                    cycle = " -> ".join((*chain[chain.index(name) :], name))
                    raise InputError(f"{recipe.where('needs')}: recipes need each other: {cycle}.")
                if name not in ordered:
                    visit(self.get(name, recipe), chain)
            ordered.setdefault(recipe.name, recipe)

        for name in (INTERPRETER, *names):
            visit(self.get(name), ())
        return list(ordered.values())
