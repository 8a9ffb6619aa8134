"""Finds the project's own line behind a line that debug information or a Python frame names."""

import posixpath
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ci_toolkit.conventions import SOURCE_ROOT
from ci_toolkit.environment.model import Environment
from ci_toolkit.errors import InputError
from ci_toolkit.findings.cython_lines import candidates, quote_behind
from ci_toolkit.findings.source_lines import MAX_LINE_CHARACTERS
from ci_toolkit.sanitizer.readable import readable_name
from ci_toolkit.textfile import read_text

_MAX_SOURCE_BYTES = 64 * 1024 * 1024
_PACKAGE_FOLDERS = ("", "src", "lib", "python")


class Line(NamedTuple):
    file: str  # relative to the project
    number: int
    function: str


class Sources:
    def __init__(self, environment: Environment, workspace: Path) -> None:
        self._environment, self._workspace = environment, f"{workspace}/"
        self.prefix = f"{SOURCE_ROOT}/{environment.recipe.name}/"
        self._root = environment.source_roots.get(self.prefix.rstrip("/"), Path(self.prefix))
        self._installed: dict[str, Path] = {}
        self._written_file = cache(self._find_written_file)
        self._name, self._lines = cache(readable_name), cache(self._read)

    def native(self, file: str, number: int, symbol: str) -> Line | None:
        """None for another's code, such as a header's or the helpers that Cython adds."""
        if not (file := posixpath.normpath(file)).startswith(self.prefix):
            return None
        file = file.removeprefix(self.prefix)
        if symbol.lower().startswith("__pyx_"):
            quote = quote_behind(self._root / file, number, symbol.partition("(")[0])  # of C++
            if not (quote and (file := self._written_file(quote.file, file))):
                return None
            number = quote.line
        return Line(file, number, self._name(symbol))

    def _find_written_file(self, quoted: str, generated: str) -> str:
        beside = posixpath.splitext(generated)[0] + ".py"  # builds keep no Python files
        found = (one for one in candidates(quoted, generated, self._root))
        fallback = beside if f"/{beside}".endswith(f"/{quoted}") else ""
        return next((one for one in found if (self._root / one).is_file()), fallback)

    def python(self, file: str, number: int, function: str) -> Line:
        """An installed file is named as in the project's folder, or else as in its package."""
        name, project = (
            file.removeprefix(self._workspace).rpartition("/site-packages/")[2],
            self._environment.source,
        )
        places = (posixpath.join(folder, name) for folder in _PACKAGE_FOLDERS)
        name = next((one for one in places if project and (project / one).is_file()), name)
        self._installed[name] = Path(file)
        return Line(name, number, function)

    def _read(self, file: str) -> list[str]:
        try:
            path = self._installed.get(file, self._root / file)
            return read_text(path, limit=_MAX_SOURCE_BYTES).removesuffix("\n").split("\n")
        except InputError:
            return []

    def text(self, file: str, first: int, last: int) -> dict[int, str]:
        numbered = enumerate(self._lines(file)[max(first, 1) - 1 : last], start=max(first, 1))
        return {number: text.rstrip()[:MAX_LINE_CHARACTERS] for number, text in numbered}
