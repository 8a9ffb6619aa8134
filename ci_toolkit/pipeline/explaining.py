"""Finds the step that `cache why` is asked about."""

from pathlib import Path

from packaging.utils import canonicalize_name

from ci_toolkit.build.compiling.graph import StepResult
from ci_toolkit.errors import InputError, nearest
from ci_toolkit.pipeline.building import build
from ci_toolkit.progress import Progress
from ci_toolkit.recipe.catalog import load_target, shipped_names
from ci_toolkit.recipe.implied import is_project
from ci_toolkit.spec.model import Spec


def step_and_targets(spec: Spec) -> tuple[str, tuple[str, ...]]:
    """The step's own name, and the targets whose builds may have it, the likeliest first."""
    name = canonicalize_name(spec.step)
    is_target = name in shipped_names() or Path(spec.step).exists()
    in_project = is_project(Path.cwd())
    if in_project and name == load_target(".").name:
        is_target = False  # the project, and not its package's folder of the same name
    # The project may choose other versions or options for a recipe than the recipe alone has.
    targets = (spec.target,) if spec.target else (".",) * in_project + (spec.step,) * is_target
    return load_target(spec.step).name if is_target else name, targets


def explain(spec: Spec, progress: Progress) -> StepResult:
    wanted, targets = step_and_targets(spec)
    steps: dict[str, StepResult] = {}
    for target in targets:
        planned = build(spec.replace(target=target, dry_run=True), progress)
        steps |= {step.name: step for step in planned.steps}
        if wanted in steps:
            return steps[wanted]
    raise InputError(
        f"No step is called {spec.step!r}.",
        hint=f"{nearest(spec.step, {*steps, *shipped_names()})} For a project, add its folder.",
    )
