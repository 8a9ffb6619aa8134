"""`ci-toolkit build-tsan`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import click

from ci_toolkit.cli import console
from ci_toolkit.cli.building import Invocation, build_options
from ci_toolkit.errors import BuildError, ExitCode

suite_option = click.option(
    "--suite", default="default", metavar="NAME", help="The suite whose requirements to install."
)


def default_targets(targets: Sequence[str | None]) -> Sequence[str | None]:
    """The current folder if it is a project, and otherwise the interpreter alone."""
    from ci_toolkit.recipe.implied import is_project
    from ci_toolkit.runfolder import INTERPRETER

    named = [target for target in targets if target]
    return named or ["." if is_project(Path.cwd()) else INTERPRETER]


def show_build(invocation: Invocation, targets: Sequence[str | None], suite: str) -> int:
    """Builds, or only plans under `--dry-run`, and prints the steps."""
    invocation.require_linux()
    from ci_toolkit.build.graph import one_line
    from ci_toolkit.cli.progress import live_progress
    from ci_toolkit.pipeline.building import build

    with live_progress() as progress:
        result = build(targets, invocation.build, progress, suite=suite)
    if invocation.json:
        steps = [dataclasses.asdict(step) for step in result.steps]
        console.print_json({"steps": steps, "key": result.key, "problems": result.problems})
    elif invocation.build.dry_run:
        width = max(len(step.name) for step in result.steps)
        for step in result.steps:
            why = f" ({one_line(step.why)})" if step.why else ""
            console.out.print(console.plain(f"{step.name:{width}}  {step.key}  {step.status}{why}"))
    if result.problems:
        raise BuildError("The build is not fully instrumented.", detail="\n".join(result.problems))
    return ExitCode.CLEAN


@click.command("build-tsan")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@suite_option
@build_options
def build_tsan(invocation: Invocation, targets: tuple[str, ...], suite: str) -> int:
    """Build targets, and all that they need, with ThreadSanitizer.

    A TARGET is a shipped recipe (cpython, numpy, jaxlib, jax), a recipe file or a project folder.
    The default is the current folder, or cpython outside a project.

    \b
    Examples:
      ci-toolkit build-tsan numpy
      ci-toolkit build-tsan numpy --source numpy=../numpy
      ci-toolkit build-tsan --dry-run --json
    """
    return show_build(invocation, default_targets(targets), suite)
