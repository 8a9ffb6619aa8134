"""Requirements whose source does not build here, and projects that want another Python."""

import re
from collections.abc import Sequence
from pathlib import Path

from ci_toolkit.cache.keys import digest_of
from ci_toolkit.cache.store import Store
from ci_toolkit.errors import BuildError
from ci_toolkit.sources.requirements import Pinned
from ci_toolkit.textfile import write_atomically

_FAILED_PACKAGE = re.compile(r"Failed to (?:download and )?build `([\w.-]+)")
# Only a back end's own failure says something about the package. A lost download does not.
_BACK_END_FAILED = "build backend returned an error"
_COMPLAINT = re.compile(r"error|requires?|needs?|support|upgrade", re.IGNORECASE)
# Not in a path or a file name, such as python3.14/ or pkg-3.14.tar.gz.
_SERIES = re.compile(r"(?<![\w./-])3\.(\d\d)t?\b")
_ABOUT_PYTHON = re.compile(rf"\b(?:C?Python|free-thread\w*)\b[^/]*?{_SERIES.pattern}", re.I)


class UnbuildableRequirement(BuildError):
    """A requirement has no wheel for this interpreter, and its source does not build."""

    def __init__(self, package: Pinned, cause: BuildError) -> None:
        super().__init__(
            f"{package.name} {package.version} has no wheel for this Python, and its source "
            "does not build.",
            hint=cause.hint,
            detail=cause.detail,
        )
        self.package = package


class Unbuildable:
    """Remembers such requirements beside the pins, so that no run waits for that failure again."""

    def __init__(self, store: Store, python: str, *, refresh: bool) -> None:
        self._store = store
        self._python = python
        self._refresh = refresh
        self._seen_now: set[Path] = set()

    def _file(self, package: Pinned) -> Path:
        identity = digest_of([package.name, package.identity, self._python])[:32]
        return self._store.pins / f"v1-unbuildable-{identity}.json"

    def __contains__(self, package: Pinned) -> bool:
        file = self._file(package)
        if self._refresh and file not in self._seen_now:
            file.unlink(missing_ok=True)
        return file.exists()

    def add(self, package: Pinned) -> None:
        self._seen_now.add(self._file(package))
        write_atomically(self._file(package), package.model_dump_json(exclude={"hashes"}))


def failed_package(output: str, packages: Sequence[Pinned]) -> Pinned | None:
    """The one of `packages` that uv could not build."""
    names = _FAILED_PACKAGE.findall(output) if _BACK_END_FAILED in output else []
    return next((pin for name in names for pin in packages if pin.name == name), None)


def newer_python_hint(output: str, series: str) -> str:
    """Names the `--python` to use, if a complaint in the output names a newer one than ours."""
    ours = int(series.split(".")[1])
    for line in filter(_COMPLAINT.search, output.splitlines()):
        named = map(int, _SERIES.findall(line)) if _ABOUT_PYTHON.search(line) else ()
        if newer := [minor for minor in named if minor > ours]:
            return f"It asks for a newer Python: add --python 3.{min(newer)}."
    return ""


def porting_hint(output: str) -> str:
    """Explains the compile error that code gets when it was written for the GIL alone."""
    if "no member named 'ob_refcnt'" not in output:
        return ""
    return (
        "This code is not ported to free-threaded Python, whose objects have no ob_refcnt. "
        "Use Py_REFCNT(), or a newer Cython if Cython wrote it."
    )
