"""`ci-toolkit run` and `ci-toolkit shell`."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path

import click

from ci_toolkit import process
from ci_toolkit.cli import console
from ci_toolkit.cli.build import default_targets, show_build, suite_option
from ci_toolkit.cli.building import Invocation, build_options
from ci_toolkit.cli.dashes import CommandWithArgs

_suppressions_option = click.option(
    "--suppressions",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A suppression file to add to those of the recipes.",
)


def _wait(command: process.Command, variables: dict[str, str]) -> int:
    """Ctrl-C belongs to the command, which may be a debugger. SIGTERM is passed on."""
    child = process.start(command, env=variables, stdin=None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number))
    status = child.wait()
    return 128 - status if status < 0 else status


def _run_inside(
    invocation: Invocation,
    target: str | None,
    suite: str,
    suppressions: Sequence[Path],
    command: Sequence[str],
) -> int:
    targets = default_targets([target])
    if invocation.build.dry_run:
        return show_build(invocation, targets, suite)
    invocation.require_linux()
    from ci_toolkit.cli.progress import live_progress
    from ci_toolkit.environment.interactive import interactive
    from ci_toolkit.pipeline.building import prepare

    with (
        live_progress() as progress,
        prepare(targets[0], invocation.build, progress, suite=suite) as environment,
        interactive(environment, suppressions) as variables,
    ):
        for problem in environment.problems:
            console.warn(problem)
        return _wait([*environment.launcher, *command], variables)


@click.command(cls=CommandWithArgs)
@click.argument("target", required=False)
@suite_option
@_suppressions_option
@build_options
def run(
    invocation: Invocation,
    target: str | None,
    suite: str,
    suppressions: tuple[Path, ...],
    args: tuple[str, ...],
) -> int:
    """Run any command with the instrumented Python first on PATH. Exits with its status.

    \b
    Examples:
      ci-toolkit run numpy -- python stress.py
      ci-toolkit run -- gdb --args python -m pytest tests/test_threads.py
    """
    if not args:
        raise click.UsageError("Name the command after two dashes: run [TARGET] -- COMMAND...")
    return _run_inside(invocation, target, suite, suppressions, args)


@click.command()
@click.argument("target", required=False)
@suite_option
@_suppressions_option
@build_options
def shell(
    invocation: Invocation, target: str | None, suite: str, suppressions: tuple[Path, ...]
) -> int:
    """Start your shell with the instrumented Python first on PATH.

    \b
    Example:
      ci-toolkit shell numpy
    """
    program = os.environ.get("SHELL") or "/bin/sh"
    return _run_inside(invocation, target, suite, suppressions, [program])
