"""Runs specs in containers of a derived image."""

import getpass
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from docker.types import Mount

from ci_toolkit import shipped
from ci_toolkit.executors.engine import SESSION, Confinement, Container, User, connect, explained
from ci_toolkit.executors.host_settings import host_settings
from ci_toolkit.executors.image import PYTHON, TOOLKIT_FOLDER, derive_image
from ci_toolkit.executors.mounts import Mounts, moved
from ci_toolkit.executors.shards import perform_words
from ci_toolkit.progress import Progress
from ci_toolkit.redaction import CACHE_TOKEN_VARIABLE
from ci_toolkit.sanitizer.description import PARTS
from ci_toolkit.sources.own_output import REDIRECTIONS_VARIABLE, redirections
from ci_toolkit.spec.model import OPTIONS, Spec
from ci_toolkit.spec.values import written

CACHE_VOLUME = "ci-toolkit-cache"

_VOLUME_FOLDER = f"/{CACHE_VOLUME}"
_SPEC_FILE = "spec.json"
_PASSED_VARIABLES = (
    CACHE_TOKEN_VARIABLE,
    *(part.variable for part in PARTS.values()),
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

    def __init__(self, spec: Spec, packages: Sequence[str], progress: Progress) -> None:
        assert spec.image is not None
        self._client = connect()
        named = OPTIONS.keys() - {"env"}  # a variable may name a server that only tests know
        addresses = [text for name in named for text in written(getattr(spec, name))]
        self._settings = host_settings(self._client, addresses)
        self._image = derive_image(self._client, spec.image, packages, self._settings, progress)
        self._files = {**self._settings.files, **_toolkit_files(), "home/.profile": b""}
        with explained("describe itself"):
            info = self._client.info()
        self.cores = int(info["NCPU"])
        self._confinement = Confinement.of(info)
        self._user = _calling_user(rootless="rootless" in str(info.get("SecurityOptions")))

    def start(
        self, spec: Spec, variables: dict[str, str] | None = None, **streams: bool
    ) -> Container:
        mounts = Mounts()
        directory = mounts.add_project(Path.cwd(), writable=True)
        inner = carried_spec(spec, mounts)
        in_volume = inner.cache_dir.as_posix() == _VOLUME_FOLDER
        volumes = [Mount(_VOLUME_FOLDER, CACHE_VOLUME)] if in_volume else []
        variables = {**self._variables(spec), **(variables or {})}
        if summary := variables.get("GITHUB_STEP_SUMMARY"):
            Path(summary).touch()
            variables["GITHUB_STEP_SUMMARY"] = mounts.add(Path(summary), writable=True)
        return Container(
            self._client,
            image=self._image,
            command=perform_words(PYTHON, f"{SESSION}/{_SPEC_FILE}"),
            network=self._settings.network,
            variables=variables,
            files={**self._files, _SPEC_FILE: inner.to_json().encode()},
            mounts=[*mounts.listed(), *volumes],
            directory=directory,
            user=self._user,
            lifted=self._confinement,
            **streams,
        )

    def _variables(self, spec: Spec) -> dict[str, str]:
        asked = filter(_VARIABLE_NAME.fullmatch, written(spec.env) + written(spec.build_env))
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


def carried_spec(spec: Spec, mounts: Mounts) -> Spec:
    """As the toolkit in the container must be given it."""
    inner = spec.without("container", "install_deps")
    if sys.platform == "linux" or spec.gives("cache_dir"):
        return moved(inner.replace(cache_dir=spec.cache_dir), mounts)
    # CPython does not build on the case-blind folders that macOS and Windows share.
    return moved(inner, mounts).replace(cache_dir=Path(_VOLUME_FOLDER))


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
    for data in (shipped.DOCS, shipped.RECIPES, shipped.SUPPRESSIONS, shipped.WORKFLOWS):
        folders[f"data/{data.name}/"] = data
    package = f"{TOOLKIT_FOLDER}/ci_toolkit"
    return {
        f"{package}/{prefix}{path.relative_to(folder).as_posix()}": path.read_bytes()
        for prefix, folder in folders.items()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
