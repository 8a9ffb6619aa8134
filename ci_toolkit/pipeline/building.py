"""From targets to ready environments: plan, build what is missing, assemble."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from ci_toolkit.build import system
from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.build.compiling.graph import GraphRun, StepResult, look_up
from ci_toolkit.build.equipping import equip
from ci_toolkit.build.launcher import find_launcher
from ci_toolkit.build.layout import Installation
from ci_toolkit.build.outcome import read_outcome
from ci_toolkit.build.plain_python import NeedsSanitizer
from ci_toolkit.build.planning.planner import Resolvers
from ci_toolkit.build.planning.purity import may_be_pure
from ci_toolkit.build.planning.series import SeriesPlanner
from ci_toolkit.build.recovery.failures import Failure
from ci_toolkit.build.recovery.remedies import PlainRecovery, Recovery
from ci_toolkit.build.steps import Plan, Step
from ci_toolkit.build.toolchain import Toolchain
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.keys import digest_of
from ci_toolkit.cache.public import public_cache
from ci_toolkit.cache.remote import Remote
from ci_toolkit.cache.store import Store
from ci_toolkit.conventions import INTERPRETER
from ci_toolkit.environment.assembly import assemble, prepare_assembly, wanted_environment
from ci_toolkit.environment.describing import describe, recipe_suppressions
from ci_toolkit.environment.model import Environment
from ci_toolkit.errors import BuildError, InputError, ToolkitError, nearest
from ci_toolkit.events import Record
from ci_toolkit.progress import Progress
from ci_toolkit.recipe.additions import with_additions
from ci_toolkit.recipe.catalog import Catalog, choose_suite, load_target
from ci_toolkit.recipe.implied import is_project
from ci_toolkit.recipe.project.metadata import read_core_metadata
from ci_toolkit.recipe.schema import Recipe
from ci_toolkit.sources.conda import CondaForge
from ci_toolkit.sources.lock import Pins
from ci_toolkit.sources.resolving import SourceResolver
from ci_toolkit.spec.model import Spec, ToolchainChoice
from ci_toolkit.textfile import write_atomically

# A build stops at its first obstacle, so one may follow another.
MOST_ROUNDS = 100


class BuildResult(Record):
    steps: tuple[StepResult, ...]
    key: str  # of all that was planned, for CI caches
    lock: str
    target: str = ""  # the first one's name
    python: str = ""  # the first target's
    python_reason: str = ""
    toolchain: ToolchainChoice = "auto"  # which one it was, unless none was needed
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
    toolchain: Toolchain | None


def _apt_packages(targets: Sequence[Recipe], spec: Spec, *, compiles: bool = True) -> list[str]:
    packages: set[str] = set()
    stock = {*map(canonicalize_name, spec.prebuilt), *([] if compiles else [INTERPRETER])}
    for target in targets:
        catalog = Catalog(target, spec.recipe_options, spec.sanitizer)
        packages.update(choose_suite(target, spec.suite).apt)
        # A recipe that an option configures may be reached through a requirement.
        names = [target.name, *(setting.rpartition(".")[0] for setting in catalog.choices)]
        for recipe in catalog.in_build_order(names):
            if recipe.name not in stock:
                packages.update(recipe.system.apt)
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


def _learn_dependencies(
    steps: Iterable[Step], entries: dict[str, Entry], resolvers: Resolvers
) -> None:
    """A setup.py tells its dependencies only by being built."""
    for step in steps:
        if step.source and step.needs:
            site = Installation(entries[step.key].tree, step.series).site_packages
            wheels = [read_core_metadata(path) for path in site.glob("*.dist-info/METADATA")]
            lines = tuple(line for wheel in wheels for line in wheel.dependencies)
            resolvers.revealed[step.source.digest] = lines


@contextlib.contextmanager
def _store(spec: Spec, progress: Progress) -> Iterator[Store]:
    with Store(spec.cache_dir, progress) as store:
        public = None if spec.remote_cache else public_cache()
        if address := public.address if public else spec.remote_cache:
            store.remote = Remote(
                address,
                digests=public.digests if public else None,
                push=spec.push and not spec.dry_run,
                scratch=store.partial,
                progress=progress,
                attempts=spec.infrastructure_attempts,
            )
        yield store


def _until_it_builds(planners: list[SeriesPlanner], resolvers: Resolvers) -> Built:
    """Plans anew in each round, since a build, a failure or a remedy may change the plans."""
    store, spec = resolvers.store, resolvers.options
    may_install = spec.install_deps and not spec.dry_run
    toolchain = resolvers.toolchain
    kind = Recovery if toolchain else PlainRecovery
    recovery = kind(resolvers.failures, store.progress, may_install=may_install)
    launcher = find_launcher(store, toolchain) if toolchain and not spec.dry_run else ()
    context = BuildContext(resolvers, launcher, recovery.attempts)
    run, keys = GraphRun(context), dict[object, str]()
    for _ in range(MOST_ROUNDS):
        plans = [planner.plan() for planner in planners]
        recovery.check(plans)
        lacks = (name for entry in run.entries.values() for name in read_outcome(entry).lacks)
        if recovery.install(lacks) or recovery.install_released_with(plans):
            resolvers.states.clear()
            continue
        _check_sources_were_used(plans, spec)
        resolvers.pins.keep_series({plan.interpreter.series for plan in plans})
        resolvers.pins.save()
        # The first of these series, before wheels reveal more, so that a dry run agrees on it.
        planned = digest_of([wanted_environment(context, plan).key for plan in plans])[:32]
        key = keys.setdefault(tuple(plan.interpreter.key for plan in plans), planned)
        steps = {step.key: step for plan in plans for step in plan.steps}
        try:
            if not spec.dry_run and (pending := run.pending([*steps.values()])):
                run.run(pending, functools.partial(prepare_assembly, context, plans))
                _learn_dependencies(steps.values(), run.entries, resolvers)
                continue
            environments = tuple(
                describe(context, plan, run.entries, assemble(context, plan, run.entries))
                for plan in (() if spec.dry_run else plans)
            )
        except Failure as failure:
            recovery.recover(failure)
            continue
        result = BuildResult(
            steps=tuple(run.results.get(at) or look_up(store, one) for at, one in steps.items()),
            key=key,
            lock=resolvers.pins.lock().text(),
            target=plans[0].target.name,
            python=plans[0].interpreter.version,
            python_reason=plans[0].choice.reason,
            toolchain=("managed" if toolchain.home else "system") if toolchain else "auto",
            problems=tuple(dict.fromkeys(text for env in environments for text in env.problems)),
        )
        return Built(result, tuple(plans), environments, run.entries, toolchain)
    raise BuildError(f"The build has not settled after {MOST_ROUNDS} rounds.")


def _build(recipes: list[Recipe], spec: Spec, store: Store, pins: Pins, *, compiles: bool) -> Built:
    packages = _apt_packages(recipes, spec, compiles=compiles)
    attempts = spec.infrastructure_attempts
    if compiles:
        machine = equip(spec, packages, store, CondaForge(store, pins, attempts))
    else:
        machine = system.inspect(packages, store.progress, install_missing=spec.install_deps)
    if machine.lacks:
        raise machine.as_error()
    patch = machine.toolchain.program("patch") if machine.toolchain else "patch"
    sources = SourceResolver(store, pins, attempts=attempts, patch_program=patch)
    resolvers = Resolvers(store, pins, sources, machine.toolchain, spec)
    planners = [SeriesPlanner(recipe, spec.suite, resolvers) for recipe in recipes]
    try:
        return _until_it_builds(planners, resolvers)
    except ToolkitError as error:
        news = (one.choice.sentence(one.series) for one in planners if one.choice.is_news)
        error.hint = "\n".join(filter(None, (error.hint, *news)))
        raise


def _plain_if_it_can_be(target: Recipe, spec: Spec, store: Store, pins: Pins) -> Built:
    """If it cannot, the lock says so, for every shard and `repro` to get the same."""
    locked = reason = pins.decided("sanitizer", target.name)
    if not locked:
        try:
            return _build([target], spec, store, pins, compiles=False)
        except NeedsSanitizer as error:
            reason = error.message
            if error.detail:
                store.progress.warn(error.detail)
    pins.decide("sanitizer", target.name, reason)
    news = f"The instrumented interpreter is used, because {reason}."
    news += " The lock keeps that choice until --refresh." if locked else ""
    store.progress.note(news)
    try:
        return _build([target], spec, store, pins, compiles=True)
    except ToolkitError as error:
        error.hint = f"{error.hint}\n{news}".strip()
        raise


@contextlib.contextmanager
def built(spec: Spec, progress: Progress) -> Iterator[Built]:
    recipes = _recipes(spec)
    for recipe in recipes:
        recipe_suppressions(recipe)  # a missing file is better told before the build
    with _store(spec, progress) as store:
        pins = Pins(store, lock_file=spec.lock_file, refresh=spec.refresh)
        if spec.allows_plain_python and may_be_pure(recipes[0], spec):
            yield _plain_if_it_can_be(recipes[0], spec, store, pins)
        else:
            yield _build(recipes, spec, store, pins, compiles=True)


def build(spec: Spec, progress: Progress) -> BuildResult:
    with built(spec, progress) as done:
        if spec.result_file:
            write_atomically(spec.result_file, done.result.model_dump_json())
        return done.result


@contextlib.contextmanager
def prepare(spec: Spec, progress: Progress) -> Iterator[Environment]:
    with built(spec, progress) as done:
        yield done.environments[0]
