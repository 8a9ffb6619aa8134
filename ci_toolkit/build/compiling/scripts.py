"""The parts of a recipe that every kind of build applies: variables, shell steps, rule files."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_toolkit.build.compiling.logs import StepLog
from ci_toolkit.build.layout import SUPPRESSIONS_FOLDER
from ci_toolkit.build.planning.keys import build_variables
from ci_toolkit.build.steps import Step
from ci_toolkit.conventions import DEFAULT_SANITIZER


def recipe_variables(step: Step) -> dict[str, str]:
    sanitizer = step.wanted.inputs.get("sanitizer", DEFAULT_SANITIZER)
    ours = {"VERSION": step.version, "PYTHON_SERIES": step.series, "SANITIZER": sanitizer}
    return ours | build_variables(step.recipe)


def run_script(
    log: StepLog,
    step: Step,
    variables: Mapping[str, str],
    source: Path,
    through: Sequence[str] = (),
) -> None:
    for number, text in enumerate(step.recipe.build.script, start=1):
        command = [*through, "bash", "-e", "-u", "-o", "pipefail", "-c", text]
        summary = next((line for line in text.splitlines() if not line.startswith("#")), "")
        log.run(command, env=variables, cwd=source, doing=f"step {number} ({summary[:50].strip()})")


def keep_suppressions(step: Step, source: Path, tree: Path) -> None:
    """Versions differ in which files they have, so a missing one is no fault."""
    for name in step.recipe.source_suppressions:
        if (source / name).is_file():
            kept = tree / SUPPRESSIONS_FOLDER / step.name / Path(name).name
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, kept)
