"""Applies the chosen values of a recipe's options to its build."""

from collections.abc import Mapping

from ci_toolkit.recipe.schema import Recipe, Wheel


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
