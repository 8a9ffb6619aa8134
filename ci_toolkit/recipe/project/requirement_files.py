"""Reads requirements as pip takes them: from files, and from the words of a command line."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from ci_toolkit.recipe.project.metadata import optional_text

MAX_INCLUDES = 100

_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(?:-r|--requirements?)[\s=]*(\S.*)")
_EDITABLE = re.compile(r"^(?:-e|--editable)[\s=]*")
_PROJECT_ITSELF = re.compile(r"\./?\s*(\[[^]]*\])?")
_TRAILING_OPTIONS = re.compile(r"\s+--[a-z].*")
_ARCHIVE = re.compile(r"^[^@]*\.(whl|zip|tar\.gz|txt)$")
_ROOT = re.compile(r"\{(project|package|toxinidir|tox_root)\}")
_OPTIONS_WITH_VALUE = frozenset(
    (
        *("-r", "--requirement", "-c", "--constraint", "-e", "--editable", "-i", "--index-url"),
        *("--extra-index-url", "-f", "--find-links", "--only-binary", "--no-binary", "--group"),
        *("--upgrade-strategy", "-C", "--config-settings"),
    )
)


def from_root(text: str) -> str:
    """With cibuildwheel's and tox's names for the project's folder replaced by a dot."""
    return _ROOT.sub(".", text).replace("{/}", "/")


def split_words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


class RequirementReader:
    """What cannot be read is passed over, and told in `notes`: these files are other tools'."""

    def __init__(self, folder: Path, own_name: str) -> None:
        self._folder = folder
        self._own_name = own_name
        self._seen: set[str] = set()
        self.notes: list[str] = []

    def file(self, path: Path, named_by: str = "") -> list[str]:
        shown = os.path.relpath(path, self._folder)
        if shown in self._seen:
            return []
        self._seen.add(shown)
        if len(self._seen) > MAX_INCLUDES:
            self.notes.append(f"{shown} is not read: the limit is {MAX_INCLUDES} included files.")
            return []
        if not os.path.isfile(path):
            self.notes.append(f"{named_by} names {shown}, which is not there.")
            return []
        found, held = [], ""
        for number, line in enumerate([*optional_text(path).split("\n"), ""], 1):
            line = held + _COMMENT.sub("", line).rstrip()
            held = line[:-1] if line.endswith("\\") else ""
            if not held:
                found += self._line(line, path.parent, f"{shown}:{number}")
        return found

    def lines(self, lines: Iterable[str], place: str) -> list[str]:
        cleaned = (_COMMENT.sub("", from_root(line)) for line in lines)
        return [found for line in cleaned for found in self._line(line, self._folder, place)]

    def words(self, words: Iterable[str], place: str) -> list[str]:
        """The arguments of `pip install`."""
        lines: list[str] = []
        for word in words:
            if lines and lines[-1] in _OPTIONS_WITH_VALUE:
                lines[-1] += f" {word}"
            else:
                lines.append(word)
        return self.lines(lines, place)

    def _line(self, line: str, base: Path, place: str) -> list[str]:
        line = _EDITABLE.sub("", line.strip())
        if include := _INCLUDE.fullmatch(line):
            return self.file(base / include[1].strip("\"'"), place)
        if not line or line.startswith("-"):
            return []
        line = _TRAILING_OPTIONS.sub("", line)
        if itself := _PROJECT_ITSELF.fullmatch(line.strip("\"'")):
            line = self._own_name + (itself[1] or "")
        try:
            if not _ARCHIVE.match(line):
                return [str(Requirement(line))]
        except InvalidRequirement:
            pass
        # The line itself stays out of the note, since an address may hold a password.
        self.notes.append(f"{place}: a line that names no package of an index is passed over.")
        return []
