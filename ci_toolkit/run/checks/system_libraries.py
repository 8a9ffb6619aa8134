"""Says how to have a system library instrumented that the project's own code links."""

import re
import shutil
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.recipe.catalog import shipped_names
from ci_toolkit.recipe.schema import PACKAGE_PATTERN, RECIPE_FILE


def _source_package(library: Path) -> str:
    if not shutil.which("dpkg-query"):
        return ""
    # dpkg knows it under /lib or under /usr/lib, whichever the loader used.
    found = process.capture(["dpkg-query", "--search", f"*/{library.resolve().name}"]).stdout
    package = found.partition(":")[0]
    if not re.fullmatch(PACKAGE_PATTERN, package):
        return ""
    show = ["dpkg-query", "--show", "--showformat=${source:Package}\n", package]
    return process.capture(show).stdout.partition("\n")[0]


def how_to_instrument(library: Path) -> str:
    source = _source_package(library)
    name = re.sub(r"[^a-z0-9]+", "-", source or library.name.partition(".so")[0].lower()).strip("-")
    advice = f"To check {library.name} too, add `needs: [{name}]` to {RECIPE_FILE}"
    if name in shipped_names():
        return f"{advice}."
    origin = f"debian-source: {source}" if source else "url: ITS-ARCHIVE"
    lines = f"`source: {{{origin}}}` and `build: {{library: auto}}`"
    return f"{advice}, and beside that a file {name}.yaml with the lines {lines}."
