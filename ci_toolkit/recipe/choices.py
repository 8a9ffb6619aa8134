"""Applies the chosen values of a recipe's options to its build."""

from collections.abc import Mapping

from packaging.utils import canonicalize_name

from ci_toolkit.errors import InputError, nearest
from ci_toolkit.recipe.catalog import Catalog
from ci_toolkit.recipe.schema import Recipe, Wheel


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


def configured(recipe: Recipe, choices: Mapping[str, str]) -> Recipe:
    build = recipe.build
    env, cflags, apt = dict(build.env), build.cflags, recipe.system.apt
    settings = dict(build.wheel.config_settings)
    for name, option in recipe.options.items():
        variant = option.values[choices.get(f"{recipe.name}.{name}", option.default)]
        env |= variant.env
        cflags += variant.cflags
        apt += variant.apt
        for key, values in variant.config_settings.items():
            settings[key] = settings.get(key, ()) + values
    changes = {"env": env, "cflags": cflags, "wheel": Wheel(config_settings=settings)}
    return recipe.model_copy(
        update={
            "build": build.model_copy(update=changes),
            "system": recipe.system.model_copy(update={"apt": apt}),
        }
    )
