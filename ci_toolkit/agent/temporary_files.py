"""Notices the files and folders that imports make for their own process alone.

Each fresh process would get its own, while forks share them. A fixed name is shared either way.
"""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Callable
from typing import Any

_MAKERS = ("mkdtemp", "mkstemp", "mktemp", "NamedTemporaryFile")


class TemporaryFiles:
    def __init__(self) -> None:
        self._paths: list[str] = []
        self._originals = {name: getattr(tempfile, name) for name in _MAKERS}
        self._pid = os.getpid()  # a fork judges what its parent imported
        self._there_before = self._named_for_process()
        for name, make in self._originals.items():
            setattr(tempfile, name, self._noting(name, make))

    def _noting(self, name: str, make: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(make)
        def noted(*args: Any, **kwargs: Any) -> Any:
            made = make(*args, **kwargs)
            if self._originals:
                path = made[1] if name == "mkstemp" else getattr(made, "name", made)
                self._paths.append(os.fsdecode(path))
            return made

        return noted

    def _named_for_process(self) -> set[str]:
        has_number = re.compile(rf"(?<![0-9a-z]){self._pid}(?![0-9a-z])").search
        found: set[str] = set()
        # Not gettempdir(), which would fix its answer before the project has had its say.
        for folder in (os.curdir, os.environ.get("TMPDIR", "/tmp")):
            with contextlib.suppress(OSError):
                found.update(f"{folder}/{name}" for name in filter(has_number, os.listdir(folder)))
        return found

    def one_that_is_left(self) -> str:
        """In words, or nothing. It stops watching."""
        for name, make in self._originals.items():
            if getattr(getattr(tempfile, name), "__wrapped__", None) is make:
                setattr(tempfile, name, make)
        self._originals = {}
        paths = (*self._paths, *sorted(self._named_for_process() - self._there_before))
        left = next(filter(os.path.lexists, paths), "")
        return left and f"a temporary {'folder' if os.path.isdir(left) else 'file'}"
