"""The result of planning: the steps of one target, each with its key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ci_toolkit.build.given_python import ExternalPython
from ci_toolkit.build.managed_toolchain import SUPPLIED
from ci_toolkit.cache.store import Wanted
from ci_toolkit.recipe.catalog import is_shipped
from ci_toolkit.recipe.project.metadata import Metadata
from ci_toolkit.recipe.schema import Recipe, Suite
from ci_toolkit.recipe.templates import series_of
from ci_toolkit.sources.conda import CondaPackage
from ci_toolkit.sources.requirements import Pinned
from ci_toolkit.sources.resolving import ResolvedSource

# Raise this when a change to the build code changes what it makes of the same inputs.
BUILD_LOGIC = "2"

Role = Literal["interpreter", "target", "dependency"]


@dataclass(frozen=True, eq=False)
class Step:
    recipe: Recipe  # with its options applied and its placeholders filled in
    role: Role
    version: str
    wanted: Wanted
    source: ResolvedSource | None = None  # None for what comes ready-made
    metadata: Metadata = field(default_factory=Metadata)
    needs: tuple["Step", ...] = ()  # the interpreter first
    build_needs: tuple["Step", ...] = ()  # those of `needs` that are installed for the build
    build_requirements: tuple[Pinned, ...] = ()
    prebuilt: bool = False
    external: ExternalPython | None = None
    conda_packages: tuple[CondaPackage, ...] = ()  # of the plain interpreter
    released_with: Mapping[str, str] = field(default_factory=dict)  # cibuildwheel's variables
    requirement: Pinned | None = None  # the one that it builds, if it has no recipe of its own

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def options(self) -> dict[str, str]:
        """The value of each of the recipe's, if that is what builds it."""
        return {name: one.default for name, one in self.recipe.options.items() if self.source}

    @property
    def uses_system(self) -> bool:
        """If not, our own toolchain hides the machine's libraries, to build alike everywhere."""
        return not (is_shipped(self.recipe) and SUPPLIED.issuperset(self.recipe.system.apt))

    @property
    def series(self) -> str:
        """Of the Python that it is, or is built for."""
        return series_of((self.needs[0] if self.needs else self).version)

    @property
    def libraries(self) -> list["Step"]:
        """The C and C++ libraries that it needs, or that a package which its build imports does."""
        below = (one for step in self.needs for one in (*step.libraries, step))
        return list(dict.fromkeys(one for one in below if one.recipe.build.library))

    @cached_property
    def key(self) -> str:
        return self.wanted.key


@dataclass(frozen=True)
class PythonChoice:
    reason: str = ""
    is_news: bool = False  # neither the default nor named on the command line

    def sentence(self, series: str) -> str:
        return f"Python {series} is used, because {self.reason}."


@dataclass(frozen=True)
class Plan:
    target: Recipe
    suite_name: str
    suite: Suite
    steps: tuple[Step, ...]  # each after what it needs, so the interpreter first
    packages: tuple[Pinned, ...]  # all else that the environment holds, stock wheels included
    target_source: ResolvedSource | None
    notes: tuple[str, ...]  # such as where the test requirements were found
    left_out: tuple[str, ...] = ()  # test files that the detected selection passes over
    without_tests: str = ""  # what to say if none is collected, where the project shows none
    choice: PythonChoice = field(default_factory=PythonChoice)

    @property
    def interpreter(self) -> Step:
        return self.steps[0]
