"""The two consoles, and the way that foreign text gets onto them."""

import json
import re
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from ci_toolkit.errors import ToolkitError
from ci_toolkit.redaction import redact

# No markup, emoji or highlighting: what tests and logs wrote is shown as they wrote it.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WORKFLOW_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=\[)", re.MULTILINE)


def plain(text: str) -> str:
    """Text that can steer neither a terminal nor GitHub's runner, and holds no secret."""
    text = _COLOUR.sub("", redact(text))
    text = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return _WORKFLOW_COMMAND.sub(r"\g<0> ", text)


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
