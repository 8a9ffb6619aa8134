"""What a sanitizer's log holds, once it is parsed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ci_toolkit.sanitizer.description import part_behind, rule_type

THREAD_SANITIZER = "ThreadSanitizer"
UB_SANITIZER = "UndefinedBehaviorSanitizer"
# A block was freed in another way than it was allocated.
MISMATCH_KINDS = ("alloc-dealloc-mismatch", "new-delete-type-mismatch")
CRASH_KINDS = frozenset(
    {"SEGV", "BUS", "FPE", "ILL", "ABRT", "TRAP", "stack-overflow", "UNKNOWN SIGNAL"}
)

# `code` is everybody else's: the project's, or a library's.
Origin = Literal["runtime", "system", "interpreter", "code"]

# The `access` stacks are the fault itself. The others say where its parts came from.
Role = Literal["access", "held", "memory", "mutex", "thread", "other"]


class Frame(NamedTuple):
    """One line of a stack. What the log does not give is empty or zero."""

    function: str
    file: str
    line: int
    module: str
    offset: str
    name: str  # the function, in the spelling that all compilers and builds share
    unit: str  # the module, without its folder, version and ABI tag
    origin: Origin
    printed: str = ""  # its line, if that had to be mended before it was read


class Stack(NamedTuple):
    role: Role
    title: str
    frames: tuple[Frame, ...]
    restored: bool = True  # False when the runtime's history no longer held it
    tokens: tuple[int, ...] = ()  # stand for the Python stack that led here, in a run's own logs


@dataclass(slots=True)
class Report:
    tool: str
    kind: str
    stacks: tuple[Stack, ...]
    lines: tuple[str, ...] = ()  # the runtime's own, without prefixes and indentation
    pid: int | None = None
    complete: bool = True
    memory: str = ""  # the runtime's sentence on what was accessed
    variable: tuple[str, str] | None = None  # a global's name and module
    holder: str = ""  # the type of the Python object that was accessed, in a run's own logs
    leaked_bytes: int = 0

    @property
    def is_crash(self) -> bool:
        return self.kind in CRASH_KINDS

    @property
    def ends_process(self) -> bool:
        """By the sanitizer's own choice."""
        part = part_behind(self.tool)
        return bool(part and part.ends_process and part.title == self.tool and not self.is_crash)

    @property
    def is_planted(self) -> bool:
        frames = (frame for stack in self.accesses for frame in stack.frames)
        return any(frame.function.startswith("ci_toolkit_planted_") for frame in frames)

    @property
    def is_race(self) -> bool:
        return rule_type(self.kind, self.tool) == "race"

    @property
    def accesses(self) -> list[Stack]:
        return [stack for stack in self.stacks if stack.role == "access"]

    @property
    def allocation(self) -> Stack | None:
        return next((stack for stack in self.stacks if stack.role == "memory"), None)

    @property
    def frames(self) -> Iterator[Frame]:
        return (frame for stack in self.stacks for frame in stack.frames)

    @property
    def text(self) -> str:
        """What parses to the same report again."""
        return "\n".join(f"    {line}" if line[:1] in "#[" else line for line in self.lines)


@dataclass
class ParsedLog:
    reports: list[Report] = field(default_factory=list)
    fatal_errors: list[str] = field(default_factory=list)
    hits: Counter[str] = field(default_factory=Counter)  # by suppression rule
    notes: list[str] = field(default_factory=list)  # on what was clipped
