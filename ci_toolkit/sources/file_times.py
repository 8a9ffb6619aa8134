"""Gives a copy's files such times that make, Cython and their like remake what is out of date."""

import os
import re
import time
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from ci_toolkit.sources.cython_output import origin_of

_OLDEST, _AS_IT_WAS, _NEWEST = range(3)
# Projects ship these so that nobody needs autotools, and a checkout writes them in any order.
_SHIPPED_OUTPUT = re.compile(r"configure|aclocal\.m4|(?:GNU)?[Mm]akefile\.in|\w*config\.h\.in")
_COMPILED = (".o", ".lo", ".obj", ".a")


def keep_order(root: Path, files: Collection[str], copy: Path) -> None:
    """The originals' order, in whole seconds up to now: their own times may be 0 or to come."""

    def age(relative: str) -> tuple[int, int]:
        if _SHIPPED_OUTPUT.fullmatch(PurePosixPath(relative).name):
            return _NEWEST, 0
        if relative.endswith(_COMPILED):
            return _OLDEST, 0
        if "PKG-INFO" not in files and origin_of(root / relative):  # an sdist's is current
            return _OLDEST, 1
        return _AS_IT_WAS, (root / relative).stat().st_mtime_ns

    ages = {relative: age(relative) for relative in files if not (copy / relative).is_symlink()}
    newest = int(time.time()) - 1
    times = {one: newest - n for n, one in enumerate(sorted(set(ages.values()), reverse=True))}
    for relative, one in ages.items():
        os.utime(copy / relative, (times[one], times[one]))
