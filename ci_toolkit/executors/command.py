"""A command line of the toolkit, in a form that can be changed and run somewhere else."""

import sys
from dataclasses import dataclass, replace
from typing import Self

# -P keeps the current folder, which is the user's project, out of the toolkit's own imports.
MODULE_WORDS = ("-P", "-m", "ci_toolkit")
DEFAULT_IMAGE = "debian:13"  # of `--executor docker`


@dataclass(frozen=True)
class CommandLine:
    name: str
    options: tuple[tuple[str, str | None], ...] = ()  # long names; a flag has no value
    arguments: tuple[str, ...] = ()
    trailing: tuple[str, ...] | None = None  # what follows `--`

    def has(self, option: str) -> bool:
        return any(name == option for name, _ in self.options)

    def values(self, option: str) -> list[str]:
        return [value for name, value in self.options if name == option and value is not None]

    def without(self, *options: str) -> Self:
        return replace(self, options=tuple(item for item in self.options if item[0] not in options))

    def setting(self, option: str, value: object = None) -> Self:
        """With this option given once."""
        item = (option, None if value is None else str(value))
        return replace(self, options=(*self.without(option).options, item))

    def words(self) -> list[str]:
        options = [name if value is None else f"{name}={value}" for name, value in self.options]
        trailing = [] if self.trailing is None else ["--", *self.trailing]
        return [self.name, *options, *self.arguments, *trailing]

    def program(self) -> list[str]:
        """The words that run it with this very installation of the toolkit."""
        return [sys.executable, *MODULE_WORDS, *self.words()]
