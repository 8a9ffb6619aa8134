"""A folder as a source: which files belong to it, their digests, and a copy of exactly those."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pathspec import GitIgnoreSpec

from ci_toolkit.cache.keys import file_digest
from ci_toolkit.cache.store import CACHE_TAG
from ci_toolkit.errors import InputError, SourceError
from ci_toolkit.runfolder import EVENTS_FILE, RUN_FILE
from ci_toolkit.sources import file_times, git
from ci_toolkit.sources.own_output import output_files
from ci_toolkit.textfile import read_data, read_text

MAX_FILES = 200_000
MAX_DEPTH = 64

_LINK = "link:"
_EXECUTABLE = "x:"
_GENERATED = read_data(__file__, "generated_files.toml")
_BUILD_PRODUCTS = GitIgnoreSpec.from_lines(_GENERATED["build-products"])
_MARKERS = (*_GENERATED["markers"], [CACHE_TAG], [RUN_FILE, EVENTS_FILE])


def _is_generated(folder: Path) -> bool:
    return folder.name in _GENERATED["folders"] or any(
        all(os.path.lexists(folder / name) for name in marker) for marker in _MARKERS
    )


def _stays_inside(link: Path, root: Path) -> bool:
    """Whether it is a link that still means the same in a copy of the folder."""
    if not link.is_symlink():
        return False
    target = os.readlink(link)
    lexical = Path(os.path.normpath(link.parent / target))
    return not os.path.isabs(target) and lexical.is_relative_to(root)


class _Lister:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._generated: dict[Path, bool] = {root: False}

    def _in_generated(self, folder: Path) -> bool:
        if folder not in self._generated:
            self._generated[folder] = self._in_generated(folder.parent) or _is_generated(folder)
        return self._generated[folder]

    def _is_folder(self, path: Path) -> bool:
        """Links that leave the project are followed, since a copy could not keep them."""
        if not path.is_dir():
            return False
        if path.is_symlink():
            leads_up = path.parent.resolve().is_relative_to(path.resolve())
            return not leads_up and not _stays_inside(path, self.root)
        return True

    def files(self, folder: Path) -> Iterator[Path]:
        # An sdist may hold files that its own .gitignore names, such as generated C.
        is_sdist = (folder / "PKG-INFO").is_file() and not (folder / ".git").exists()
        known = None if is_sdist else git.checkout_files(folder)
        if known is None:
            yield from self._walk(folder, None if is_sdist else [])
            return
        for path in (folder / relative for relative in known):
            if not self._is_folder(path):
                if not self._in_generated(path.parent):
                    yield path
            elif not self._in_generated(path):
                yield from self.files(path)

    def _walk(self, folder: Path, rules: list[tuple[Path, GitIgnoreSpec]] | None) -> Iterator[Path]:
        if len(folder.parts) - len(self.root.parts) > MAX_DEPTH:
            raise InputError(f"{folder}: nested deeper than the limit of {MAX_DEPTH} folders.")
        if rules is not None and (folder / ".gitignore").is_file():
            rules = [(folder, patterns(read_text(folder / ".gitignore").splitlines())), *rules]
        for path in sorted(folder.iterdir()):
            is_folder = self._is_folder(path)
            if rules and _is_ignored(path, rules, is_folder):
                continue
            if not is_folder:
                yield path
            elif not _is_generated(path):
                yield from self._walk(path, rules)


def patterns(lines: Iterable[str]) -> GitIgnoreSpec:
    """Like git, passes over a line that is no pattern."""
    valid = []
    for line in lines:
        try:
            GitIgnoreSpec.from_lines([line])
        except ValueError:
            continue
        valid.append(line)
    return GitIgnoreSpec.from_lines(valid)


def _is_ignored(path: Path, rules: list[tuple[Path, GitIgnoreSpec]], is_folder: bool) -> bool:
    for folder, spec in rules:  # the nearest file decides
        relative = path.relative_to(folder).as_posix() + ("/" if is_folder else "")
        if (verdict := spec.check_file(relative).include) is not None:
            return verdict
    return False


def list_files(root: Path, exclude: Iterable[str] = ()) -> list[str]:
    """The project's own files: nothing ignored, generated or matched by `exclude`."""
    specs, output = (_BUILD_PRODUCTS, patterns(exclude)), output_files(root)
    found = []
    for path in _Lister(root).files(root):
        relative = path.relative_to(root).as_posix()
        if relative in output or path.name == ".git" or any(s.match_file(relative) for s in specs):
            continue
        if path.is_file() or _stays_inside(path, root):
            found.append(relative)
        if len(found) > MAX_FILES:
            raise InputError(
                f"{root} holds more than the limit of {MAX_FILES:,} files.",
                hint="Name the project's own folder, or list the rest in .gitignore.",
            )
    return sorted(found)


def _fingerprint(root: Path, relative: str) -> str:
    path = root / relative
    if _stays_inside(path, root):
        return _LINK + hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()
    return (_EXECUTABLE if path.stat().st_mode & stat.S_IXUSR else "") + file_digest(path)


def fingerprints(root: Path, files: Iterable[str]) -> dict[str, str]:
    """By content and executable bit: never by time, owner or the folder's own path."""
    return {relative: _fingerprint(root, relative) for relative in files}


def copy_files(root: Path, files: Mapping[str, str], target: Path) -> None:
    """Copies the fingerprinted files, and makes sure that they are still the same."""
    target.mkdir(parents=True, exist_ok=True)
    for relative, fingerprint in files.items():
        source, copy = root / relative, target / relative
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        if fingerprint.startswith(_LINK):
            copy.symlink_to(os.readlink(source))
        else:
            shutil.copyfile(source, copy)
            if fingerprint.startswith(_EXECUTABLE):
                copy.chmod(0o755)
        if _fingerprint(target, relative) != fingerprint:
            raise SourceError(f"{source} changed while it was being read.", hint="Run again.")


def copy_folder(root: Path, files: Mapping[str, str], target: Path) -> None:
    """A new copy, in which a generated file that is out of date still looks it."""
    copy_files(root, files, target)
    file_times.keep_order(root, files, target)
