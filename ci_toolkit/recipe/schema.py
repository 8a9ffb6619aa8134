"""The one schema of shipped recipes and of a project's `ci-toolkit.yaml`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StringConstraints,
    model_validator,
)

from ci_toolkit.events import Exposure

RECIPE_FILE = "ci-toolkit.yaml"
VARIABLE_PATTERN = r"^[A-Za-z_][A-Za-z0-9_]*$"
PACKAGE_PATTERN = r"^[a-z0-9][a-z0-9+.-]+$"

Place = tuple[str | int, ...]  # the keys and positions that lead to a value
Lines = dict[Place, int]


def line_of(lines: Lines, place: Place) -> int:
    """Of the nearest value that the file has."""
    return lines.get(place) or (line_of(lines, place[:-1]) if place else 1)


def _checked_requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement as error:
        raise ValueError(f"{text!r} is no requirement: {str(error).splitlines()[0]}") from None
    return text


def _checked_python(text: str) -> str:
    version = text.lower().removesuffix("t")
    if not re.fullmatch(r"3\.\d{1,3}(\.\d{1,3})?", version):
        raise ValueError(f"{text!r} is no Python series, such as 3.14")
    return version


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Name = Annotated[
    str,
    StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100),
    AfterValidator(lambda name: str(canonicalize_name(name))),
]
VariableName = Annotated[str, StringConstraints(pattern=VARIABLE_PATTERN)]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]
Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{40}$", to_lower=True)]
# One item may be written without its list.
Words = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_as_list)]
Packages = Annotated[
    tuple[Annotated[str, StringConstraints(pattern=PACKAGE_PATTERN)], ...],
    BeforeValidator(_as_list),
]
Requirements = Annotated[
    tuple[Annotated[str, AfterValidator(_checked_requirement)], ...], BeforeValidator(_as_list)
]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        extra="forbid",
        alias_generator=lambda name: name.replace("_", "-"),
        populate_by_name=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
    )


class Source(Section):
    """Where the code comes from: one of `url`, `pypi`, `debian-source`, `git` and `path`."""

    url: Words = ()
    """Addresses of one archive, tried in order."""
    debian: str | None = None
    """The archive's path in Debian's pool: a last fallback, through the machine's apt mirror."""
    pypi: str | None = None
    """A project whose sdist is taken from the machine's package index."""
    debian_source: Annotated[str, StringConstraints(pattern=PACKAGE_PATTERN)] | None = None
    """A source package of the machine's own distribution, with that distribution's patches."""
    sha256: Sha256 | dict[str, Sha256] | None = None
    """The archive's checksum, or one per version. Without it the lock pins the first download."""
    git: str | None = None
    """A repository, fetched with its submodules."""
    ref: str = "HEAD"
    """The branch, tag or commit. The lock pins it."""
    commits: dict[str, Commit] = {}
    """Known commits by version, which spare asking the repository."""
    path: str | None = None
    """A folder, relative to the recipe."""
    follows: Name | None = None
    """A recipe of the same repository: its `--source` checkout is used for this one too."""
    patches: Words = ()
    """Patch files, relative to the recipe, applied with one leading folder stripped."""
    exclude: Words | None = None
    """Patterns, as in .gitignore, of files in a folder that are no part of the build."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        origins = ("url", "pypi", "debian_source", "git", "path")
        given = [key.replace("_", "-") for key in origins if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"a source has one origin, but this has {' and '.join(given)}")
        return self


class Variant(Section):
    """What one value of a recipe option adds to the build."""

    env: dict[VariableName, str] = {}
    cflags: Words = ()
    config_settings: dict[str, Words] = {}
    apt: Packages = ()
    needs: Names = ()
    """Recipes to build first, beside the recipe's own `needs`."""
    patches: Words = ()
    """Applied after the source's own."""
    note: str = ""
    """Shown in every report on a build with this value."""


class ForSanitizer(Variant):
    """What differs under one sanitizer."""

    script: Words = ()
    """In place of the build's own."""
    source_suppressions: Words = ()
    """Beside the recipe's own."""


SanitizerPart = Annotated[Literal["thread", "address", "undefined"], BeforeValidator(_lower)]


class Option(Section):
    about: str = ""
    sanitizer: SanitizerPart | None = None
    """Under any other sanitizer, the option changes nothing."""
    default: str
    target_default: str | None = None
    """The default where this recipe is itself the target, and not what another one needs."""
    values: dict[str, Variant]

    @model_validator(mode="after")
    def _defaults_are_values(self) -> Self:
        for default in (self.default, self.target_default):
            if default is not None and default not in self.values:
                raise ValueError(f"the default {default!r} is not among the values")
        return self


class Wheel(Section):
    config_settings: dict[str, Words] = {}
    """Passed to the PEP 517 back end."""


LibraryTool = Literal["auto", "autotools", "cmake", "meson"]


class Build(Section):
    """Through the source's PEP 517 back end, unless `script` or `library` is given."""

    library: Annotated[LibraryTool | None, BeforeValidator(_lower)] = None
    """Builds a C or C++ library, which the recipes that need it are linked against."""
    library_args: Words = ()
    """For the library's configure, cmake or meson setup."""
    wheel: Wheel = Wheel()
    script: Words = ()
    """Shell steps, run in the source. They leave wheels in $WHEELS."""
    requires: Requirements = ()
    """Build requirements. One replaces the source's own requirement of the same name."""
    env: dict[VariableName, str] = {}
    """Variables for the build. None of the caller's compiler variables is passed on."""
    pass_env: Annotated[tuple[VariableName, ...], BeforeValidator(_as_list)] = ()
    """Variables of the caller to pass on. Their values are part of the key."""
    cflags: Words = ()
    """Flags that follow the project's own in every compiler call."""
    host_scripts: dict[VariableName, str] = {}
    """Variables set to a program that runs a script of the source on the host's fast Python."""
    uninstrumented: Words = ()
    """Globs on native files, objects and sources that are known to go unchecked."""
    native: bool | None = None
    """Whether the wheel must hold native code. By default: if the source holds any."""
    exported_python: bool = False
    """Gives the script the interpreter's tarball and an index of the needed wheels, for Bazel."""
    hint: str = ""
    """Advice shown when the build fails or cannot start."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.script and self.wheel.config_settings:
            raise ValueError("a build has either a script or wheel settings")
        if self.library and (self.script or self.wheel.config_settings):
            raise ValueError("a library has neither a script nor wheel settings")
        if self.library_args and not self.library:
            raise ValueError("library-args needs `library`, such as `library: auto`")
        return self


class System(Section):
    apt: Packages = ()
    """Debian and Ubuntu packages that the build needs."""
    commands: Words = ()
    """Programs that must be on PATH and that apt does not supply."""


class Devices(Section):
    variable: VariableName
    """Set for each worker to the devices that it may use, joined by commas."""
    pool: Annotated[Words, Field(min_length=1)]
    per_worker: int = Field(default=1, ge=1)


class Targets(Section):
    """The scripts of an `absltest` suite, as a Bazel BUILD file lists them. Bazel is not run.

    An attribute may be one entry of a dict, as in `backend_tags.cpu`.
    """

    file: str
    """The BUILD file, within the source."""
    rules: Annotated[Words, Field(min_length=1)]
    """The rules or macros whose targets are tests."""
    without: dict[str, Words] = {}
    """A target is left out if one of these attributes holds a match for one of its globs."""
    limited_by: str | None = None
    """A target that has this attribute is left out, unless `enabled-by` lets it in."""
    enabled_by: dict[str, Words] = {}
    """Attributes with globs, as in `without`."""
    args: Words = ()
    """The attributes that hold a script's arguments."""


class Suite(Section):
    kind: Annotated[
        Literal["pytest", "unittest", "absltest", "regrtest", "bazel", "command"],
        BeforeValidator(_lower),
    ] = "pytest"
    requires: Requirements | None = None
    """Test requirements. Without this key a project's own are found in its packaging files."""
    apt: Packages = ()
    """Debian and Ubuntu packages that the tests need, and the build does not."""
    tests: Words = ()
    """The default selection. Tests named on the command line replace it."""
    targets: Targets | None = None
    """In place of `tests`."""
    args: Words = ()
    """Arguments that are always passed."""
    command: Words = ()
    """The program and its arguments, for the kind `command`."""
    directory: Annotated[Literal["source", "empty"] | None, BeforeValidator(_lower)] = None
    """Where tests run: a copy of the source (the default for a project) or an empty folder."""
    files: str | None = None
    """A folder of tests beside the recipe. Tests run in a copy of it."""
    env: dict[VariableName, str] = {}
    sanitizer_options: dict[VariableName, str] = {}
    """Options of the sanitizers' runtimes. Each takes those that it has."""
    suppressions: Words = ()
    """Suppression files that apply to this suite alone."""
    timeout: float | None = Field(default=None, gt=0)
    """Seconds per test, unless `--timeout` is given."""
    stack_mib: int | None = Field(default=None, ge=1, le=1024)
    """The stack limit of test processes."""
    weights: dict[str, Annotated[int, Field(ge=1)]] = {}
    """Slots that a test takes, by a glob on its id. For tests that start their own threads."""
    skip: dict[str, str] = {}
    """Tests that cannot pass here, by a glob on their ids, each with the reason."""
    in_order: Words = ()
    """Globs on files whose tests must run in their order, in a worker of their own."""
    devices: Devices | None = None

    @model_validator(mode="after")
    def _targets_are_scripts(self) -> Self:
        if self.targets and (self.kind != "absltest" or self.tests):
            raise ValueError("`targets` is for the kind absltest, in place of `tests`")
        return self


class Explore(Section):
    """For `--explore`."""

    not_shared: Words = ()
    """Globs on `module.Type`, for types whose instances are documented to belong to one thread."""
    skip: Words = ()
    """Globs on `module.Type.method` and `module.function`, for what must never be called."""
    shared: Words = ()
    """Globs on `module.Type`, for types that the project promises to be safe to share."""
    packages: Words = ()
    """Import names whose Python code is explored. By default the project's own."""
    accept: tuple[Exposure, ...] = ()
    """Exposures that the project does not guard against. Such bugs are listed and fail nothing."""


class Recipe(Section):
    format: int = Field(default=1, ge=1, le=1)
    """The version of this schema."""
    name: Name
    about: str = ""
    version: str | dict[str, str] | None = None
    """The version to build, or one per Python series such as "3.13"."""
    python: Annotated[str, AfterValidator(_checked_python)] | None = None
    """The series to use when --python is not given, such as "3.14"."""
    source: Source = Source()
    """By default the recipe's own folder."""
    needs: Names = ()
    """Recipes to build first: shipped ones, or NAME.yaml beside this one. cpython is implied."""
    system: System = System()
    build: Build = Build()
    options: dict[str, Option] = {}
    """Choices about the build, set with `--option RECIPE.NAME=VALUE`."""
    sanitizers: dict[SanitizerPart, ForSanitizer] = {}
    """Each applies where `--sanitizer` names it."""
    configure: dict[str, str] = {}
    """Options of other recipes, such as `numpy.simd: on`."""
    suppressions: Words = ()
    """Suppression files, relative to the recipe."""
    source_suppressions: Words = ()
    """Suppression files inside the source, taken from the tree that was built."""
    shared_caches: Words = ()
    """Globs on functions that hand a callback's result to other threads. For `--prebuilt`."""
    suites: dict[str, Suite] = {}
    explore: Explore = Explore()

    _file: Path | None = PrivateAttr(default=None)
    _folder: Path = PrivateAttr(default_factory=Path)
    _lines: Lines = PrivateAttr(default_factory=dict)
    _given_variables: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def given_variables(self) -> dict[str, str]:
        """From `--build-env`. They win over the recipe's, and hold no placeholders."""
        return self._given_variables

    def given(self, variables: dict[str, str]) -> Self:
        copy = self.model_copy()
        copy._given_variables = variables
        return copy

    @property
    def file(self) -> Path | None:
        """None for a recipe that a plain project implies."""
        return self._file

    @property
    def folder(self) -> Path:
        """What the recipe's relative paths start from."""
        return self._folder

    def where(self, *place: str | int) -> str:
        """The file and line of a value, for messages."""
        return f"{self._file}:{line_of(self._lines, place)}" if self._file else str(self._folder)

    def located(self, folder: Path, file: Path | None = None, lines: Lines | None = None) -> Self:
        placed = self.model_copy()
        placed._folder, placed._file, placed._lines = folder, file, lines or {}
        return placed
