"""Failed builds, and the memory of those that no remedy got through. Planning avoids those."""

from pathlib import Path

from pydantic import ValidationError

from ci_toolkit.build.recovery.diagnosis import Diagnosis
from ci_toolkit.build.steps import Step
from ci_toolkit.cache.keys import digest_of
from ci_toolkit.cache.store import Store
from ci_toolkit.errors import BuildError
from ci_toolkit.sources.requirements import Pinned
from ci_toolkit.textfile import write_atomically


def package_key(package: Pinned, python: Step) -> str:
    return digest_of([package.name, package.identity, python.key])[:32]


def failure_key(step: Step) -> str:
    """A requirement has one, whoever tries to build it."""
    return package_key(step.requirement, step.needs[0]) if step.requirement else step.key


class Failure(BuildError):
    """Of a recipe's `step`, or of a `package` that has no wheel. That may be for such a step."""

    def __init__(
        self,
        error: BuildError,
        diagnosis: Diagnosis,
        key: str,
        step: Step | None = None,
        package: Pinned | None = None,
    ) -> None:
        super().__init__(error.message, hint=error.hint, detail=error.detail)
        self.diagnosis, self.key, self.step, self.package = diagnosis, key, step, package


class Failures:
    """Kept beside the pins until `--refresh`, so that each is waited for only once."""

    def __init__(self, store: Store, *, refresh: bool) -> None:
        self._store = store
        self._refresh = refresh
        self._seen_now: set[str] = set()

    def _file(self, key: str) -> Path:
        return self._store.pins / f"v1-failure-{key}.json"

    def add(self, key: str, diagnosis: Diagnosis) -> None:
        self._seen_now.add(key)
        write_atomically(self._file(key), diagnosis.model_dump_json())

    def get(self, key: str) -> Diagnosis | None:
        if self._refresh and key not in self._seen_now:
            self._file(key).unlink(missing_ok=True)
        try:
            return Diagnosis.model_validate_json(self._file(key).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
