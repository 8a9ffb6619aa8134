"""The parts of a recipe that every kind of build applies: variables, shell steps, rule files."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ci_toolkit.build.layout import SUPPRESSIONS_FOLDER
from ci_toolkit.build.logs import StepLog
from ci_toolkit.build.steps import Step
from ci_toolkit.recipe.templates import SANITIZER, series_of


def recipe_variables(step: Step) -> dict[str, str]:
    build = step.recipe.build
    python = step.needs[0] if step.needs else step
    return {
        "VERSION": step.version,
        "PYTHON_SERIES": series_of(python.version),
        "SANITIZER": SANITIZER,
        **build.env,
        **{name: os.environ[name] for name in build.pass_env if name in os.environ},
    }


def run_script(log: StepLog, step: Step, variables: Mapping[str, str], source: Path) -> None:
    for number, text in enumerate(step.recipe.build.script, start=1):
        command = ["bash", "-e", "-u", "-o", "pipefail", "-c", text]
        summary = next((line for line in text.splitlines() if not line.startswith("#")), "")
        log.run(command, env=variables, cwd=source, doing=f"step {number} ({summary[:50].strip()})")


def keep_suppressions(step: Step, source: Path, tree: Path) -> None:
    """Versions differ in which files they have, so a missing one is no fault."""
    for name in step.recipe.source_suppressions:
        if (source / name).is_file():
            kept = tree / SUPPRESSIONS_FOLDER / step.name / Path(name).name
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, kept)
