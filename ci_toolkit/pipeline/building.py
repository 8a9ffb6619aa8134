"""From targets to ready environments: plan, build what is missing, assemble."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from ci_toolkit.build import system
from ci_toolkit.build.context import BuildContext
from ci_toolkit.build.graph import GraphRun, StepResult, look_up
from ci_toolkit.build.layout import Installation
from ci_toolkit.build.logs import StepFailed
from ci_toolkit.build.outcome import read_outcome
from ci_toolkit.build.planning import Resolvers
from ci_toolkit.build.runtime import find_launcher
from ci_toolkit.build.series import SeriesPlanner
from ci_toolkit.build.steps import Plan
from ci_toolkit.build.unbuildable import UnbuildableRequirement
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.keys import digest_of
from ci_toolkit.cache.remote import Remote
from ci_toolkit.cache.store import Store
from ci_toolkit.conventions import INTERPRETER
from ci_toolkit.environment.assembly import assemble, prepare_assembly, wanted_environment
from ci_toolkit.environment.describing import describe, recipe_suppressions
from ci_toolkit.environment.model import Environment
from ci_toolkit.errors import BuildError, InputError, ToolkitError, nearest
from ci_toolkit.events import Record
from ci_toolkit.pipeline.supplying import Supplier
from ci_toolkit.progress import Progress
from ci_toolkit.recipe.additions import with_additions
from ci_toolkit.recipe.catalog import Catalog, choose_suite, load_target
from ci_toolkit.recipe.choices import configured, option_choices
from ci_toolkit.recipe.implied import is_project
from ci_toolkit.recipe.metadata import read_core_metadata
from ci_toolkit.recipe.schema import Recipe
from ci_toolkit.sources.lock import Pins
from ci_toolkit.sources.resolving import SourceResolver
from ci_toolkit.spec.model import Spec
from ci_toolkit.textfile import write_atomically


class BuildResult(Record):
    steps: tuple[StepResult, ...]
    key: str  # of all that was planned, for CI caches
    lock: str
    python: str = ""  # the first target's
    python_reason: str = ""
    problems: tuple[str, ...] = ()

    def require_instrumented(self) -> None:
        if self.problems:
            detail = "\n".join(self.problems)
            raise BuildError("The build is not fully instrumented.", detail=detail)


@dataclass(frozen=True)
class Built:
    """Valid while the `with` block that made it lasts."""

    result: BuildResult
    plans: tuple[Plan, ...]
    environments: tuple[Environment, ...]  # empty after a dry run
    entries: dict[str, Entry]


def _apt_packages(targets: Sequence[Recipe], spec: Spec) -> list[str]:
    packages: set[str] = set()
    stock = set(map(canonicalize_name, spec.prebuilt))
    for target in targets:
        catalog = Catalog(target)
        catalog.in_build_order([target.name])  # loads the recipes that options may name
        choices = option_choices(target, catalog, spec.recipe_options)
        packages.update(choose_suite(target, spec.suite).apt)
        # A recipe that an option configures may be reached through a requirement.
        names = [target.name, *(setting.rpartition(".")[0] for setting in choices)]
        for recipe in catalog.in_build_order(names, choices):
            if recipe.name not in stock:
                packages.update(configured(recipe, choices).system.apt)
    return sorted(packages)


def _recipes(spec: Spec) -> list[Recipe]:
    """By default the current folder; outside a project, the interpreter, unless it is for tests."""
    named = list(filter(None, (*spec.targets, spec.target)))
    is_for_folder = spec.command == "test" or is_project(Path.cwd())
    targets = map(load_target, named or ["." if is_for_folder else INTERPRETER])
    return [with_additions(target, spec.build_env, spec.apt) for target in targets]


def system_packages(spec: Spec) -> list[str]:
    """The recipes' apt packages. Needs no compiler and no network."""
    return _apt_packages(_recipes(spec), spec)


def _check_sources_were_used(plans: Sequence[Plan], spec: Spec) -> None:
    steps = [step for plan in plans for step in plan.steps]
    known = {step.name for step in steps} | {plan.target.name for plan in plans}
    known |= {pin.name for step in steps for pin in step.build_requirements}
    known |= {pin.name for plan in plans for pin in plan.packages}
    for name in spec.sources:
        if canonicalize_name(name) not in known:
            raise InputError(
                f"--source {name}: nothing here is called that.", hint=nearest(name, known)
            )


def _learn_dependencies(plan: Plan, entries: dict[str, Entry], resolvers: Resolvers) -> None:
    """A setup.py tells its dependencies only by being built."""
    for step in plan.steps[1:]:
        if step.source and step.key in entries:
            site = Installation(entries[step.key].tree, step.series).site_packages
            wheels = [read_core_metadata(path) for path in site.glob("*.dist-info/METADATA")]
            lines = tuple(line for wheel in wheels for line in wheel.dependencies)
            resolvers.revealed[step.source.digest] = lines


def _assemble(
    context: BuildContext, planner: SeriesPlanner, plan: Plan, run: GraphRun, supplier: Supplier
) -> tuple[Plan, Entry]:
    """Plans anew for as long as that gets rid of a requirement which does not build."""
    while True:
        try:
            return plan, assemble(context, plan, run.entries)
        except UnbuildableRequirement as error:
            if supplier.supply(error.packages):
                continue
            planner.unbuildable.add(error.package)
            plan = planner.plan()
            if error.package in plan.packages:
                raise
            context.store.progress.note(error.message)
            context.resolvers.pins.save()
            run.run(plan.steps)


@contextlib.contextmanager
def _resolvers(targets: Sequence[Recipe], spec: Spec, progress: Progress) -> Iterator[Resolvers]:
    machine = system.inspect(
        _apt_packages(targets, spec), progress, install_missing=spec.install_deps
    )
    if machine.lacks or machine.toolchain is None:
        raise machine.as_error()
    with Store(spec.cache_dir, progress) as store:
        if spec.remote_cache:
            store.remote = Remote(
                spec.remote_cache,
                push=spec.push and not spec.dry_run,
                scratch=store.partial,
                progress=progress,
                attempts=spec.infrastructure_attempts,
            )
        pins = Pins(store, lock_file=spec.lock_file, refresh=spec.refresh)
        sources = SourceResolver(
            store, pins, attempts=spec.infrastructure_attempts, lock_file=spec.lock_file
        )
        yield Resolvers(store, pins, sources, machine.toolchain, spec)


def _save_pins(plans: Sequence[Plan], resolvers: Resolvers) -> None:
    resolvers.pins.keep_series({plan.interpreter.series for plan in plans})
    resolvers.pins.save()


def _carry_out(
    planners: list[SeriesPlanner], plans: list[Plan], resolvers: Resolvers, supplier: Supplier
) -> Built:
    store, spec = resolvers.store, resolvers.options
    _check_sources_were_used(plans, spec)
    _save_pins(plans, resolvers)
    launcher = () if spec.dry_run else find_launcher(store, resolvers.toolchain)
    context = BuildContext(resolvers, launcher)
    # Taken before wheels reveal more, so that a dry run and the build agree on it.
    key = digest_of([wanted_environment(context, plan).key for plan in plans])[:32]
    run = GraphRun(context)
    environments = []
    if not spec.dry_run:
        while any(step.key not in run.results for plan in plans for step in plan.steps):
            every_step = [step for plan in plans for step in plan.steps]
            run.run(every_step, functools.partial(prepare_assembly, context))
            for plan in plans:
                _learn_dependencies(plan, run.entries, resolvers)
            plans = [planner.plan() for planner in planners]
        _save_pins(plans, resolvers)
        for index, planner in enumerate(planners):
            plans[index], entry = _assemble(context, planner, plans[index], run, supplier)
            environments.append(describe(context, plans[index], run.entries, entry))
    _save_pins(plans, resolvers)
    steps = {step.key: step for plan in plans for step in plan.steps}
    result = BuildResult(
        steps=tuple(run.results.get(key) or look_up(store, s) for key, s in steps.items()),
        key=key,
        lock=resolvers.pins.lock().text(),
        python=plans[0].interpreter.version,
        python_reason=plans[0].choice.reason,
        problems=tuple(dict.fromkeys(text for env in environments for text in env.problems)),
    )
    return Built(result, tuple(plans), tuple(environments), run.entries)


def _until_it_builds(planners: list[SeriesPlanner], resolvers: Resolvers) -> Built:
    """Starts again for as long as a system package, or a newer Python, may get it further."""
    supplier = Supplier(resolvers.options, resolvers.store.progress)
    plans = [planner.plan() for planner in planners]
    while True:
        tried = [planner.series for planner in planners]
        failure, lacks = None, supplier.released_with(plans)
        if not (is_supplied := supplier.supply(lacks)):
            try:
                done = _carry_out(planners, plans, resolvers, supplier)
                lacks = [name for one in done.entries.values() for name in read_outcome(one).lacks]
            except BuildError as error:
                failure, lacks = error, [*error.packages] if isinstance(error, StepFailed) else []
            is_supplied = supplier.supply(lacks)
            if not (failure or is_supplied):
                return done
        plans = [planner.plan() for planner in planners]
        if failure and not is_supplied and tried == [planner.series for planner in planners]:
            raise failure


@contextlib.contextmanager
def built(spec: Spec, progress: Progress) -> Iterator[Built]:
    recipes = _recipes(spec)
    for recipe in recipes:
        recipe_suppressions(recipe)  # a missing file is better told before the build
    with _resolvers(recipes, spec, progress) as resolvers:
        planners = [SeriesPlanner(recipe, spec.suite, resolvers) for recipe in recipes]
        try:
            done = _until_it_builds(planners, resolvers)
        except ToolkitError as error:
            news = (one.choice.sentence(one.series) for one in planners if one.choice.is_news)
            error.hint = "\n".join(filter(None, (error.hint, *news)))
            raise
        yield done


def build(spec: Spec, progress: Progress) -> BuildResult:
    with built(spec, progress) as done:
        if spec.result_file:
            write_atomically(spec.result_file, done.result.model_dump_json())
        return done.result


@contextlib.contextmanager
def prepare(spec: Spec, progress: Progress) -> Iterator[Environment]:
    with built(spec, progress) as done:
        yield done.environments[0]
