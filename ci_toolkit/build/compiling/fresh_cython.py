"""Replaces a Cython that is too old, and the C that one generated for another machine."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from ci_toolkit.build.compiling.logs import StepFailed
from ci_toolkit.build.planning.planner import Resolvers
from ci_toolkit.build.recovery.diagnosis import OLDEST_CYTHON
from ci_toolkit.build.steps import Step
from ci_toolkit.cache.archives import LONG_AGO
from ci_toolkit.sources.cython_output import generator_of
from ci_toolkit.sources.requirements import Pinned, name_of


def is_outdated(cython: Pinned | None, step: Step, resolvers: Resolvers) -> bool:
    """One that the user asked for is never second-guessed."""
    named = map(Requirement, (*resolvers.options.sources, *step.recipe.build.requires))
    if not (cython and cython.version) or cython.name in map(name_of, named):
        return False
    return Version(cython.version) < Version(OLDEST_CYTHON)


def newest(step: Step, resolvers: Resolvers) -> Pinned:
    wanted = [Requirement(f"cython>={OLDEST_CYTHON}")]
    return resolvers.requirements(step.needs[0].version).resolve("a newer Cython", wanted)[0]


def generate_anew(origins: Mapping[Path, Path], run: Callable[[Sequence[str]], None]) -> None:
    """For a build that only compiles those files. One that runs Cython finds them out of date."""
    for file, origin in origins.items():
        options = ["-2"] if generator_of(file).startswith("Cython 0.") else []  # as that assumed
        options += [] if file.suffix == ".c" else ["--cplus"]
        with contextlib.suppress(StepFailed):  # it may need the build's own settings
            run([sys.executable, "-Sm", "cython", *options, "-I.", str(origin), "-o", str(file)])
        os.utime(file, (LONG_AGO, LONG_AGO))
