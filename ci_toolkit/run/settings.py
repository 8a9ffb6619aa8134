"""What the user asked of `ci-toolkit test`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ci_toolkit.options import BuildOptions
from ci_toolkit.runfolder import RuleRecord

MAX_THREADS = 1024

# auto: fork where that is safe. fresh: never fork. each: a fresh process for every test.
# ordered: one worker, and the tests in the order of `only`.
Isolation = Literal["auto", "fresh", "each", "ordered"]


@dataclass(frozen=True)
class TestOptions:
    __test__ = False  # not a class of tests, whatever pytest makes of the name

    build: BuildOptions
    target: str | None = None
    out: Path | None = None
    suite: str = "default"
    args: tuple[str, ...] = ()
    shard: int = 1
    shards: int = 1
    jobs: int | None = None  # None: the usable cores, lowered to what memory holds
    durations: Path | None = None
    threads: int = 1
    repeat: int = 1
    timeout: float | None = None
    walltime: float | None = None
    max_attempts: int | None = None
    suppressions: tuple[Path, ...] = ()
    rules: tuple[RuleRecord, ...] = ()  # more suppressions, from an earlier run
    env: Mapping[str, str | None] = field(default_factory=dict)  # None: the caller's value
    sanitizer_options: Mapping[str, str] = field(default_factory=dict)
    seed: int = 0
    skipped_rounds: int = 0  # seeds the first round like a later one, to replay that
    only: tuple[str, ...] | None = None  # a filter on the ids that `args` select
    isolation: Isolation = "auto"

    @property
    def test_attempts(self) -> int:
        return self.max_attempts or 1

    @property
    def infrastructure_attempts(self) -> int:
        """Retrying what is no test's fault hides nothing, so it is on by default."""
        return self.max_attempts or 3
