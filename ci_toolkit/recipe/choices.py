"""Applies the chosen values of a recipe's options to its build."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from ci_toolkit.errors import InputError, nearest
from ci_toolkit.recipe.catalog import Catalog
from ci_toolkit.recipe.schema import Recipe, Wheel
from ci_toolkit.recipe.templates import expand


def checked_choices(catalog: Catalog, given: Mapping[str, str], origin: str) -> dict[str, str]:
    """`{"numpy.simd": "on"}`, with every name and value known."""
    choices = {}
    for setting, value in given.items():
        written, _, option = setting.rpartition(".")
        name = canonicalize_name(written)
        if not catalog.has(name):
            raise InputError(
                f"{origin}: {setting!r} is not of the form RECIPE.OPTION with a known recipe.",
                hint=nearest(name or option, catalog.names()),
            )
        options = catalog.get(name).options
        if option not in options:
            raise InputError(
                f"{origin}: {name} has no option {option!r}.", hint=nearest(option, options)
            )
        values = {known.lower(): known for known in options[option].values}
        if value.lower() not in values:
            raise InputError(
                f"{origin}: {setting} cannot be {value!r}.", hint=nearest(value, values)
            )
        choices[f"{name}.{option}"] = values[value.lower()]
    return choices


def option_choices(target: Recipe, catalog: Catalog, given: Mapping[str, str]) -> dict[str, str]:
    """`given`, from `--option`, wins over the target's `configure`, and that over its defaults."""
    catalog.in_build_order([target.name])  # loads the recipes that options may name
    as_target = {
        f"{target.name}.{name}": option.target_default
        for name, option in target.options.items()
        if option.target_default is not None
    }
    written = checked_choices(catalog, target.configure, target.where("configure"))
    return as_target | written | checked_choices(catalog, given, "--option")


def configured(recipe: Recipe, choices: Mapping[str, str]) -> Recipe:
    build = recipe.build
    env, cflags, apt = dict(build.env), build.cflags, recipe.system.apt
    settings = dict(build.wheel.config_settings)
    for variant in recipe.variants(choices):
        env |= variant.env
        cflags += variant.cflags
        apt += variant.apt
        for key, values in variant.config_settings.items():
            settings[key] = settings.get(key, ()) + values
    changes = {"env": env, "cflags": cflags, "wheel": Wheel(config_settings=settings)}
    return recipe.model_copy(
        update={
            "build": build.model_copy(update=changes),
            "needs": recipe.needs_with(choices),
            "system": recipe.system.model_copy(update={"apt": apt}),
        }
    )


@dataclass(frozen=True)
class Patch:
    path: Path
    where: str  # the line that names it
    hint: str = ""  # names the option that does without it


def chosen_patches(recipe: Recipe, choices: Mapping[str, str], version: str) -> list[Patch]:
    patches = []
    for name, value in recipe.chosen_values(choices).items():
        values = recipe.options[name].values
        others = (f"--option {recipe.name}.{name}={v}" for v in values if not values[v].patches)
        where = recipe.where("options", name, "values", value)
        hint = next((f"To build without it, add {other}." for other in others), "")
        files = expand(values[value], version).patches
        patches += [Patch(recipe.folder / file, where, hint) for file in files]
    return patches
