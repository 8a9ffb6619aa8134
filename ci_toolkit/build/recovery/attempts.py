"""What the remedies have changed about one build, and how the report says so."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Attempt:
    """The first is the build that `pip install` would make. All of them share one key."""

    variables: Mapping[str, str] = field(default_factory=dict)
    cflags: tuple[str, ...] = ()
    full_api: bool = False  # in place of the limited one
    fresh_cython: bool = False  # a release that fits, and none of the C that the source ships
    accepts_pure: bool = False

    def notes(self, name: str) -> Iterator[str]:
        if self.variables:
            assignments = shlex.join(f"{k}={v}" for k, v in self.variables.items())
            yield (
                f"{name} was built with the variables of its cibuildwheel settings, since it gave "
                f"no extension without them: {assignments}."
            )
        if self.full_api:
            yield f"{name} was built without the limited API, which free-threaded Python lacks."
        if self.cflags:
            yield f"{name} compiles under clang only with {' '.join(self.cflags)}."
