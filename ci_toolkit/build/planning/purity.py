"""Tells, with no compiler and no network, whether a run has anything to instrument."""

import re
from collections.abc import Iterable

from ci_toolkit.build.planning.overrides import Overrides
from ci_toolkit.build.suffixes import EXTENSION_SOURCES
from ci_toolkit.recipe.catalog import Catalog, choose_suite, is_shipped, own_folder
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.recipe.project.metadata import read_metadata
from ci_toolkit.recipe.schema import Recipe
from ci_toolkit.sanitizer.description import sanitizer_named
from ci_toolkit.sources import local
from ci_toolkit.sources.resolving import is_version
from ci_toolkit.spec.model import Spec

_ASIDE = re.compile(r"(^|/)(\.[^/]*|tests?|docs?|examples?|bench\w*|tools|scripts|fuzz\w*)/")
_PLAIN_SUITES = ("pytest", "unittest", "absltest")


def has_extension_sources(files: Iterable[str]) -> bool:
    return any(path.endswith(EXTENSION_SOURCES) and not _ASIDE.search(path) for path in files)


def _asks_for_instrumented_code(target: Recipe, spec: Spec) -> bool:
    is_given_python = spec.python and not is_version(spec.python.strip().lower().removesuffix("t"))
    if is_given_python or spec.sources or spec.recipe_options or target.configure:
        return True
    # The plain interpreter can show only thread bugs.
    if not sanitizer_named(spec.sanitizer).compares_threads:
        return True
    catalog = Catalog(target)
    needed = {recipe.name for recipe in catalog.in_build_order([target.name])[1:]}
    stock = Overrides.read(spec, catalog).prebuilt
    # Without a build of the target, nothing would show that it is pure.
    return is_shipped(target) or needed - stock != {target.name}


def _shows_native_code(target: Recipe) -> bool:
    build, folder = target.build, own_folder(target)
    if build.script or build.library or build.native:
        return True
    if build.native is False or not (folder and folder.is_dir()):
        return False
    if known_packages().backend(read_metadata(folder).backend).pure:
        return False
    return has_extension_sources(local.list_files(folder, target.source.exclude or ()))


def may_be_pure(target: Recipe, spec: Spec) -> bool:
    """Only its build tells for sure."""
    return (
        choose_suite(target, spec.suite).kind in _PLAIN_SUITES
        and not _asks_for_instrumented_code(target, spec)
        and not _shows_native_code(target)
    )
