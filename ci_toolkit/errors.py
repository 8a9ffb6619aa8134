"""Errors that users see. Each class carries its exit code; the entry point prints them."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    CLEAN = 0
    FAILED = 1
    USAGE = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


class ToolkitError(Exception):
    """Says what happened (`message`), shows evidence (`detail`) and says what to do (`hint`)."""

    exit_code = ExitCode.INCOMPLETE

    def __init__(self, message: str, *, hint: str = "", detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.detail = detail


class InputError(ToolkitError):
    """An option or a file that the user wrote is wrong."""

    exit_code = ExitCode.USAGE


class MachineError(ToolkitError):
    """The machine lacks something."""


class SourceError(ToolkitError):
    """A source or a requirement could not be had."""


class BuildError(ToolkitError):
    """A build step failed, or made something that cannot be trusted."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name closest to a mistyped one, or lists them all."""
    names = sorted(valid)
    close = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.6)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else ""
