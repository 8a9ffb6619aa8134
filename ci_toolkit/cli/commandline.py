"""Reads back the command line that is running, so that it can be run somewhere else."""

import sys
from collections.abc import Sequence

import click

from ci_toolkit.executors.command import CommandLine


def _long_name(option: click.Option) -> str:
    return max(option.opts, key=len)


def _options(command: click.Command) -> list[click.Option]:
    return [parameter for parameter in command.params if isinstance(parameter, click.Option)]


def split_words(command: click.Command, words: Sequence[str]) -> CommandLine:
    """Sorts words that click has accepted. Its own result no longer holds the typed text."""
    known = {name: option for option in _options(command) for name in option.opts}
    options: list[tuple[str, str | None]] = []
    arguments: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            return CommandLine(command.name or "", tuple(options), tuple(arguments), tuple(rest))
        if word.startswith("--"):
            name, joined, value = word.partition("=")
        else:
            name, joined, value = word[:2], word[2:], word[2:]
        option = known.get(name)
        if option is None:
            arguments.append(word)
        elif option.is_flag:
            options.append((_long_name(option), None))
        else:
            options.append((_long_name(option), value if joined else next(rest)))
    return CommandLine(command.name or "", tuple(options), tuple(arguments))


def current_command() -> CommandLine:
    context = click.get_current_context()
    return context.find_object(CommandLine) or split_words(
        context.command, sys.argv[sys.argv.index(context.info_name or "") + 1 :]
    )


def _find(name: str) -> click.Command:
    root = click.get_current_context().find_root()
    assert isinstance(root.command, click.Group)
    command = root.command.get_command(root, name)
    assert command is not None
    return command


def invoke(command: CommandLine) -> int:
    """Runs another command in this process, which keeps the cache token from child processes."""
    root = click.get_current_context().find_root()
    status = root.command.main(command.words(), root.info_name, standalone_mode=False, obj=command)
    return int(status or 0)


def as_command(name: str, command: CommandLine) -> CommandLine:
    """The command `name`, with those of `command`'s options that it has too."""
    known = {_long_name(option) for option in _options(_find(name))}
    options = tuple(item for item in command.options if item[0] in known)
    return CommandLine(name, options, command.arguments)


def path_options() -> set[str]:
    """The current command's options that name a file or folder."""
    options = _options(click.get_current_context().command)
    return {_long_name(option) for option in options if isinstance(option.type, click.Path)}
