"""What all commands that build have in common: their options."""

import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import platformdirs

from ci_toolkit.errors import InputError, MachineError
from ci_toolkit.machine import usable_cores
from ci_toolkit.options import BuildOptions

CommandFunction = Callable[..., int | None]


@dataclass(frozen=True)
class Invocation:
    """The shared options of one command line."""

    build: BuildOptions
    jobs: int | None  # as given; `build.jobs` has the default filled in
    container: str | None
    json: bool

    def require_linux(self) -> None:
        require_linux()


def require_linux() -> None:
    if sys.platform != "linux":
        raise MachineError(
            "Building and testing under ThreadSanitizer need Linux.",
            hint="Add `--container debian:13` to `test` or `build-tsan`, to run it in Docker.",
        )


def _absolute(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    return Path(os.path.abspath(path.expanduser())) if path else None


def _pairs(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in given:
        name, _equals, value = (part.strip() for part in item.partition("="))
        if not name or not value:
            raise click.BadParameter(f"{item!r} is not of the form {option.metavar}.")
        if pairs.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r} is given twice, with different values.")
    return pairs


cache_dir_option = click.option(
    "--cache-dir",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="CI_TOOLKIT_CACHE_DIR",
    default=lambda: platformdirs.user_cache_path("ci-toolkit"),
    callback=_absolute,
    show_envvar=True,
    help="Where builds are kept.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document on standard output."
)

_OPTIONS = (
    click.option(
        "--python",
        metavar="VERSION|PATH",
        help="The CPython to build (default 3.13), or an instrumented one that you have.",
    ),
    click.option(
        "--source",
        "sources",
        multiple=True,
        callback=_pairs,
        metavar="NAME=SOURCE",
        help="Take a recipe from a PATH, a VERSION, a URL or git+URL@REF.",
    ),
    click.option(
        "--prebuilt",
        multiple=True,
        metavar="NAME",
        help="Take this recipe's stock wheel, which is not instrumented.",
    ),
    click.option(
        "--with",
        "requirements",
        multiple=True,
        metavar="REQUIREMENT",
        help="Add a requirement, or replace a detected one of the same name.",
    ),
    click.option(
        "--option",
        "recipe_options",
        multiple=True,
        callback=_pairs,
        metavar="RECIPE.NAME=VALUE",
        help="Set an option of a recipe.",
    ),
    click.option(
        "--lock",
        "lock_file",
        type=click.Path(dir_okay=False, path_type=Path),
        callback=_absolute,
        help="Use the pins in this file, and write new ones to it.",
    ),
    click.option("--refresh", is_flag=True, help="Move git refs and requirements to their newest."),
    click.option(
        "--jobs",
        "-j",
        type=click.IntRange(min=1),
        metavar="N",
        help="How much runs at once. By default, the usable cores.",
    ),
    click.option("--install-deps", is_flag=True, help="Install missing system packages with apt."),
    cache_dir_option,
    click.option(
        "--remote-cache",
        metavar="URL|DIR",
        help="A shared cache to read. Its token goes in CI_TOOLKIT_CACHE_TOKEN.",
    ),
    click.option("--push", is_flag=True, help="Also write to the shared cache."),
    click.option("--container", metavar="IMAGE", help="Run in an image derived from IMAGE."),
    click.option("--dry-run", is_flag=True, help="Show the steps and their keys; build nothing."),
    json_option,
)
_BUILD_FIELDS = (
    "cache_dir python sources prebuilt requirements recipe_options lock_file refresh "
    "install_deps remote_cache push dry_run"
)


def build_options(command: CommandFunction) -> CommandFunction:
    """Adds the shared options, and hands them to the command as its first argument."""

    @functools.wraps(command)
    def with_invocation(
        jobs: int | None, container: str | None, as_json: bool, **given: Any
    ) -> int | None:
        fields = {name: given.pop(name) for name in _BUILD_FIELDS.split()}
        options = BuildOptions(jobs=jobs or usable_cores(), **fields)
        if options.push and not options.remote_cache:
            raise InputError("--push needs --remote-cache.")
        invocation = Invocation(options, jobs, container, as_json)
        if container:
            from ci_toolkit.cli.container import run_in_container

            return run_in_container(invocation, command, given)
        return command(invocation, **given)

    decorated: CommandFunction = with_invocation
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
