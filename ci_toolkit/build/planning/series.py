"""Chooses the Python that a target is planned for, and moves on when that one proves too old."""

import re
from collections.abc import Iterator, Sequence

from packaging.version import Version
from pydantic import TypeAdapter

from ci_toolkit.build.plain_python import NeedsSanitizer, NotOffered
from ci_toolkit.build.planning.overrides import Overrides
from ci_toolkit.build.planning.planner import Planner, Resolvers, UnfitPython
from ci_toolkit.build.recovery.diagnosis import Diagnosis
from ci_toolkit.build.recovery.failures import package_key
from ci_toolkit.build.steps import Plan, PythonChoice
from ci_toolkit.cache.transfer import in_transit
from ci_toolkit.conventions import INTERPRETER
from ci_toolkit.errors import InputError, SourceError
from ci_toolkit.recipe.catalog import Catalog, python_releases
from ci_toolkit.recipe.schema import Recipe
from ci_toolkit.recipe.templates import series_of
from ci_toolkit.sources.requirements import NoSolution, Pinned, locked_series

_LEVELS = TypeAdapter(list[int])
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
# How far a series' headers offer a name.
_ABSENT, _INTERNAL, _PUBLIC = range(3)


class SeriesPlanner:
    """Plans on the first that applies: an option, the recipe, the lock, the oldest that fits."""

    def __init__(self, target: Recipe, suite_name: str, resolvers: Resolvers) -> None:
        self._target = target
        self._suite_name = suite_name
        self._resolvers = resolvers
        self._catalog = Catalog(target)
        self._releases = python_releases()
        self._newer: list[str] = []  # the series that it may still move on to
        self._lock_holds = False
        self._told: PythonChoice | None = None
        self._needs_sanitizer = ""  # why a series was passed over that a compiler may serve
        self._use(*self._first_choice())

    @property
    def series(self) -> str:
        return series_of(self._planner.python)

    def _use(self, python: str | None, choice: PythonChoice) -> None:
        self.choice = choice
        try:
            self._planner = Planner(self._target, self._suite_name, self._resolvers, python, choice)
        except NotOffered as error:
            if not self._newer:
                raise
            self._needs_sanitizer = error.message
            self._use(self._newer.pop(0), PythonChoice(error.message, True))

    def _first_choice(self) -> tuple[str | None, PythonChoice]:
        options = self._resolvers.options
        recipes = self._catalog.in_build_order([self._target.name])
        overrides = Overrides.read(options, self._catalog)
        if options.python:
            return options.python, PythonChoice("--python names it")
        if INTERPRETER in overrides.places or INTERPRETER in overrides.versions:
            return None, PythonChoice(f"--source {INTERPRETER} names it")
        if naming := [recipe for recipe in recipes if recipe.python]:
            recipe = max(
                naming, key=lambda r: (r.name == self._target.name, Version(r.python or "0"))
            )
            self._check_known(recipe)
            return recipe.python, PythonChoice(f"the recipe of {recipe.name} names it", True)
        locked = locked_series(self._resolvers.pins, self._releases)
        self._lock_holds = bool(locked) and not options.lock_is_draft
        first, *self._newer = locked if self._lock_holds else self._releases
        if first != next(iter(self._releases)):
            return first, PythonChoice("the lock was made for it", True)
        return first, PythonChoice("it is the default")

    def _check_known(self, recipe: Recipe) -> None:
        python = recipe.python or ""
        is_release = python.count(".") == 2 and Version(python) >= Version(min(self._releases))
        if python not in self._releases and not is_release:
            raise InputError(
                f"{recipe.where('python')}: no free-threaded Python {python} is known here.",
                hint=f"Choose from {', '.join(self._releases)}.",
            )

    def plan(self) -> Plan:
        """On the first series that is left and has no known obstacle."""
        complaint = None
        while True:
            try:
                plan = self._planner.plan()
            except (UnfitPython, NoSolution) as error:
                # If no series will do, it was not the cause, and the first complaint is plainest.
                if not complaint:
                    complaint, first = error, (self._planner, self.choice)
                reason = error.obstacle
            else:
                if not (reason := next(self._cured_failures(plan), "")):
                    return self._told_of(plan)
                if not self._resolvers.is_sanitized:
                    self._needs_sanitizer = reason
            if not self._newer:
                break
            self._use(self._newer.pop(0), PythonChoice(reason, True))
        if self._needs_sanitizer:
            raise NeedsSanitizer(self._needs_sanitizer)
        assert complaint
        self._planner, self.choice = first
        if self._lock_holds:
            advice = f"The lock keeps Python {self.series}. With --refresh, it is chosen anew."
            complaint.hint = f"{advice}\n{complaint.hint}".strip()
        raise complaint

    def _told_of(self, plan: Plan) -> Plan:
        if self.choice is not self._told and (
            self.choice.is_news or self._resolvers.options.dry_run
        ):
            self._told = self.choice
            self._resolvers.store.progress.note(self.choice.sentence(self.series))
        return plan

    def _cured_failures(self, plan: Plan) -> Iterator[str]:
        """The failed builds of this plan that a newer series may cure, each as a reason."""
        failures, python = self._resolvers.failures, plan.interpreter
        for_builds = [pin for step in plan.steps for pin in step.build_requirements]
        for newer in self._newer:
            for step in plan.steps[1:]:
                if (failure := failures.get(step.key)) and (why := self._cure(failure, newer)):
                    yield f"{step.name} does not build on {python.series} and {why}"
            for pin in (*for_builds, *plan.packages):
                failure = failures.get(package_key(pin, python))
                if failure and (why := self._cure(failure, newer) or self._wheel(pin, newer)):
                    yield f"{pin} does not build on {python.series} and {why}"

    def _cure(self, failure: Diagnosis, newer: str) -> str:
        if failure.asks_for and Version(failure.asks_for) <= Version(newer):
            return f"asks for {failure.asks_for}"
        if failure.missing_api and self._may_declare(newer, failure):
            return f"uses {failure.missing_api[0]}, which that lacks"
        return ""

    def _wheel(self, pin: Pinned, newer: str) -> str:
        requirements = self._resolvers.requirements(self._releases[newer])
        has_wheel = pin.version and requirements.has_wheel(f"{pin.name}>={pin.version}")
        return f"has wheels for {newer}" if has_wheel else ""

    def _may_declare(self, series: str, failure: Diagnosis) -> bool:
        """Compares the headers, so that a mistyped or withdrawn name costs no whole build."""
        names = failure.missing_api
        try:
            # An internal header that the source names, and did not include, is for another series.
            theirs = self._offered(series, names, opened=failure.internal_headers)
            levels = zip(self._offered(self.series, names), theirs, strict=True)
        except SourceError:
            return False  # the compiler's error says more than that this Python cannot be had
        return all(newer > ours for ours, newer in levels)

    def _offered(self, series: str, names: Sequence[str], opened: Sequence[str] = ()) -> list[int]:
        resolvers = self._resolvers
        source = resolvers.sources.resolve(
            self._catalog.get(INTERPRETER), self._releases[series], None
        )

        def look() -> list[int]:
            levels = dict.fromkeys(names, _ABSENT)
            with in_transit(resolvers.store.partial) as folder:
                source.write(folder)
                for header in (folder / "Include").rglob("*.h"):
                    is_internal = header.is_relative_to(folder / "Include/internal")
                    level = _INTERNAL if is_internal and header.name not in opened else _PUBLIC
                    code = _COMMENT.sub("", header.read_text(errors="replace"))
                    words = {header.name, *re.findall(r"\w+", code)}
                    for name in words.intersection(names):
                        levels[name] = max(levels[name], level)
            return list(levels.values())

        return resolvers.pins.fact(["declares", source.digest, names, *opened], _LEVELS, look)
