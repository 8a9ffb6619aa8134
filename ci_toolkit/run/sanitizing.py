"""How the sanitizer is set for one run: the caller's settings over those of the recipes."""

from dataclasses import dataclass

from ci_toolkit.environment.model import Environment
from ci_toolkit.errors import InputError
from ci_toolkit.records import RuleRecord
from ci_toolkit.run.inputs import CallerInputs
from ci_toolkit.sanitizer.options import accept, meant_for, parse_options, run_options
from ci_toolkit.sanitizer.suppressions import load_rules, type_of
from ci_toolkit.spec.model import Spec


@dataclass(frozen=True)
class Sanitizing:
    options: dict[str, str]  # without those that hold paths
    rules: tuple[RuleRecord, ...]
    notes: tuple[str, ...]


def sanitizing_for(environment: Environment, options: Spec, inputs: CallerInputs) -> Sanitizing:
    origin = f"suite {environment.suite_name!r}"
    suite, sanitizer = environment.suite, environment.sanitizer
    written = parse_options(" ".join(suite.env.get(one, "") for one in sanitizer.variables), origin)
    recipe = accept(written | meant_for(sanitizer, suite.sanitizer_options), origin, sanitizer)
    if recipe.suppression_file:
        raise InputError(f"{origin}: name suppression files under the recipe's `suppressions`.")
    loaded = load_rules([*inputs.suppression_files, *environment.suppression_files])
    rules = {record.rule: record for record in (*options.replay.rules, *loaded.rules)}
    return Sanitizing(
        options=run_options({**recipe.options, **inputs.sanitizer_options}, sanitizer),
        rules=tuple(one for one in rules.values() if type_of(one) in sanitizer.rule_types),
        notes=(*recipe.notes, *loaded.warnings),
    )
