"""Brings into a step's key what its build read outside its source, such as headers or generators.

Only a build tells what that is. So its entry lists each name with its state, and if one has
changed since, the planner asks for another entry, whose key names the present state. A name is a
full path, a pattern such as `FOLDER/*.txt` for a folder that was listed, or `$PATH/PROGRAM`.
"""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from ci_toolkit.build.outcome import read_outcome
from ci_toolkit.cache.keys import digest_of, file_digest
from ci_toolkit.cache.store import Store, Wanted

OUTSIDE_INPUT = "outside file "
ON_PATH = "$PATH/"
# Stands for whatever a build read on a machine that does not let us watch.
UNWATCHED = "(unknown, since this machine forbids ptrace)"

_THIS_COMMAND = os.urandom(16).hex()
_LISTING = re.compile(r"(.*)/(\*[^/]*/?)")


def state_of(name: str) -> str:
    if name == UNWATCHED:
        return _THIS_COMMAND
    path = shutil.which(name.removeprefix(ON_PATH)) if name.startswith(ON_PATH) else name
    try:
        if listing := _LISTING.fullmatch(name):
            names = glob.glob(listing[2], root_dir=listing[1])
            return digest_of(sorted(one for one in names if "__pycache__" not in one))
        if path and os.path.isfile(path):
            return file_digest(Path(path))
    except OSError:
        return "missing"
    return "there" if path and os.path.exists(path) else "missing"


def states_of(names: Iterable[str]) -> dict[str, str]:
    return {name: state_of(name) for name in names}


def current(wanted: Wanted, store: Store, now: Callable[[str], str] = state_of) -> Wanted:
    """`wanted`, or what replaces it because files that its build read have changed."""
    while entry := store.find(wanted):
        changed = {
            OUTSIDE_INPUT + name: now(name)
            for name, state in read_outcome(entry).outside.items()
            if OUTSIDE_INPUT + name not in wanted.inputs and now(name) != state
        }
        if not changed:
            break
        wanted = replace(wanted, inputs={**wanted.inputs, **changed})
    return wanted
