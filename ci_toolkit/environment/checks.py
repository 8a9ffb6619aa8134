"""Judges an environment by its files: what makes a run incomplete, and what is worth saying."""

from fnmatch import fnmatch

from ci_toolkit.build.steps import Plan, Step
from ci_toolkit.environment.inventory import Inventory


def _uninstrumented(step: Step, inventory: Inventory) -> list[str]:
    found = []
    for module in inventory.modules:
        excused = any(fnmatch(module.file, glob) for glob in step.recipe.build.uninstrumented)
        if module.owner == step.name and not module.instrumented and not excused:
            cause = (
                "it holds Rust code, which is not instrumented"
                if module.file in inventory.rust
                else "it was not compiled with ThreadSanitizer"
            )
            found.append(f"Races in {module.file} of {step.name} would go unseen: {cause}.")
    return found


def problems(plan: Plan, inventory: Inventory) -> tuple[str, ...]:
    return tuple(
        problem
        for step in plan.steps
        if not step.prebuilt
        for problem in _uninstrumented(step, inventory)
    )


def notes(plan: Plan, inventory: Inventory) -> tuple[str, ...]:
    found = [
        f"{name} does not declare that it is safe without the GIL (Py_mod_gil), so importing it "
        "turns the GIL on for its users. Tests here run with the GIL forced off."
        for name in inventory.needs_gil
    ]
    if inventory.stripped:
        found.append(
            f"Stripped of symbols, so reports show offsets: {', '.join(inventory.stripped)}."
        )
    return (*found, *plan.notes)
