"""Decides what a target needs: which recipes, at which versions, and which other packages."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ci_toolkit.build import plain_python
from ci_toolkit.build.given_python import check_python
from ci_toolkit.build.planning import keys
from ci_toolkit.build.planning.file_states import current, state_of
from ci_toolkit.build.planning.overrides import Overrides
from ci_toolkit.build.planning.suite import PlannedSuite
from ci_toolkit.build.recovery.failures import Failures, package_key
from ci_toolkit.build.steps import Plan, PythonChoice, Role, Step
from ci_toolkit.build.toolchain import Toolchain
from ci_toolkit.cache.store import Store, Wanted
from ci_toolkit.conventions import INTERPRETER
from ci_toolkit.errors import InputError, SourceError
from ci_toolkit.recipe.catalog import Catalog, choose_suite, is_shipped, own_folder, python_releases
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.recipe.project.cibuildwheel import release_packages, release_variables
from ci_toolkit.recipe.project.metadata import Metadata
from ci_toolkit.recipe.schema import Build, Recipe
from ci_toolkit.recipe.templates import expand, series_of
from ci_toolkit.sanitizer.description import sanitizer_named
from ci_toolkit.sources.conda import CondaForge
from ci_toolkit.sources.lock import Pins
from ci_toolkit.sources.patches import chosen_patches
from ci_toolkit.sources.requirements import (
    Pinned,
    RequirementResolver,
    applicable,
    name_of,
    replaced,
)
from ci_toolkit.sources.resolving import ResolvedSource, SourceResolver, is_version
from ci_toolkit.spec.model import Spec

_OLDEST_FREE_THREADED = (3, 13)


class UnfitPython(InputError):
    """A source's `requires-python` rules the interpreter out."""

    def __init__(self, name: str, requires: str, python: str, *, hint: str) -> None:
        super().__init__(f"{name} needs Python {requires}, and this is {python}.", hint=hint)
        self.obstacle = f"{name} requires Python {requires}"


@dataclass(frozen=True)
class Resolvers:
    """What planning and building share for one command."""

    store: Store
    pins: Pins
    sources: SourceResolver
    toolchain: Toolchain | None  # None for pure Python on the plain interpreter
    options: Spec
    # Dependencies that a source does not declare and its built wheel does, by the source's digest.
    revealed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Of outside files. Each is read once, so that all plans of one command agree.
    states: dict[str, str] = field(default_factory=dict)

    @property
    def is_sanitized(self) -> bool:
        return self.toolchain is not None

    @property
    def conda_forge(self) -> CondaForge:
        return CondaForge(self.store, self.pins, self.options.infrastructure_attempts)

    @cached_property
    def failures(self) -> Failures:
        return Failures(self.store, refresh=self.options.refresh)

    def current(self, wanted: Wanted) -> Wanted:
        def now(name: str) -> str:
            return self.states.get(name) or self.states.setdefault(name, state_of(name))

        return current(wanted, self.store, now)

    def requirements(self, python: str) -> RequirementResolver:
        return RequirementResolver(self.store, self.pins, self.sources, python)


class Planner:
    def __init__(
        self,
        target: Recipe,
        suite_name: str,
        resolvers: Resolvers,
        python: str | None,
        choice: PythonChoice,
    ) -> None:
        self._choice = choice
        self._target = target
        self._suite_name = suite_name
        suite = choose_suite(target, suite_name)
        self._resolvers, self._sanitizer = resolvers, resolvers.options.sanitizer
        if suite.kind == "bazel" and not sanitizer_named(self._sanitizer).compares_threads:
            raise InputError(
                f"--sanitizer {self._sanitizer} cannot check a Bazel suite, since nothing would "
                "show that Bazel's tests ran under it."
            )
        self._catalog = Catalog(target, resolvers.options.recipe_options, self._sanitizer)
        self._overrides = Overrides.read(resolvers.options, self._catalog)
        self._sources: dict[tuple[str, str], tuple[ResolvedSource, Metadata]] = {}
        if target.name in self._overrides.prebuilt and own_folder(target):
            raise InputError(f"--prebuilt {target.name}: the project itself has to be built.")
        self._interpreter = self._plan_interpreter(python)
        self.python = self._interpreter.version
        self._requirements = resolvers.requirements(self.python)
        self._suite = PlannedSuite(target, suite, self.python)

    def _place(self, recipe: Recipe) -> str | None:
        """Where `--source` says to take it from."""
        places, leader = self._overrides.places, recipe.source.follows
        if recipe.name in self._overrides.prebuilt:
            return None
        if recipe.name not in places and leader == self._target.name and own_folder(self._target):
            return str(own_folder(self._target))
        return places.get(recipe.name) or (places.get(leader) if leader else None)

    def _source(self, recipe: Recipe, version: str) -> tuple[ResolvedSource, Metadata]:
        if (recipe.name, version) not in self._sources:
            sources = self._resolvers.sources
            source = sources.resolve(recipe, version, self._place(recipe))
            source = sources.patched(source, chosen_patches(recipe, version))
            # A library's bindings are not built, so their packaging files do not count.
            metadata = Metadata() if recipe.build.library else sources.metadata(source)
            self._sources[recipe.name, version] = source, metadata
        return self._sources[recipe.name, version]

    def _plan_interpreter(self, given: str | None) -> Step:
        recipe = self._catalog.get(INTERPRETER)
        spelled = (given or "").strip().lower().removesuffix("t")
        if given and not is_version(spelled):
            if INTERPRETER in self._overrides.places or INTERPRETER in self._overrides.versions:
                raise InputError("--python PATH and --source cpython contradict each other.")
            if not sanitizer_named(self._sanitizer).compares_threads:
                raise InputError(
                    f"--sanitizer {self._sanitizer} needs the toolkit's own interpreter, in which "
                    "the sanitizer can see Python's objects.",
                    hint="Give --python a version, or add --source cpython=PATH.",
                )
            external = check_python(given)
            wanted = Wanted(INTERPRETER, "tool", external.key_inputs())
            return Step(recipe, "interpreter", external.version, wanted, external=external)
        known = recipe.version if isinstance(recipe.version, dict) else {}
        version = self._overrides.versions.get(INTERPRETER) or spelled
        version = known.get(version, version) or next(iter(known.values()), str(recipe.version))
        if tuple(int(n) for n in version.split(".")[:2] if n.isdigit()) < _OLDEST_FREE_THREADED:
            raise InputError(f"Python {version} has no free-threaded build; those began with 3.13.")
        if version.count(".") < 2 and not self._place(recipe):
            raise InputError(
                f"No release of Python {version} is known here.",
                hint=f"Choose from {', '.join(known)}, or name a release such as {version}.0.",
            )
        if not self._resolvers.is_sanitized:
            asked = version if version == spelled else series_of(version)
            version, packages = plain_python.resolve(self._resolvers.conda_forge, asked)
            wanted = plain_python.wanted(packages)
            return Step(
                Recipe(name=INTERPRETER), "interpreter", version, wanted, conda_packages=packages
            )
        sources = self._resolvers.sources
        source = sources.resolve(recipe, version, self._place(recipe))
        # A release has nothing to tell, so a dry run need not fetch it.
        version = source.version or sources.metadata(source).version
        if not version:
            raise InputError(f"--source cpython: {source.origin} has no Include/patchlevel.h.")
        # Only now, since a tree's own version decides which patches fit it.
        source = sources.patched(source, chosen_patches(recipe, version))
        self._sources[INTERPRETER, version] = source, Metadata()
        recipe = expand(recipe, version, self._sanitizer)
        wanted = Wanted(INTERPRETER, "recipe", self._key_inputs(recipe, version, source, ()))
        return Step(recipe, "interpreter", version, wanted, source)

    def _key_inputs(
        self, recipe: Recipe, version: str, source: ResolvedSource, needs: Sequence[Step]
    ) -> dict[str, str]:
        toolchain = self._resolvers.toolchain
        inputs = {"version": version, **source.inputs, **keys.toolchain_inputs(toolchain)}
        return {**inputs, **keys.recipe_inputs(recipe, needs, toolchain)}

    def _is_on_index(self, recipe: Recipe) -> bool:
        """Whether the index knows its versions and dependencies, and so may choose among them."""
        released = (is_shipped(recipe) and not recipe.build.library) or bool(recipe.source.pypi)
        if recipe.build.library and recipe.name in self._overrides.prebuilt:
            raise InputError(
                f"--prebuilt {recipe.name}: a library has no wheel.",
                hint="To use the system's, take it out of `needs`.",
            )
        return recipe.name in self._overrides.prebuilt or (released and not self._place(recipe))

    def _own_version(self, recipe: Recipe) -> str:
        chosen = self._overrides.versions.get(recipe.name)
        if chosen and own_folder(recipe):
            raise InputError(f"--source {recipe.name}={chosen}: a folder has no other versions.")
        if isinstance(recipe.version, dict):  # where it names none, the resolver chooses
            return chosen or recipe.version.get(series_of(self.python), "")
        return chosen or recipe.version or ""

    def _dependencies(self, unlisted: list[Recipe], wanted: list[Requirement]) -> list[Requirement]:
        """`wanted` and all that the recipes which no index lists depend on, with their extras."""
        declared = {}
        for recipe in unlisted:
            source, metadata = self._source(recipe, self._own_version(recipe))
            self._check_python(recipe.name, metadata)
            declared[recipe.name] = self._resolvers.revealed.get(
                source.digest, metadata.dependencies
            )
        pending = [*wanted, *map(Requirement, declared)]
        found: dict[str, Requirement] = {}
        while pending:
            requirement = pending.pop()
            if found.setdefault(str(requirement), requirement) is requirement:
                lines = declared.get(name_of(requirement), ())
                pending += applicable(lines, self.python, requirement.extras)
        return [wanted for wanted in found.values() if name_of(wanted) not in declared]

    def _check_python(self, name: str, metadata: Metadata) -> None:
        try:
            allowed = SpecifierSet(metadata.requires_python, prereleases=True)
        except InvalidSpecifier:
            return  # the back end will complain, and better
        if self.python not in allowed:
            fitting = [series for series, at in python_releases().items() if at in allowed]
            raise UnfitPython(
                name,
                metadata.requires_python,
                self.python,
                hint=f"Add --python {fitting[0]}." if fitting else "Name one with --python.",
            )

    def _resolve_environment(self) -> tuple[list[Recipe], list[Pinned]]:
        overrides = self._overrides
        added = applicable(overrides.added, self.python)
        asked = [*replaced(self._suite.requirements, added), *self._suite.tools]
        # Naming a recipe's source asks for that recipe, whether or not anything else does.
        names = {self._target.name, *overrides.places, *overrides.versions}
        while True:
            recipes = self._catalog.in_build_order(sorted(names))[1:]
            unlisted = [recipe for recipe in recipes if not self._is_on_index(recipe)]
            wanted = overrides.applied(self._dependencies(unlisted, asked))
            pinned = self._requirements.resolve(
                f"the requirements of {self._target.name}",
                self._with_recipe_versions(recipes, wanted, added),
                provided=[recipe.name for recipe in unlisted],
                preferred=self._preferred_versions(),
            )
            if not self._resolvers.is_sanitized:  # a recipe would only instrument them
                return recipes, list(pinned)
            reached = {pin.name for pin in pinned if self._catalog.has(pin.name)}
            for pin in pinned:
                if pin.url and pin.name in reached:
                    raise InputError(
                        f"{pin.name} has a recipe, so a requirement cannot give its address.",
                        hint=f"Use --source {pin.name}=... instead.",
                    )
            if reached <= {recipe.name for recipe in recipes}:
                return recipes, list(pinned)
            names |= reached

    def _preferred_versions(self) -> dict[str, str]:
        recipes = map(self._catalog.get, sorted(self._catalog.names() - {INTERPRETER}))
        versions = {r.name: self._own_version(r) for r in recipes if self._is_on_index(r)}
        known = known_packages().preferred.get(series_of(self.python), {})
        return known | {name: version for name, version in versions.items() if version}

    def _with_recipe_versions(
        self, recipes: list[Recipe], wanted: list[Requirement], added: list[Requirement]
    ) -> list[Requirement]:
        """The target's version and those of `--source` are fixed; the others may give way."""
        for recipe in filter(self._is_on_index, recipes):
            fixed = recipe.name in self._overrides.versions or (
                (recipe.name == self._target.name or not is_shipped(recipe))
                and recipe.name not in map(name_of, added)
            )
            version = self._own_version(recipe) if fixed else ""
            wanted.append(Requirement(f"{recipe.name}=={version}" if version else recipe.name))
        return wanted

    def _plan_step(
        self, recipe: Recipe, source: ResolvedSource, metadata: Metadata, done: dict[str, Step]
    ) -> Step | None:
        is_own_build = recipe.build.script or recipe.build.library
        if not (metadata.buildable or is_own_build):
            if recipe.name == self._target.name and source.folder and not self._place(recipe):
                return None  # a folder with only tests
            raise InputError(
                f"The source of {recipe.name} ({source.folder or source.origin}) has no "
                "pyproject.toml or setup.py."
            )
        version = metadata.version or source.version
        recipe = expand(recipe, version, self._sanitizer)
        own = [] if is_own_build else applicable(metadata.build_requires, self.python)
        written = () if recipe.build.library else recipe.build.requires
        wanted = replaced(own, applicable(written, self.python))
        wanted = self._overrides.applied(wanted)
        # Extensions compile against the very library that they will run with, where it fits.
        ours = {
            step.name: step
            for step in done.values()
            for requirement in wanted
            if name_of(requirement) == step.name
            and not step.prebuilt
            and (not step.version or requirement.specifier.contains(step.version, prereleases=True))
        }
        declared = {name: done[name] for name in recipe.needs if name in done}
        needs = (self._interpreter, *(declared | ours).values())
        pinned = self._requirements.resolve(
            f"the build requirements of {recipe.name}",
            (requirement for requirement in wanted if name_of(requirement) not in ours),
            provided=ours,
        )
        inputs = self._key_inputs(recipe, version, source, needs)
        inputs |= keys.package_inputs("build requirement", pinned)
        released: dict[str, str] = {}
        if source.folder and not is_own_build:
            series, given = series_of(self.python), keys.build_variables(recipe)
            released = {
                k: v for k, v in release_variables(source.folder, series).items() if k not in given
            }
            inputs |= keys.variable_inputs("cibuildwheel's variable", released)
            packages = chain(*release_packages(source.folder, series))
            inputs |= keys.system_inputs(packages, self._resolvers.toolchain)
        return Step(
            recipe,
            self._role(recipe),
            version,
            self._resolvers.current(Wanted(recipe.name, "recipe", inputs)),
            source,
            metadata,
            needs,
            tuple(ours.values()),
            pinned,
            released_with=released,
        )

    def _plan_requirement(self, pin: Pinned, done: dict[str, Step]) -> Step | None:
        """For one that the installer could not build. Like the installer, it asks nothing of it."""
        failure = self._resolvers.failures.get(package_key(pin, self._interpreter))
        if failure and failure.needs_own_build and "#subdirectory=" not in pin.url:
            recipe = Recipe(name=pin.name, build=Build(native=False, uninstrumented=("*",)))
            with contextlib.suppress(SourceError, InputError):  # the installer's failure stands
                source = self._requirements.source_of(pin)
                step = self._plan_step(
                    recipe, source, self._resolvers.sources.metadata(source), done
                )
                return replace(step, requirement=pin) if step else None
        return None

    def _stock_step(self, recipe: Recipe, pin: Pinned) -> Step:
        wanted = Wanted(recipe.name, "recipe", {"stock wheel": pin.identity})
        return Step(recipe, self._role(recipe), pin.version, wanted, prebuilt=True)

    def _role(self, recipe: Recipe) -> Role:
        return "target" if recipe.name == self._target.name else "dependency"

    def _installs(self, requirements: Sequence[Requirement]) -> list[str]:
        own, purpose = self._target.name, ", ".join(map(str, requirements))
        foreign = [one for one in requirements if name_of(one) != own]
        try:
            return [p.name for p in self._requirements.resolve(purpose, foreign, provided=[own])]
        except SourceError:
            return []

    def _resolve_buildable(self) -> tuple[list[Recipe], list[Pinned]]:
        failures = self._resolvers.failures
        while True:
            recipes, packages = self._resolve_environment()
            if not self._resolvers.is_sanitized:  # what fails here may build with a compiler
                return recipes, packages
            known = ((one, failures.get(package_key(one, self._interpreter))) for one in packages)
            failed = (one for one, failure in known if failure and not failure.needs_own_build)
            if not any(self._suite.do_without(package, self._installs) for package in failed):
                return recipes, packages

    def plan(self) -> Plan:
        recipes, packages = self._resolve_buildable()
        pins = {pin.name: pin for pin in packages}
        done: dict[str, Step] = {}
        # The target last, since a requirement that has a recipe may be a build requirement too.
        if not any(self._target.name in recipe.needs for recipe in recipes):
            recipes.sort(key=lambda recipe: recipe.name == self._target.name)
        for recipe in recipes:
            if recipe.name in self._overrides.prebuilt:
                done[recipe.name] = self._stock_step(recipe, pins[recipe.name])
                continue
            listed = pins.pop(recipe.name, None)
            version = listed.version if listed else self._own_version(recipe)
            if step := self._plan_step(recipe, *self._source(recipe, version), done):
                done[recipe.name] = step
        for pin in list(pins.values()):
            if pin.name not in done and (step := self._plan_requirement(pin, done)):
                done[pins.pop(pin.name).name] = step
        target = done.get(self._target.name, self._interpreter)
        source = next(
            (s for (n, _), (s, _) in self._sources.items() if n == self._target.name), None
        )
        return Plan(
            self._target,
            self._suite_name,
            expand(self._suite.suite, target.version, self._sanitizer),
            (self._interpreter, *done.values()),
            tuple(pins.values()),
            source,
            tuple(self._suite.notes),
            self._suite.left_out,
            self._suite.without_tests,
            self._choice,
        )
