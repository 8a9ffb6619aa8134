"""Lays a built wheel over a copy of its source, as a build in place would.

Then it does not matter which of the two an import finds, and tests inside a package keep the ids
that they have in the project.
"""

import filecmp
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ci_toolkit.cache.trees import remove_tree, walk

_ROOT = PurePosixPath()
_MARK = "__init__.py"
# These may mirror a package's name without being its source.
_ASIDE = re.compile(r"\..*|tests?|testing|docs?|examples?|bench\w*|stubs|typings|build")
_METADATA_SUFFIXES = (".dist-info", ".egg-info", ".pth")


def _put(source: Path, target: Path) -> None:
    """As a copy, since a test may write to it and the source lies in the cache."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy(source, target)


class _Overlay:
    def __init__(self, built: Path, copy: Path, files: Iterable[str]) -> None:
        self._built = built
        self._copy = copy
        self._files = set(map(PurePosixPath, files))
        folders = {folder for file in self._files for folder in file.parents}
        self._folders = sorted(
            (folder for folder in folders if self._may_be_on_path(folder.parent)),
            key=lambda folder: (len(folder.parts), folder),
        )
        self.parents: dict[PurePosixPath, None] = {}

    def _may_be_on_path(self, folder: PurePosixPath) -> bool:
        is_package = folder != _ROOT and folder / _MARK in self._files
        return not is_package and not any(map(_ASIDE.fullmatch, folder.parts))

    def _source_of(self, name: str, content: list[str]) -> PurePosixPath | None:
        """The folder of that name which shares the most modules with the built package."""
        modules = [file for file in content if file.endswith(".py")]

        def likeness(folder: PurePosixPath) -> float:
            has_modules = any((self._copy / folder).glob("*.py"))
            return sum(folder / module in self._files for module in modules) + has_modules / 2

        best = max((f for f in self._folders if f.name == name), key=likeness, default=None)
        return best if best is not None and likeness(best) else None

    def _renamed_sources_of(self, package: Path) -> list[PurePosixPath]:
        """As with `package_dir={"name": "src"}`. pytest imports it for the tests inside it."""
        mark = package / _MARK
        if not mark.is_file() or not mark.stat().st_size:
            return []
        return [
            folder
            for folder in self._folders
            if folder / _MARK in self._files
            and (self._copy / folder / _MARK).is_file()
            and filecmp.cmp(mark, self._copy / folder / _MARK, shallow=False)
        ]

    def package(self, package: Path) -> None:
        content = [relative for relative, _ in walk(package)]
        source = self._source_of(package.name, content)
        places = self._renamed_sources_of(package) if source is None else [source]
        if source is not None:
            self.parents[source.parent] = None
        # The folder that tests start in comes first on their path, whatever else was found.
        if (shadow := _ROOT / package.name) / _MARK in self._files and shadow not in places:
            places.append(shadow)
        for place in places:
            for relative in content:
                _put(package / relative, self._copy / place / relative)

    def module(self, module: Path) -> None:
        """Beside each source of the same name: a compiled module wins over it only there."""
        name = module.name.partition(".")[0]
        namesakes = (f"{name}.py", f"{name}.so")
        folders = {file.parent for file in self._files if file.name in namesakes}
        for folder in filter(self._may_be_on_path, folders):
            if len(folder.parts) <= 1 or folder in self.parents:
                _put(module, self._copy / folder / module.name)

    def siblings(self) -> None:
        """Extensions find the libraries that their wheel bundles by relative paths."""
        for parent in (self._copy / parent for parent in self.parents):
            for stale in parent.glob("*.egg-info/"):
                remove_tree(stale)
            for item in self._built.iterdir():
                link = parent / item.name
                is_free = not (link.exists() or link.is_symlink())
                if is_free and _holds_libraries(item):
                    link.symlink_to(item)


def _holds_libraries(item: Path) -> bool:
    if item.name.endswith(_METADATA_SUFFIXES):
        return False
    if item.is_file():
        return item.name.startswith("lib") and ".so" in item.name
    return not (item / _MARK).exists() and any(item.glob("*.so*"))


def overlay(built: Path, copy: Path, files: Iterable[str]) -> tuple[Path, ...]:
    """`files` are those of the copy. Returns its folders that now hold built packages."""
    laying = _Overlay(built, copy, files)
    items = [item for item in sorted(built.iterdir()) if not item.name.endswith(_METADATA_SUFFIXES)]
    for item in items:
        if item.is_dir() and item.name != "__pycache__":
            laying.package(item)
    for item in items:
        if item.is_file() and item.suffix in (".py", ".so"):
            laying.module(item)
    laying.siblings()
    return tuple(copy / parent for parent in laying.parents)
