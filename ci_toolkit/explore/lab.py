"""What exploring needs of the processes that run its trials, and how it reads their answers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ci_toolkit.agent.messages import Mode, Outcome, Trial
from ci_toolkit.events import PythonStack
from ci_toolkit.explore.source import Source
from ci_toolkit.findings.judge import Ruling
from ci_toolkit.sanitizer.model import Report

# The lowest rank runs first. What is known to race is checked before anything else is tried.
CHECKING = (-1, 0)


class Request(NamedTuple):
    trial: Trial
    modules: set[str]


def request(source: Source, suspect: str) -> Request:
    """`suspect` is the operation that a fault counts against."""
    shared, setup = "\n".join(source.shared), "\n".join(source.setup)
    trial = Trial(
        shared=shared, setup=setup, first=source.first, second=source.second, suspect=suspect
    )
    return Request(trial, source.modules)


def is_fault(report: Report) -> bool:
    return report.is_crash or "use-after-free" in report.kind


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    ruled: Sequence[tuple[Report, Ruling]] = ()  # without those that are suppressed
    python: Mapping[int, PythonStack] = field(default_factory=dict)  # by the reports' tokens

    @property
    def reports(self) -> list[Report]:
        return [report for report, ruling in self.ruled if ruling.standing != "set aside"]

    @property
    def was_tried(self) -> bool:
        return "untried" not in self.outcome

    @property
    def fault(self) -> str:
        """What went wrong that is no race. It completes "The call ..."."""
        if report := next(filter(is_fault, self.reports), None):
            return f"crashed ({report.kind})" if report.is_crash else "used freed memory"
        return self.outcome.get("cause", "")


class Lab(Protocol):
    set_aside: Counter[str]  # the reports that are not followed up, by reason

    @property
    def has_time(self) -> bool: ...

    async def run(
        self,
        mode: Mode,
        requests: Sequence[Request],
        rank: tuple[int, int],
        *,
        apart: bool = False,
        penalties: Counter[str] | None = None,
    ) -> list[Answer]:
        """`apart`: each in a new process. `penalties` carries faults on from call to call.

        How trials are grouped into processes does not depend on the number of cores.
        """
        ...


@dataclass
class Faults:
    """Those that show in one thread, and so are no races. One example for each set of calls."""

    names: Callable[[str], str]
    found: dict[tuple[str, ...], tuple[str, str]] = field(default_factory=dict)

    def add(self, operations: Sequence[str], effect: str, source: Source) -> None:
        lines = [*source.shared, *source.setup, source.first, source.second]
        example = (effect, "\n".join(filter(None, lines)))
        calls = tuple(map(self.names, operations))
        self.found[calls] = min(
            self.found.get(calls, example), example, key=lambda one: len(one[1])
        )
