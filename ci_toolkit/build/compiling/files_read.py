"""Picks a build's inputs out of all the files that it touched outside its source."""

import functools
import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from ci_toolkit import shipped
from ci_toolkit.build.compiling.trace import Trace
from ci_toolkit.build.planning.file_states import ON_PATH, state_of, states_of
from ci_toolkit.textfile import read_data

_MACHINE = read_data(__file__, "machine_files.toml")
_TOOL = rf"/s?bin/([\w-]+-linux-gnu-)?({'|'.join(_MACHINE['programs'].split())})(-?[\d.]+t?)?$"
_FURNITURE = re.compile("|".join([*_MACHINE["files"], _TOOL]))
_SHARED_LIBRARY = re.compile(r"\.so(\.[\w.]+)?$")
_BYTECODE = re.compile(r"/__pycache__/([^/.]+)\.[^/]+\.pyc$")


class _Sieve:
    """Tells a build's inputs from its own files and from those that are only the machine's."""

    def __init__(self, cache: Path, toolchain_folder: Path) -> None:
        self._real_folder = functools.cache(os.path.realpath)
        self._cache = f"{cache.resolve()}/"
        self._on_path = {os.path.realpath(folder) for folder in os.get_exec_path()}
        prefixes = {*_MACHINE["prefixes"], sys.base_prefix, str(toolchain_folder)}
        prefixes |= {os.path.dirname(folder) for folder in self._on_path if folder.endswith("bin")}
        below = "|".join(re.escape(prefix.rstrip("/")) for prefix in prefixes)
        self._searched = re.compile(rf"({below})/({_MACHINE['searched']})")
        self.crowded = {*prefixes, *self._on_path, *map(str, cache.resolve().parents)}
        # Tools that run on our own Python list its import path, which may hold our checkout.
        self.crowded.add(str(shipped.PACKAGE.resolve().parent))

    def spellings(self, how: str, path: str) -> tuple[str, str]:
        """With its links, any of which may be pointed elsewhere later, and without them."""
        before, parent, rest = path.rpartition("/../")
        named = os.path.normpath(f"{self._real_folder(before + parent)}/{rest}" if parent else path)
        named = named.replace("//", "/")
        if how == "r":  # Python then does not open the module's source
            named = _BYTECODE.sub(r"/\1.py", named)
        folder, name = os.path.split(named)
        real = os.path.join(self._real_folder(folder), name)
        real = os.path.realpath(real) if os.path.islink(real) else real
        return real if named.startswith(self._cache) else named, real

    def name_of(self, how: str, named: str, real: str) -> str:
        """Empty for what is no input."""
        if f"{real}/".startswith(self._cache) or any(map(_FURNITURE.search, (named, real))):
            return ""
        folder, name = os.path.split(named)
        is_on_path = how != "l" and self._real_folder(folder) in self._on_path
        is_searched = is_on_path or self._searched.fullmatch(named)
        if is_searched and (how != "r" or _SHARED_LIBRARY.search(name) or not os.path.isfile(real)):
            return ""
        if how == "l":
            return named
        if os.path.exists(real) and not os.path.isfile(real):
            return ""
        # Another user has the same program in another folder.
        found = shutil.which(name) if is_on_path else None
        return ON_PATH + name if found and os.path.samefile(found, real) else named


def _sought_in(
    folder: str, touched: Iterable[tuple[str, str, str]], *, is_crowded: bool
) -> set[str]:
    """Patterns for what a build wanted of a folder that it listed: more of what it took there."""
    inside = [(how, Path(real)) for how, _, real in touched if os.path.dirname(real) == folder]
    sought = {f"*{glob.escape(at.suffix)}" for how, at in inside if how == "r" and at.is_file()}
    if is_crowded and not sought:  # a tool looked for another
        return sought
    sought |= {"*/" for how, _ in inside if how == "l"}
    # Cython lists each folder on its path, and then asks for its files by name.
    if any(at.suffix == ".pxd" for _, at in inside):
        return sought - {"*.pxd", "*.pxi"}
    return sought or {"*"}


def files_read(trace: Trace, cache: Path, compiler: Path, began: float) -> dict[str, str]:
    """Their states. A file that changed after the build `began` gets none, and so never matches."""
    sieve = _Sieve(cache, compiler.resolve().parent.parent)
    touched = {(how, *sieve.spellings(how, path)) for how, path in trace.files_touched()}
    made, added_to, opened = ({at for how, _, at in touched if how == one} for one in "war")
    written = made | (added_to - opened)
    states: dict[str, str] = {}
    for how, named, real in sorted(touched):
        if real in written or not (name := sieve.name_of(how, named, real)):
            continue
        if how == "l":
            sought = _sought_in(real, touched, is_crowded=real in sieve.crowded)
            states |= states_of(f"{name}/{pattern}" for pattern in sought)
        else:
            is_newer = os.path.isfile(real) and os.stat(real).st_ctime >= began
            # An empty file that was only looked for is a signal, for which a build may wait.
            is_signal = is_newer and real not in opened and not os.path.getsize(real)
            states[name] = "" if is_newer and not is_signal else state_of(name)
    return states
