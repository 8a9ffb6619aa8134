"""Describes an assembled environment to the runner."""

import platform
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.build.layout import SUPPRESSIONS_FOLDER, Installation, is_native_source
from ci_toolkit.build.steps import Plan, Step
from ci_toolkit.build.toolchain import libc_version
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.store import Wanted
from ci_toolkit.conventions import SOURCE_ROOT
from ci_toolkit.environment import suite_tools
from ci_toolkit.environment.assembly import INVENTORY_FILE
from ci_toolkit.environment.checks import Checks
from ci_toolkit.environment.inventory import InstalledFiles
from ci_toolkit.environment.model import Environment
from ci_toolkit.errors import InputError
from ci_toolkit.recipe.catalog import choose_suite, own_folder
from ci_toolkit.recipe.schema import Recipe
from ci_toolkit.records import EnvironmentRecord, Library
from ci_toolkit.sanitizer.description import DEFAULT
from ci_toolkit.sanitizer.suppressions import SuppressionFile
from ci_toolkit.shipped import SUPPRESSIONS

_OPENMP_RULES = SuppressionFile(SUPPRESSIONS / "openmp.txt", "suppressions/openmp.txt", True)


def _library(step: Step, inventory: InstalledFiles) -> Library:
    origin = "stock wheel" if step.prebuilt else "given with --python"
    origin = "conda-forge" if step.conda_packages else origin
    own_files = step.source.files if step.source and step.role == "target" else {}
    return Library(
        name=step.name,
        version=inventory.packages.get(step.name, step.version),
        key=step.key,
        role=step.role,
        prebuilt=step.prebuilt,
        origin=step.source.origin if step.source else origin,
        source_digest=step.source.digest if step.source else "",
        local=bool(step.source and step.source.folder),
        shared_caches=step.recipe.shared_caches if step.prebuilt else (),
        options=dict(step.options),
        sources=tuple(filter(is_native_source, own_files)),
    )


def recipe_suppressions(recipe: Recipe, suite: str | None = None) -> list[SuppressionFile]:
    """Those of the whole recipe, or those that one of its suites adds."""
    names = choose_suite(recipe, suite).suppressions if suite else recipe.suppressions
    place = ("suites", suite, "suppressions") if suite else ("suppressions",)
    files = []
    for number, name in enumerate(names):
        path = (recipe.folder / name).resolve()
        if not path.is_file():
            raise InputError(f"{recipe.where(*place, number)}: there is no file {path}.")
        is_ours = path.parent == SUPPRESSIONS
        files.append(
            SuppressionFile(path, f"suppressions/{path.name}" if is_ours else name, is_ours)
        )
    return files


def _with_needs(step: Step) -> set[str]:
    return {step.name}.union(*map(_with_needs, step.needs))


def _suppression_files(plan: Plan, installation: Installation) -> Iterator[SuppressionFile]:
    recipes = {step.name: step.recipe for step in plan.steps} | {plan.target.name: plan.target}
    # A library's rules are about itself and what it stands on. The target stands on everything.
    scopes = {s.name: tuple(sorted(_with_needs(s))) for s in plan.steps} | {plan.target.name: ()}
    for name, recipe in recipes.items():
        for file in recipe_suppressions(recipe):
            yield replace(file, libraries=scopes[name]) if file.shipped else file
    if plan.suite.suppressions:
        yield from recipe_suppressions(plan.target, plan.suite_name)
    for path in sorted((installation.prefix / SUPPRESSIONS_FOLDER).glob("*/*")):
        name = path.parent.name
        yield SuppressionFile(path, f"{name}'s {path.name}", True, scopes.get(name, (name,)))


def _test_source(context: BuildContext, plan: Plan) -> Path | None:
    """The folder whose copy the tests run in, if they run in the source."""
    source, suite = plan.target_source, plan.suite
    directory = suite.directory or ("source" if own_folder(plan.target) else "empty")
    if suite.files or directory == "empty":
        return None
    if source is None:
        raise InputError(
            f"The suite {plan.suite_name!r} runs in the source, which is not used here."
        )
    if source.folder:
        return source.folder
    wanted = Wanted(f"{plan.target.name}-tests", "source", source.inputs)
    return context.store.obtain(wanted, lambda folder: source.write(folder / "src"))[0].sources


def _tools(context: BuildContext, plan: Plan, installation: Installation) -> tuple[Path, ...]:
    if plan.suite.kind == "bazel" or not context.is_sanitized:
        return ()  # Bazel has a toolchain of its own
    checked = [plan.target.name, *(step.name for step in plan.steps)]
    return (suite_tools.compilers(context), *suite_tools.host_tools(context, installation, checked))


def describe(
    context: BuildContext, plan: Plan, built: Mapping[str, Entry], entry: Entry
) -> Environment:
    toolchain, python = context.resolvers.toolchain, plan.interpreter
    installation = Installation(entry.tree, python.series)
    inventory = InstalledFiles.model_validate_json((entry.path / INVENTORY_FILE).read_bytes())
    compiled = [step for step in plan.steps if not step.prebuilt]
    roots = {f"{SOURCE_ROOT}/{step.name}": built[step.key].sources for step in compiled}
    roots[f"{SOURCE_ROOT}/site-packages"] = installation.site_packages
    target = next((built[step.key] for step in compiled if step.role == "target"), None)
    sanitizer = toolchain.sanitizer if toolchain else DEFAULT
    modules, checks = tuple(inventory.modules.values()), Checks(plan, inventory, built, sanitizer)
    linked = (name for step in compiled for name in inventory.linked.get(step.name, ()))
    has_openmp = sanitizer.compares_threads and any(one.startswith("libomp.so") for one in linked)
    archer = toolchain.archer if toolchain and has_openmp else None
    if has_openmp and not archer:
        checks.notes.append(
            "This clang has no Archer, so OpenMP's barriers may give false findings."
        )
    rule_files = [*_suppression_files(plan, installation), *[_OPENMP_RULES] * bool(archer)]
    record = EnvironmentRecord(
        key=entry.key,
        python=python.version,
        is_sanitized=context.is_sanitized,
        compiler=toolchain.description if toolchain else "",
        platform=f"{platform.machine()}, {libc_version()}",
        libraries=tuple(_library(step, inventory) for step in plan.steps),
        packages=inventory.packages,
        modules=modules,
        uninstrumented=tuple(sorted({m.owner for m in modules if not m.instrumented})),
    )
    return Environment(
        record=record,
        lock=context.resolvers.pins.lock().text(),
        recipe=plan.target,
        suite_name=plan.suite_name,
        suite=plan.suite,
        prefix=installation.prefix,
        site_packages=installation.site_packages,
        python=installation.python,
        build_python=installation.build_python,
        symbolizer=toolchain.symbolizer if toolchain else None,
        launcher=context.launcher,
        native_files={installation.prefix / path: one for path, one in inventory.modules.items()},
        linked_by_others=frozenset().union(
            *(names for owner, names in inventory.linked.items() if owner != plan.target.name)
        ),
        linked_by_target=frozenset(inventory.linked.get(plan.target.name, ())),
        source_roots=roots,
        suppression_files=tuple(rule_files) if toolchain else (),
        scratch=context.store.shared_folder("scratch"),
        project=own_folder(plan.target),
        source=_test_source(context, plan),
        target_files=Installation(target.tree, installation.series).site_packages
        if target
        else None,
        notes=tuple(checks.notes),
        problems=tuple(checks.problems),
        left_out=plan.left_out,
        tools=_tools(context, plan, installation),
        spare_tools=(toolchain.home / "bin",) if toolchain and toolchain.home else (),
        archer=archer,
        sanitizer=sanitizer,
        without_tests=plan.without_tests,
    )
