"""The folder that tests run in: a copy, so that the checkout is neither written to nor imported."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit.cache.keys import digest_of
from ci_toolkit.cache.trees import remove_tree, walk
from ci_toolkit.environment.model import Environment
from ci_toolkit.errors import InputError
from ci_toolkit.sources import git, local

# Where projects keep their packages.
_PACKAGE_PARENTS = (".", "src", "lib", "python")


@dataclass(frozen=True)
class Workspace:
    cwd: Path
    python_path: tuple[Path, ...]
    digest: str
    repository_path: str


def _overlay(built: Path, copy: Path) -> tuple[Path, ...]:
    """Lays each built package over its source, as a build in place would.

    Then it does not matter which of the two an import finds, and tests inside a package keep
    the ids that they have in the project. Returns the folders that hold such packages.
    """
    parents: dict[Path, None] = {}
    for package in sorted(built.iterdir()):
        if not package.is_dir() or package.suffix == ".dist-info" or package.name == "__pycache__":
            continue
        places = (copy / parent / package.name for parent in _PACKAGE_PARENTS)
        place = next((place for place in places if any(place.glob("*.py"))), None)
        if place is None:
            continue
        parents[place.parent] = None
        for relative, item in walk(package):
            (place / relative).parent.mkdir(parents=True, exist_ok=True)
            (place / relative).unlink(missing_ok=True)
            shutil.copy(item.path, place / relative)
    return tuple(parents)


def _origin(environment: Environment) -> Path | None:
    if not environment.suite.files:
        return environment.source
    folder = environment.recipe.folder / environment.suite.files
    if not folder.is_dir():
        where = environment.recipe.where("suites", environment.suite_name, "files")
        raise InputError(f"{where}: there is no folder {folder}.")
    return folder


@contextlib.contextmanager
def stage(environment: Environment) -> Iterator[Workspace]:
    origin = _origin(environment)
    files = local.fingerprints(origin, local.list_files(origin)) if origin else {}
    scratch = Path(tempfile.mkdtemp(prefix="ci-toolkit-")).resolve()
    try:
        copy = scratch / environment.recipe.name
        copy.mkdir()
        python_path: tuple[Path, ...] = ()
        if origin:
            local.copy_files(origin, files, copy)
            if environment.target_files:
                python_path = _overlay(environment.target_files, copy)
        project = environment.project
        yield Workspace(
            copy, python_path, digest_of(files), git.path_in_repository(project) if project else ""
        )
    finally:
        remove_tree(scratch)
