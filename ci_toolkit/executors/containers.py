"""Runs command lines of the toolkit in containers of a derived image."""

import getpass
import os
import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from docker.types import Mount

from ci_toolkit import shipped
from ci_toolkit.executors.command import MODULE_WORDS, CommandLine
from ci_toolkit.executors.engine import SESSION, Container, ContainerSpec, User, connect, explained
from ci_toolkit.executors.host_settings import host_settings
from ci_toolkit.executors.image import PYTHON, TOOLKIT_FOLDER, derive_image
from ci_toolkit.executors.mounts import Mounts, container_path
from ci_toolkit.progress import Progress
from ci_toolkit.redaction import CACHE_TOKEN_VARIABLE
from ci_toolkit.sources.own_output import REDIRECTIONS_VARIABLE, redirections

CACHE_VOLUME = "ci-toolkit-cache"

_WRITTEN_FOLDERS = ("--cache-dir", "--out")
_PASSED_VARIABLES = (
    CACHE_TOKEN_VARIABLE,
    "TSAN_OPTIONS",
    "PYTEST_ADDOPTS",
    "NO_COLOR",
    "FORCE_COLOR",
    "TERM",
    "CI",
    "GITHUB_ACTIONS",
)
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class ContainerHost:
    """An engine with the derived image on it."""

    def __init__(
        self,
        base: str,
        packages: Sequence[str],
        command: CommandLine,
        path_options: Collection[str],
        progress: Progress,
    ) -> None:
        self._client = connect()
        self._path_options = path_options
        self._settings = host_settings(self._client, command.without("--env").words())
        self._image = derive_image(self._client, base, packages, self._settings, progress)
        self._files = {**self._settings.files, **_toolkit_files(), "home/.profile": b""}
        with explained("describe itself"):
            info = self._client.info()
        self.cores = int(info["NCPU"])
        self._user = _calling_user(rootless="rootless" in str(info.get("SecurityOptions")))

    def start(
        self,
        command: CommandLine,
        *,
        variables: dict[str, str] | None = None,
        reads_input: bool = False,
        terminal: bool = False,
    ) -> Container:
        mounts = Mounts()
        directory = mounts.add_project(Path.cwd(), writable=True)
        inner = _moved(command, mounts, self._path_options)
        volumes = []
        if not inner.has("--cache-dir"):
            volumes.append(Mount(f"/{CACHE_VOLUME}", CACHE_VOLUME))
            inner = inner.setting("--cache-dir", f"/{CACHE_VOLUME}")
        variables = {**self._variables(command), **(variables or {})}
        if summary := variables.get("GITHUB_STEP_SUMMARY"):
            Path(summary).touch()
            variables["GITHUB_STEP_SUMMARY"] = mounts.add(Path(summary), writable=True)
        spec = ContainerSpec(
            image=self._image,
            command=[PYTHON, *MODULE_WORDS, *inner.words()],
            network=self._settings.network,
            variables=variables,
            files=self._files,
            mounts=[*mounts.listed(), *volumes],
            directory=directory,
            user=self._user,
            reads_input=reads_input,
            terminal=terminal,
        )
        return Container(self._client, spec)

    def _variables(self, command: CommandLine) -> dict[str, str]:
        asked = [name for name in command.values("--env") if _VARIABLE_NAME.fullmatch(name)]
        passed = [*_PASSED_VARIABLES, "GITHUB_STEP_SUMMARY", *asked]
        return {
            **self._settings.variables,
            # The calling user has no account in the image.
            "HOME": f"{SESSION}/home",
            "USER": _user_name(),
            "LANG": "C.UTF-8",
            REDIRECTIONS_VARIABLE: "\n".join(sorted(redirections())),
            **{name: os.environ[name] for name in passed if name in os.environ},
        }


class ShardContainer:
    """A shard in a container, as `PoolExecutor` wants it."""

    def __init__(self, host: ContainerHost, command: CommandLine) -> None:
        self._container = host.start(command)

    def follow(self, on_line: Callable[[str], None]) -> int | None:
        try:
            for line in self._container.lines(with_stdout=False):
                on_line(line)
            return self._container.wait()
        finally:
            self._container.remove()

    def interrupt(self) -> None:
        self._container.signal("SIGTERM")

    def kill(self) -> None:
        self._container.signal("SIGKILL")


def _calling_user(*, rootless: bool) -> User:
    """Docker Desktop and rootless engines themselves give root's files to the calling user."""
    if sys.platform != "linux" or rootless:
        return User()
    return User(os.getuid(), os.getgid(), tuple(os.getgroups()))


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "user"


def _toolkit_files() -> dict[str, bytes]:
    """This very installation, laid out as in its wheel."""
    folders = {"": shipped.PACKAGE}
    for data in (shipped.RECIPES, shipped.SUPPRESSIONS, shipped.WORKFLOWS):
        folders[f"data/{data.name}/"] = data
    package = f"{TOOLKIT_FOLDER}/ci_toolkit"
    return {
        f"{package}/{prefix}{path.relative_to(folder).as_posix()}": path.read_bytes()
        for prefix, folder in folders.items()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def _moved(command: CommandLine, mounts: Mounts, path_options: Collection[str]) -> CommandLine:
    """Mounts every path that `command` names, and gives it the container's names for them."""
    options = []
    for name, value in command.options:
        if value is not None:
            value = _moved_value(command, name, value, mounts, name in path_options)
        options.append((name, value))
    return replace(
        command,
        options=tuple(options),
        arguments=tuple(_moved_project(argument, mounts) for argument in command.arguments),
    )


def _moved_value(command: CommandLine, name: str, value: str, mounts: Mounts, is_path: bool) -> str:
    path = Path(os.path.expanduser(value))
    is_folder_cache = name == "--remote-cache" and "://" not in value
    if name in _WRITTEN_FOLDERS or (is_folder_cache and command.has("--push")):
        path.mkdir(parents=True, exist_ok=True)  # the engine would create it as root
        return _kept(value, mounts.add(path, writable=True))
    if name == "--lock":  # it is replaced by renaming, so its folder is needed
        path.parent.mkdir(parents=True, exist_ok=True)
        return _kept(value, f"{mounts.add(path.parent, writable=True)}/{path.name}")
    if name == "--source":
        recipe, _, source = value.partition("=")
        return f"{recipe}={_moved_project(source.strip(), mounts)}"
    if name == "--python" and os.path.isfile(path):
        mounts.add(path.resolve().parent.parent)
        return _kept(value, container_path(path.resolve()))
    if (is_path or is_folder_cache) and os.path.exists(path):
        return _kept(value, mounts.add(path))
    return value


def _moved_project(value: str, mounts: Mounts) -> str:
    """`value` may as well be a recipe's name, a version or a URL."""
    path = Path(os.path.expanduser(value))
    return _kept(value, mounts.add_project(path)) if os.path.exists(path) else value


def _kept(given: str, inside: str) -> str:
    """A relative path stays as it was typed if it works there too, since reports record it."""
    return given if os.path.abspath(given) == inside else inside
