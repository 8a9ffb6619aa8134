"""Judges an environment by its files: what makes a run incomplete, and what is worth saying."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import PurePosixPath

from ci_toolkit.build.outcome import Outcome, read_outcome
from ci_toolkit.build.steps import Plan, Step
from ci_toolkit.cache.entry import Entry
from ci_toolkit.environment.inventory import InstalledFiles
from ci_toolkit.recipe.schema import RECIPE_FILE, Recipe
from ci_toolkit.sanitizer.description import Sanitizer
from ci_toolkit.wording import listed

TO_ACCEPT = f"To accept that, name it under `build.uninstrumented` in {RECIPE_FILE}."
_MOST_NAMED, _MOST_EXEMPT = 10, 100


def is_excused(recipe: Recipe, *paths: str) -> bool:
    names = {name for path in paths for name in (path, PurePosixPath(path).name)}
    return any(fnmatch(name, glob) for name in names for glob in recipe.build.uninstrumented)


def unseen_in(code: str, sanitizer: Sanitizer) -> str:
    return f"{sanitizer.faults.capitalize()} in {code} would go unseen"


class Checks:
    def __init__(
        self,
        plan: Plan,
        inventory: InstalledFiles,
        built: Mapping[str, Entry],
        sanitizer: Sanitizer,
    ) -> None:
        self._sanitizer = sanitizer
        self.problems: list[str] = []
        self.notes: list[str] = []
        if inventory.needs_gil:
            self.notes.append(
                "These modules do not declare that they are safe without the GIL (Py_mod_gil), so "
                f"importing one turns it on for your users: {', '.join(inventory.needs_gil)}. "
                "Tests here run with the GIL forced off."
            )
        if inventory.stripped:
            stripped = ", ".join(inventory.stripped)
            self.notes.append(f"Stripped of symbols, so reports show offsets: {stripped}.")
        self.notes += [
            f"The source of {owner} exempts these functions from the sanitizer, so "
            f"{sanitizer.faults} in them cannot be seen: {listed(functions, limit=_MOST_EXEMPT)}."
            for owner, functions in inventory.exempt.items()
            if functions
        ]
        for step in plan.steps:
            if not step.prebuilt:
                outcome = read_outcome(built[step.key])
                self.problems += _uninstrumented_files(step, inventory, sanitizer)
                self._judge_objects(step, outcome)
                self._judge_omissions(step, outcome)
                self.notes += (*outcome.notes, *_on_settings(step))
        self.notes += plan.notes
        if plan.choice.is_news:
            self.notes.append(plan.choice.sentence(plan.interpreter.series))

    def _judge_objects(self, step: Step, outcome: Outcome) -> None:
        unseen: dict[str, list[str]] = {}
        accepted = []
        for one in outcome.blind:
            # No compiler can instrument assembly, so there is nothing to ask of the project.
            if one.is_assembly or is_excused(step.recipe, one.name, one.library):
                accepted.append(one.name)
            else:
                unseen.setdefault(one.library, []).append(one.name)
        self.problems += [
            f"{unseen_in(listed(names, limit=_MOST_NAMED), self._sanitizer)}: that part of "
            f"{library} of {step.name} was not compiled with {self._sanitizer.title}. {TO_ACCEPT}"
            for library, names in unseen.items()
        ]
        if accepted:
            names = listed(sorted(set(accepted)), limit=_MOST_NAMED)
            self.notes.append(f"These parts of {step.name} are not instrumented: {names}.")

    def _judge_omissions(self, step: Step, outcome: Outcome) -> None:
        for name in outcome.not_built:
            fact = f"{name} did not compile, and {step.name} was built without it"
            if step.role == "target" and not is_excused(step.recipe, name):
                parts = (f"{fact}, so it was not checked.", outcome.why_not_built, TO_ACCEPT)
                self.problems.append(" ".join(filter(None, parts)))
            else:
                self.notes.append(f"{fact}.")


def _uninstrumented_files(
    step: Step, inventory: InstalledFiles, sanitizer: Sanitizer
) -> Iterator[str]:
    for module in inventory.modules.values():
        excused = is_excused(step.recipe, module.file)
        if module.owner == step.name and not module.instrumented and not excused:
            cause = (
                "it holds Rust code, which is not instrumented"
                if module.file in inventory.rust
                else f"it was not compiled with {sanitizer.title}"
            )
            yield unseen_in(f"{module.file} of {step.name}", sanitizer) + f": {cause}."


def _on_settings(step: Step) -> Iterator[str]:
    if step.external:
        yield (
            "Races may be missed: the interpreter came from --python, and unless it is patched, "
            "CPython's reference counts order threads by accident."
        )
    if step.conda_packages:
        yield (
            "No sanitizer ran: the project has no native code, so it was explored on a plain "
            "free-threaded CPython, with stock wheels. For the instrumented interpreter, leave out "
            f"--explore or add --source cpython={step.series}."
        )
    yield from filter(None, (one.note for one in step.recipe.sanitizers.values()))
    for option, value in step.options.items():
        if note := step.recipe.options[option].values[value].note:
            yield note
