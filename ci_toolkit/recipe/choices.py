"""Applies the chosen sanitizer, and the chosen values of a recipe's options, to its build."""

from collections.abc import Mapping

from ci_toolkit.recipe.schema import Recipe, Variant, Wheel


def configured(recipe: Recipe, choices: Mapping[str, str], sanitizer: str) -> Recipe:
    """Each option's `default` becomes its value. `choices` is like `{"numpy.simd": "on"}`."""
    parts, options = sanitizer.split(","), {}
    for name, option in recipe.options.items():
        applies = option.sanitizer in (None, *parts)
        values = option.values if applies else dict.fromkeys(option.values, Variant())
        value = choices.get(f"{recipe.name}.{name}", option.default)
        options[name] = option.model_copy(update={"default": value, "values": values})
    own = {name: one for name, one in recipe.sanitizers.items() if name in parts}
    build, needs, apt = recipe.build, recipe.needs, recipe.system.apt
    env, cflags, settings = dict(build.env), build.cflags, dict(build.wheel.config_settings)
    for variant in (*(one.values[one.default] for one in options.values()), *own.values()):
        env |= variant.env
        cflags += variant.cflags
        apt += variant.apt
        needs += variant.needs
        for key, words in variant.config_settings.items():
            settings[key] = settings.get(key, ()) + words
    script, rule_files, patches = build.script, recipe.source_suppressions, recipe.source.patches
    for one in own.values():
        script = one.script or script
        rule_files += one.source_suppressions
        patches += one.patches
    wheel = Wheel(config_settings=settings)
    changes = {
        "build": build.model_copy(
            update={"env": env, "cflags": cflags, "wheel": wheel, "script": script}
        ),
        "system": recipe.system.model_copy(update={"apt": apt}),
        "source": recipe.source.model_copy(update={"patches": patches}),
        "source_suppressions": rule_files,
    }
    return recipe.model_copy(
        update={**changes, "needs": needs, "options": options, "sanitizers": own}
    )
