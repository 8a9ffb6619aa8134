"""The entry point: finds the command, and is the one place where errors become exit codes."""

import errno
import gc
import importlib
import os
import signal
import sys
from typing import NoReturn

import click

from ci_toolkit import __version__
from ci_toolkit.errors import ExitCode, MachineError, ToolkitError, nearest

# Each module is imported only when its command is used, which keeps start-up short.
_COMMANDS = {
    "test": "test:test",
    "report": "report:report",
    "show": "show:show",
    "repro": "repro:repro",
    "build-tsan": "build:build_tsan",
    "run": "build:run",
    "shell": "build:shell",
    "export": "build:export",
    "suppressions": "suppressions:suppressions",
    "cache": "cache:cache",
    "doctor": "doctor:doctor",
    "init": "init:init",
    "schema": "init:schema",
    "completion": "init:completion",
    "workflow": "workflow:workflow",
    "perform": "perform:perform",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing:
                return None
            raise click.UsageError(
                f"No such command {cmd_name!r}. {nearest(cmd_name, _COMMANDS)}", ctx
            )
        module, name = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(f"ci_toolkit.cli.{module}"), name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ci-toolkit")
def cli() -> None:
    """Find the data races that your tests reach under free-threaded Python.

    \b
    Examples:
      ci-toolkit test                 build this project with ThreadSanitizer and test it
      ci-toolkit test --threads 4     run each test in four threads at once
      ci-toolkit report ci-logs.zip   list each race in any sanitizer log once
    """
    from ci_toolkit.cli.console import stop_animation

    click.get_current_context().call_on_close(stop_animation)


def _as_toolkit_error(error: Exception) -> ToolkitError:
    if isinstance(error, ToolkitError):
        return error
    if not isinstance(error, OSError):
        import traceback

        # Left to Python, it would exit with 1, which says that the user's code has a race.
        return ToolkitError(
            "This is a bug in ci-toolkit, and says nothing about your code.",
            detail="".join(traceback.format_exception(error)),
            hint="Please report it, with the lines above.",
        )
    place = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return MachineError(
            f"The disk is full{place}.",
            hint="Free some space, for example with `ci-toolkit cache prune`, and run again.",
        )
    return MachineError(f"{error.strerror or error}{place}.")


def _run() -> int:
    """A command returns its exit code, or None for 0."""
    try:
        return int(cli.main(prog_name="ci-toolkit", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return ExitCode.USAGE
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        return ExitCode.INTERRUPTED
    except Exception as error:
        from ci_toolkit.cli.console import show_error

        failure = _as_toolkit_error(error)
        show_error(failure)
        return failure.exit_code


def main() -> NoReturn:
    # Schedulers and CI cancel with either, also where a shell has left SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    # Most objects here are modules and a report's frames, which are never garbage.
    gc.set_threshold(100_000)
    code = _run()
    gc.freeze()  # or the interpreter would search them once more as it ends
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(code)
