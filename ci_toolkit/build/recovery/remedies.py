"""What is tried after a failure, in this order:

1. The system packages that it lacks, with `--install-deps`.
2. For a requirement that the installer could not build, a build like that of a recipe.
3. The same build in another way: the first of `_remedies` that has anything new to offer.
4. Another plan. The failure is remembered, and the planner does without a test requirement or
   takes a newer Python where it can.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ci_toolkit.build import system
from ci_toolkit.build.plain_python import NeedsSanitizer
from ci_toolkit.build.recovery.attempts import Attempt
from ci_toolkit.build.recovery.diagnosis import Diagnosis
from ci_toolkit.build.recovery.failures import Failure, Failures, failure_key, package_key
from ci_toolkit.build.steps import Plan
from ci_toolkit.progress import Progress
from ci_toolkit.recipe.project.cibuildwheel import release_packages


def _remedies(attempt: Attempt, failure: Failure, plainest: Failure) -> Iterator[Attempt]:
    diagnosis = failure.diagnosis
    if failure.package or not failure.step or diagnosis.packages or attempt.accepts_pure:
        return
    if diagnosis.wants_limited_api:
        yield replace(attempt, full_api=True)
    yield replace(attempt, cflags=tuple(dict.fromkeys(attempt.cflags + diagnosis.lenient_flags)))
    if diagnosis.doubts_cython:
        yield replace(attempt, fresh_cython=True)
    # Late, since they often fetch and build libraries that the system has.
    yield replace(attempt, variables=failure.step.released_with)
    if plainest.diagnosis.may_be_pure:
        yield Attempt(accepts_pure=True)


class Recovery:
    """For one command. The builds read `attempts`, by the key of what they make."""

    def __init__(self, failures: Failures, progress: Progress, *, may_install: bool) -> None:
        self.attempts: dict[str, Attempt] = {}
        self._failures = failures
        self._progress = progress
        self._may_install = may_install
        self._installed: set[str] = set()
        self._plainest: dict[str, Failure] = {}
        self._given_up: Failure | None = None

    def install(self, packages: Iterable[str]) -> bool:
        """Whether something was installed, so that building again may go further."""
        wanted = set(packages) - self._installed if self._may_install else set()
        if not (wanted and (wanted := wanted.difference(system.installed_versions(wanted) or ()))):
            return False
        self._installed |= wanted
        self._progress.note(f"The build needs {', '.join(sorted(wanted))}.")
        return not system.inspect(sorted(wanted), self._progress, install_missing=True).lacks

    def install_released_with(self, plans: Iterable[Plan]) -> bool:
        """The packages that the projects' released wheels are built with."""
        choices = (
            names
            for plan in plans
            for step in plan.steps[1:]
            if step.source and step.source.folder and not step.recipe.build.script
            for names in release_packages(step.source.folder, step.series)
        )
        return self._may_install and self.install(system.offered(choices))

    def recover(self, failure: Failure) -> None:
        """Prepares the next round. If that is in vain, `check` raises the plainest failure."""
        key, lacks = failure.key, failure.diagnosis.packages
        if self.install(lacks):
            return
        if not (failure.step or key in self.attempts or lacks or failure.diagnosis.asks_for):
            self.attempts[key] = Attempt()
            self._failures.add(key, Diagnosis(needs_own_build=True))
            return
        attempt = self.attempts.get(key, Attempt())
        if lacks or not attempt.variables:
            self._plainest[key] = failure
        plainest = self._plainest[key]
        for changed in _remedies(attempt, failure, plainest):
            if changed != attempt:
                self.attempts[key] = changed
                return
        self._failures.add(key, plainest.diagnosis)
        self._given_up = plainest

    def check(self, plans: Sequence[Plan]) -> None:
        """Raises the failure that was given up on, unless these new plans avoid it."""
        failure, self._given_up = self._given_up, None
        if failure:
            planned = {failure_key(step) for plan in plans for step in plan.steps}
            planned |= {package_key(one, p.interpreter) for p in plans for one in p.packages}
            if (failure_key(failure.step) if failure.step else failure.key) in planned:
                raise failure
            self._progress.note(failure.message)


class PlainRecovery(Recovery):
    """Without a compiler, only a newer Python is tried. The instrumented one tries the rest."""

    def install(self, packages: Iterable[str]) -> bool:
        return False

    def recover(self, failure: Failure) -> None:
        step = failure.step
        self._failures.add(step.key if step else failure.key, failure.diagnosis)
        if not (failure.diagnosis.has_native_code or failure.diagnosis.may_be_pure):
            self._progress.warn(f"{failure.message}\n{failure.detail}".strip())

    def check(self, plans: Sequence[Plan]) -> None:
        """Also goes by the failures of earlier commands."""
        for plan in plans:
            for step in plan.steps[1:]:
                if known := self._failures.get(step.key):
                    raise NeedsSanitizer(f"{step.name} {_why_not_plain(known)}")
            for package in plan.packages:
                if known := self._failures.get(package_key(package, plan.interpreter)):
                    raise NeedsSanitizer(f"{package} has no wheel, and {_why_not_plain(known)}")


def _why_not_plain(failure: Diagnosis) -> str:
    if failure.has_native_code:
        return "has native code"
    if failure.may_be_pure:
        return "may have native code, by its cibuildwheel settings"
    return "did not build without a compiler (--refresh tries that again)"
