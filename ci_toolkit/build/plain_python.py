"""The free-threaded CPython without a sanitizer, on which pure Python is explored."""

import contextlib
from collections.abc import Iterator, Sequence

from ci_toolkit.build.layout import PLACEHOLDER_PREFIX, Installation, relocate_interpreter
from ci_toolkit.cache.store import Wanted
from ci_toolkit.cache.trees import remove_tree
from ci_toolkit.errors import BuildError, SourceError
from ci_toolkit.recipe.templates import series_of
from ci_toolkit.sources.conda import CondaForge, CondaPackage

# Raise this when a change here changes what is made of the same packages.
_LOGIC = "2"
# Thousands of files, which every environment would link and every command would check.
_UNUSED = (
    *("conda-meta", "man", "share/doc", "share/info", "share/man", "share/terminfo"),
    *("include/openssl", "lib/python*/idlelib", "lib/python*/turtledemo"),
)


class NeedsSanitizer(BuildError):
    """The plain interpreter will not do. The message is a clause that says why."""


class NotOffered(NeedsSanitizer):
    """Another series may be."""


@contextlib.contextmanager
def _fetching() -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        cause = error.detail or error.message
        raise NeedsSanitizer(
            "no plain Python could be fetched from conda-forge", detail=cause
        ) from None


def resolve(forge: CondaForge, version: str) -> tuple[str, tuple[CondaPackage, ...]]:
    """The release and its packages. `version` is a release, or a series for its newest."""
    series = series_of(version)
    wanted = f"{version}.*" if version == series else version
    spec = f"python {wanted} *_cp{series.replace('.', '')}t"
    with _fetching():
        packages = forge.resolve(f"a plain Python {version}", [spec], series)
    if not (python := next((one for one in packages if one.name == "python"), None)):
        raise NotOffered(f"conda-forge has no free-threaded Python {version} for this machine")
    return python.version, packages


def wanted(packages: Sequence[CondaPackage]) -> Wanted:
    inputs = {f"package {one.name}": one.sha256 for one in packages}
    return Wanted("plain-cpython", "recipe", {**inputs, "logic": _LOGIC})


def install(
    forge: CondaForge, label: str, packages: Sequence[CondaPackage], installation: Installation
) -> None:
    with _fetching():
        forge.install(label, packages, installation.prefix, PLACEHOLDER_PREFIX, step=label)
    for folder in [found for pattern in _UNUSED for found in installation.prefix.glob(pattern)]:
        remove_tree(folder)
    # Programs such as openssl would hide the machine's own from the tests.
    for program in installation.python.parent.iterdir():
        if not program.name.startswith("python"):
            program.unlink()
    # Of the program's names, the one that the layout goes by must be the file.
    installation.python.resolve().replace(installation.python)
    relocate_interpreter(installation, PLACEHOLDER_PREFIX)
