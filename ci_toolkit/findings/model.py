"""Findings and bugs, as `report.json` holds them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from ci_toolkit.events import Exposure, NotRaced, PythonFrame, Record, Sharing, Step
from ci_toolkit.sanitizer.description import rule_type
from ci_toolkit.sanitizer.model import Origin, Role

Status = Literal["new", "known", "accepted", "unverified"]
Harm = Literal["crashed", "freed memory"]
# In the order in which a maintainer can do something about them.
OwnerRole = Literal["project", "other", "dependency", "interpreter"]
# The headings of docs/fixing.md.
Remedy = Literal[
    "critical-section", "iterator-and-owner", "getter", "atomic", "mutex", "buffer-on-the-stack",
    "reentrant-function", "one-time-initialization", "ready-at-import", "strong-reference",
    "locked-container", "bounds", "newer-binding-tool", "publish-last", "walk-a-copy", "one-lock",
    "lock-order", "after-a-callback", "dangling-pointer", "checked-arithmetic", "unaligned-access",
]  # fmt: skip
SCHEDULER = "ci-toolkit"  # the `tool` of the findings that no sanitizer reports
STATIC_TYPE_REASON = "its static type is readied at first use"


@dataclass(frozen=True, slots=True)
class Place:
    """A frame. Findings share these, which a pydantic model would copy."""

    function: str  # as the runtime printed it
    file: str
    line: int
    module: str
    offset: str
    origin: Origin
    path: str  # relative to the repository, for the project's own files
    name: str = ""  # as its author would call it, if `function` is not that
    generated: str = ""  # the file and line that were compiled, if a tool made them of `file`

    @property
    def label(self) -> str:
        return self.name or self.function or "?"

    @property
    def where(self) -> str:
        file = self.path or self.file
        if file:
            return f"{file}:{self.line}" if self.line else file
        return f"{self.module}+{self.offset}" if self.offset else self.module


class Excerpt(Record):
    frame: int  # the index in its stack
    lines: dict[int, str]


class StackTrace(Record):
    role: Role
    title: str
    frames: tuple[Place, ...]
    telling: int | None = None  # the index of the frame that the id rests on
    restored: bool = True
    source: tuple[Excerpt, ...] = ()
    python: tuple[PythonFrame, ...] = ()  # innermost first
    call: str | None = None  # the native function or method that Python had called
    lock: str = ""  # the statement that took a lock on the way here, as far as the source shows

    @property
    def own_index(self) -> int:
        """Of the first frame that an extension's authors wrote, or else of the telling one."""
        start = self.telling or 0
        quoted = (one.frame for one in self.source if self.frames[one.frame].origin == "code")
        return next((index for index in quoted if index >= start), start)

    @property
    def own_frame(self) -> Place | None:
        return self.frames[self.own_index] if self.frames else None

    @property
    def is_interpreters(self) -> bool:
        return not self.frames or self.frames[self.own_index].origin != "code"


class Finding(Record):
    id: str
    kind: str
    status: Status
    functions: tuple[str, ...]
    count: int
    tests: tuple[str, ...]
    repro: str
    former_ids: tuple[str, ...] = ()  # what an earlier release's baseline calls it, if not `id`
    bug: str = ""
    exposure: Exposure = "any-caller"
    harm: Harm | None = None
    tool: str = "ThreadSanitizer"
    owner: str = ""
    owner_role: OwnerRole = "other"
    reason: str = ""  # for its owner, for being unverified, or why an interleaving is a fault
    leaked_bytes: int = 0  # in all its reports; the one that is shown has the most
    phases: tuple[str, ...] = ()
    uncertain: bool = False  # no test is known to have caused it, only `possible_tests`
    possible_tests: tuple[str, ...] = ()
    preceding_tests: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    rounds: int = 1
    frequency: str = ""  # "3 of 20", under --repeat
    cut_off: int = 0  # how many of its reports
    locations: tuple[Place, ...] = ()
    always_on_top: tuple[str, ...] = ()  # functions that are a frame 0 in each of its reports
    logs: tuple[str, ...] = ()
    touched: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # memory, and through what
    # Of one report, which stands for all.
    memory: str = ""
    variable: tuple[str, str] | None = None
    stacks: tuple[StackTrace, ...] = ()
    text: str = ""
    # Only of those that exploring made.
    calls: tuple[str, ...] = ()
    sharing: Sharing | None = None
    reproducer: str | None = None  # relative to the report
    reproducer_text: str = ""  # only from a run of an earlier release; its bug has it now
    no_reproducer: str = ""  # why
    in_one_thread: bool = False
    when_overlapping: str = ""  # what the two calls then did, if they did harm
    replay: tuple[str, ...] = ()  # what `repro` runs
    schedule: tuple[Step, ...] = ()  # if the first call was stopped on its way
    got: str = ""
    allowed: tuple[str, ...] = ()  # what the calls give in either order
    in_python: bool = False  # the stop was in Python code

    @property
    def accesses(self) -> list[StackTrace]:
        return [stack for stack in self.stacks if stack.role == "access"]

    @property
    def rule_type(self) -> str | None:
        return rule_type(self.kind, self.tool)

    def to_json(self) -> str:
        names = list(Finding.model_fields)
        return self.model_dump_json(
            exclude=None if self.sharing else {*names[names.index("calls") :]}
        )


class Bug(Record):
    """The findings that one fix would cure."""

    id: str
    title: str  # with names between backticks
    owner: str
    findings: tuple[str, ...]
    status: Status = "new"  # new if any of them is
    remedy: Remedy | None = None  # the first of `remedies`
    remedies: tuple[Remedy, ...] = ()
    advice: str = ""
    exposure: Exposure | None = None  # the least demanding of theirs; earlier releases had none
    harm: Harm | None = None
    reproducer: str | None = None  # relative to the report
    reproducer_text: str = ""


class LineCounts(Record):
    reached: int  # by the tests
    raced: int  # of those


class Checked(Record):
    """The project's native functions and lines, by whether two unordered threads ran them."""

    concurrent: tuple[str, ...] = ()
    not_concurrent: tuple[str, ...] = ()
    not_called: tuple[str, ...] = ()  # those of them that no test called at all
    lines: LineCounts | None = None  # None where they were not counted
    not_raced: tuple[NotRaced, ...] = ()
    source: dict[str, dict[int, str]] = Field(default_factory=dict)  # around those, by file
    raced_in_source: dict[str, tuple[int, ...]] = Field(default_factory=dict)


class NotSeen(Record):
    """A finding of the baseline that did not show, although `tests` ran."""

    id: str
    kind: str
    functions: tuple[str, ...]
    tests: tuple[str, ...]


def all_ids(findings: Iterable[Finding]) -> set[str]:
    return {one for finding in findings for one in (finding.id, *finding.former_ids)}
