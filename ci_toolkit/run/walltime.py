"""How --walltime is shared among the stages of a run."""

import time
from dataclasses import dataclass

from ci_toolkit.spec.model import Spec

RAN_OUT = "--walltime ran out, so the remaining tests were not run."
_AROUND_EXPLORING_SECONDS = 15.0  # for its start, and for checking its reproducers
_STACKS_SECONDS, _STACKS_PART = 5.0, 0.2
# So that an ordinary short test, which happened to start last, is no time-out.
_GRACE_SECONDS, _GRACE_PART = 2.0, 0.05


@dataclass(frozen=True)
class Deadlines:
    """On the monotonic clock, the earliest first. Without --walltime all are infinite."""

    starting_tests: float
    running_tests: float  # one that still runs is a time-out, and its stacks are read
    tests: float  # the rest is exploring's
    run: float

    @classmethod
    def until(cls, end: float, spec: Spec) -> "Deadlines":
        now = time.monotonic()
        exploring = min(spec.explore_time + _AROUND_EXPLORING_SECONDS, (end - now) / 2)
        tests = end - exploring if spec.explore else end
        running = tests - min(_STACKS_SECONDS, (tests - now) * _STACKS_PART)
        starting = running - min(_GRACE_SECONDS, (tests - now) * _GRACE_PART)
        return cls(starting, running, tests, end)
