"""The commands that build and run no suite: `build-tsan`, `export`, `run` and `shell`."""

import dataclasses
import os
from typing import TYPE_CHECKING

import click

from ci_toolkit.cli import console
from ci_toolkit.cli.command import SpecCommand
from ci_toolkit.cli.progress import progress
from ci_toolkit.errors import ExitCode
from ci_toolkit.spec.model import Spec

if TYPE_CHECKING:
    from ci_toolkit.pipeline.building import BuildResult


def show_steps(result: "BuildResult", spec: Spec) -> int:
    if spec.as_json:
        steps = [dataclasses.asdict(step) for step in result.steps]
        python = {"version": result.python, "reason": result.python_reason}
        console.print_json(
            {"steps": steps, "key": result.key, "problems": result.problems, "python": python}
        )
    elif spec.dry_run:
        width = max(len(step.name) for step in result.steps)
        for step in result.steps:
            why = f" ({step.reasons})" if step.why else ""
            console.out.print(console.plain(f"{step.name:{width}}  {step.key}  {step.status}{why}"))
    result.require_instrumented()
    return ExitCode.CLEAN


@click.command("build-tsan", cls=SpecCommand)
def build_tsan(spec: Spec) -> int:
    """Build targets, and all that they need, with a sanitizer.

    A TARGET is a shipped recipe (cpython, numpy, jaxlib, jax), a recipe file or a project folder.
    The default is the current folder, or cpython outside a project.

    \b
    Examples:
      ci-toolkit build-tsan numpy
      ci-toolkit build-tsan numpy --source numpy=../numpy
      ci-toolkit build-tsan --dry-run --json
    """
    from ci_toolkit.pipeline.building import build

    return show_steps(build(spec, progress), spec)


@click.command("export", cls=SpecCommand, required="out")
def export(spec: Spec) -> int:
    """Write the interpreter as a tarball for Bazel, and the wheels as an index for pip.

    \b
    Examples:
      ci-toolkit export numpy --out exported
      python/bin/python3 -m pip install --index-url file://$PWD/exported/simple numpy
    """
    if spec.dry_run:
        return build_tsan.perform(spec)
    from ci_toolkit.build.export import TARBALL_PREFIX
    from ci_toolkit.pipeline.exporting import build_and_export

    result, exported = build_and_export(spec, progress)
    facts = {
        "tarball": str(exported.tarball),
        "sha256": exported.sha256,
        "prefix": TARBALL_PREFIX,
        "index": exported.index.as_uri(),
    }
    if spec.as_json:
        steps = [dataclasses.asdict(step) for step in result.steps]
        console.print_json({"steps": steps, **facts, "wheels": list(map(str, exported.wheels))})
    else:
        for name, value in facts.items():
            console.out.print(console.plain(f"{name:8} {value}"))
    return ExitCode.CLEAN


def _run_inside(spec: Spec) -> int:
    if spec.dry_run:
        return build_tsan.perform(spec)
    from ci_toolkit.pipeline.wrapping import run_command

    return run_command(spec, progress)


@click.command("run", cls=SpecCommand)
def run(spec: Spec) -> int:
    """Run any command with the instrumented Python first on PATH. Exits with its status.

    \b
    Examples:
      ci-toolkit run numpy -- python stress.py
      ci-toolkit run -- gdb --args python -m pytest tests/test_threads.py
    """
    if not spec.args:
        raise click.UsageError("Name the command after two dashes: run [TARGET] -- COMMAND...")
    return _run_inside(spec)


@click.command("shell", cls=SpecCommand)
def shell(spec: Spec) -> int:
    """Start your shell with the instrumented Python first on PATH.

    \b
    Example:
      ci-toolkit shell numpy
    """
    return _run_inside(spec.replace(args=(os.environ.get("SHELL") or "/bin/sh",)))
