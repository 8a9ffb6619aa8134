"""Applies the chosen values of a recipe's options to its build."""

from collections.abc import Mapping

from ci_toolkit.recipe.patches import Patch
from ci_toolkit.recipe.schema import Recipe, Wheel
from ci_toolkit.recipe.templates import expand


def configured(recipe: Recipe, choices: Mapping[str, str]) -> Recipe:
    """Each option's `default` becomes its value. `choices` is like `{"numpy.simd": "on"}`."""
    build, needs, apt = recipe.build, recipe.needs, recipe.system.apt
    env, cflags, settings = dict(build.env), build.cflags, dict(build.wheel.config_settings)
    options = {}
    for name, option in recipe.options.items():
        value = choices.get(f"{recipe.name}.{name}", option.default)
        options[name], variant = option.model_copy(update={"default": value}), option.values[value]
        env |= variant.env
        cflags += variant.cflags
        apt += variant.apt
        needs += variant.needs
        for key, values in variant.config_settings.items():
            settings[key] = settings.get(key, ()) + values
    changes = {"env": env, "cflags": cflags, "wheel": Wheel(config_settings=settings)}
    build, system = build.model_copy(update=changes), recipe.system.model_copy(update={"apt": apt})
    return recipe.model_copy(
        update={"build": build, "needs": needs, "system": system, "options": options}
    )


def chosen_patches(recipe: Recipe, version: str) -> list[Patch]:
    patches = []
    for name, option in recipe.options.items():
        values, value = option.values, option.default
        others = (f"--option {recipe.name}.{name}={v}" for v in values if not values[v].patches)
        where = recipe.where("options", name, "values", value)
        hint = next((f"To build without it, add {other}." for other in others), "")
        files = expand(values[value], version).patches
        patches += [Patch(recipe.folder, file, where, hint) for file in files]
    return patches
