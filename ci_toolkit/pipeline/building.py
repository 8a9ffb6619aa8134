"""From targets to ready environments: plan, build what is missing, assemble."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from ci_toolkit.build import system
from ci_toolkit.build.context import BuildContext
from ci_toolkit.build.graph import GraphRun, StepResult, look_up
from ci_toolkit.build.layout import Installation
from ci_toolkit.build.planning import Planner, Resolvers, option_choices
from ci_toolkit.build.runtime import find_launcher
from ci_toolkit.build.steps import Plan
from ci_toolkit.build.unbuildable import UnbuildableRequirement
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.keys import digest_of
from ci_toolkit.cache.remote import Remote
from ci_toolkit.cache.store import Store
from ci_toolkit.environment.assembly import assemble, wanted_environment
from ci_toolkit.environment.describing import describe, recipe_suppressions
from ci_toolkit.environment.model import Environment
from ci_toolkit.errors import InputError, nearest
from ci_toolkit.options import BuildOptions
from ci_toolkit.progress import Progress
from ci_toolkit.recipe.catalog import Catalog, load_target
from ci_toolkit.recipe.choices import configured
from ci_toolkit.recipe.metadata import read_core_metadata
from ci_toolkit.recipe.schema import Recipe
from ci_toolkit.recipe.templates import series_of
from ci_toolkit.sources.lock import Pins
from ci_toolkit.sources.resolving import SourceResolver


@dataclass(frozen=True)
class BuildResult:
    steps: tuple[StepResult, ...]
    environment_keys: tuple[str, ...]
    key: str  # of all that was planned, for CI caches
    lock: str
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Built:
    """Valid while the `with` block that made it lasts."""

    result: BuildResult
    plans: tuple[Plan, ...]
    environments: tuple[Environment, ...]  # empty after a dry run
    entries: dict[str, Entry]


def _apt_packages(targets: Sequence[Recipe], options: BuildOptions) -> list[str]:
    packages: set[str] = set()
    stock = set(map(canonicalize_name, options.prebuilt))
    for target in targets:
        catalog = Catalog(target)
        recipes = catalog.in_build_order([target.name])
        choices = option_choices(target, catalog, options)
        # A recipe that an option configures may be reached through a requirement.
        recipes += [catalog.get(setting.rpartition(".")[0]) for setting in choices]
        for recipe in recipes:
            if recipe.name not in stock:
                packages.update(configured(recipe, choices).system.apt)
    return sorted(packages)


def system_packages(targets: Sequence[str | None], options: BuildOptions) -> list[str]:
    """The recipes' apt packages. Needs no compiler and no network."""
    return _apt_packages([load_target(target) for target in targets or [None]], options)


def _check_sources_were_used(plans: Sequence[Plan], options: BuildOptions) -> None:
    steps = [step for plan in plans for step in plan.steps]
    known = {step.name for step in steps} | {plan.target.name for plan in plans}
    known |= {pin.name for step in steps for pin in step.build_requirements}
    known |= {pin.name for plan in plans for pin in plan.packages}
    for name in options.sources:
        if canonicalize_name(name) not in known:
            raise InputError(
                f"--source {name}: nothing here is called that.", hint=nearest(name, known)
            )


def _learn_dependencies(plan: Plan, entries: dict[str, Entry], resolvers: Resolvers) -> None:
    """A setup.py tells its dependencies only by being built."""
    series = series_of(plan.interpreter.version)
    for step in plan.steps[1:]:
        if step.source and step.key in entries:
            site = Installation(entries[step.key].tree, series).site_packages
            wheels = [read_core_metadata(path) for path in site.glob("*.dist-info/METADATA")]
            lines = tuple(line for wheel in wheels for line in wheel.dependencies)
            resolvers.revealed[step.source.digest] = lines


def _assemble(
    context: BuildContext, planner: Planner, plan: Plan, run: GraphRun
) -> tuple[Plan, Entry]:
    """Plans anew for as long as that gets rid of a requirement which does not build."""
    while True:
        try:
            return plan, assemble(context, plan, run.entries)
        except UnbuildableRequirement as error:
            planner.unbuildable.add(error.package)
            plan = planner.plan()
            if error.package in plan.packages:
                raise
            context.store.progress.note(error.message)
            context.resolvers.pins.save()
            run.run(plan.steps)


@contextlib.contextmanager
def _resolvers(
    targets: Sequence[Recipe], options: BuildOptions, progress: Progress
) -> Iterator[Resolvers]:
    packages = _apt_packages(targets, options)
    toolchain = system.require(packages, install_missing=options.install_deps, progress=progress)
    with Store(options.cache_dir, progress) as store:
        if options.remote_cache:
            store.remote = Remote(
                options.remote_cache,
                push=options.push and not options.dry_run,
                scratch=store.partial,
                progress=progress,
                attempts=options.download_attempts,
            )
        pins = Pins(store, lock_file=options.lock_file, refresh=options.refresh)
        sources = SourceResolver(
            store, pins, attempts=options.download_attempts, lock_file=options.lock_file
        )
        yield Resolvers(store, pins, sources, toolchain, options)


@contextlib.contextmanager
def built(
    targets: Sequence[str | None], options: BuildOptions, progress: Progress, suite: str = "default"
) -> Iterator[Built]:
    recipes = [load_target(target) for target in targets]
    for recipe in recipes:
        recipe_suppressions(recipe)  # a missing file is better told before the build
    with _resolvers(recipes, options, progress) as resolvers:
        store = resolvers.store
        planners = [Planner(recipe, suite, resolvers) for recipe in recipes]
        plans = [planner.plan() for planner in planners]
        _check_sources_were_used(plans, options)
        resolvers.pins.save()
        launcher = () if options.dry_run else find_launcher(store, resolvers.toolchain)
        context = BuildContext(resolvers, launcher)
        # Taken before wheels reveal more, so that a dry run and the build agree on it.
        key = digest_of([wanted_environment(context, plan).key for plan in plans])[:32]
        run = GraphRun(context)
        environments = []
        if not options.dry_run:
            while any(step.key not in run.results for plan in plans for step in plan.steps):
                run.run([step for plan in plans for step in plan.steps])
                for plan in plans:
                    _learn_dependencies(plan, run.entries, resolvers)
                plans = [planner.plan() for planner in planners]
            resolvers.pins.save()
            for index, planner in enumerate(planners):
                plans[index], entry = _assemble(context, planner, plans[index], run)
                environments.append(describe(context, plans[index], run.entries, entry))
        steps = {step.key: step for plan in plans for step in plan.steps}
        result = BuildResult(
            steps=tuple(run.results.get(key) or look_up(store, s) for key, s in steps.items()),
            environment_keys=tuple(wanted_environment(context, plan).key for plan in plans),
            key=key,
            lock=resolvers.pins.lock().text(),
            problems=tuple(dict.fromkeys(text for env in environments for text in env.problems)),
        )
        yield Built(result, tuple(plans), tuple(environments), run.entries)


def build(
    targets: Sequence[str | None],
    options: BuildOptions,
    progress: Progress,
    *,
    suite: str = "default",
) -> BuildResult:
    with built(targets or [None], options, progress, suite) as done:
        return done.result


@contextlib.contextmanager
def prepare(
    target: str | None, options: BuildOptions, progress: Progress, *, suite: str = "default"
) -> Iterator[Environment]:
    with built([target], options, progress, suite) as done:
        yield done.environments[0]
