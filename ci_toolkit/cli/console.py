"""The two consoles, and the way that foreign text gets onto them."""

import contextlib
import functools
import json
import re
from collections.abc import Callable
from typing import Any

import click
from rich.console import Console, RenderableType
from rich.text import Text

from ci_toolkit.errors import ToolkitError
from ci_toolkit.redaction import redact, secret_values
from ci_toolkit.report.phrases import visible

# No markup, emoji or highlighting: what tests and logs wrote is shown as they wrote it.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_WORKFLOW_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=\[)", re.MULTILINE)
_animation = contextlib.ExitStack()
stop_animation = _animation.close
_own_secrets = functools.cache(secret_values)  # a summary has hundreds of lines


def plain(text: str) -> str:
    """Text that can steer neither a terminal nor GitHub's runner, and holds no secret."""
    return _WORKFLOW_COMMAND.sub(r"\g<0> ", visible(redact(text, _own_secrets())))


def say(text: str, style: str = "") -> None:
    """Progress and advice, on standard error."""
    err.print(Text(plain(text), style))


def warn(text: str) -> None:
    err.print(Text.assemble(("warning: ", "yellow"), plain(text)))


def show_error(error: ToolkitError) -> None:
    err.print(Text.assemble(("error: ", "bold red"), plain(error.message)))
    for line in error.detail.splitlines():
        say(f"  | {line}", "dim")
    if error.hint:
        say(error.hint)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def animate(draw: Callable[[], RenderableType]) -> None:
    """On a terminal, keeps this below what is printed, in place of any earlier animation."""
    stop_animation()
    if err.is_terminal:
        from rich.live import Live

        live = Live(get_renderable=draw, console=err, transient=True, redirect_stdout=False)
        _animation.enter_context(live)
