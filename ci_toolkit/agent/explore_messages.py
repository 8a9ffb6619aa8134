"""The messages of exploring. messages.py says how they travel.

After `explore`, a process takes `try`, `survey`, `twin` and `replay`. A replay runs a test again.
It says `arrived` at each of the given spots, and takes `try` there until it is told to `go-on`.
"""

from typing import Literal, NotRequired, TypedDict

Form = Literal["function", "constructor", "method", "static", "class", "get", "set"]
Fault = Literal["crashed", "blocked", "busy", "memory", "crowded"]


class Operation(TypedDict):
    """One way into the project's native code."""

    key: str
    owner: str  # the key of a type, or a function's module
    member: str
    form: Form
    definer: str  # the owner, or the base that it has the member from


class ExploreTask(TypedDict):
    kind: Literal["explore"]
    imports: list[str]  # for a process that has no tests
    packages: list[str]  # whose Python code is explored
    scratch: str


class Explore(TypedDict):
    do: Literal["explore"]
    task: ExploreTask


class Spot(TypedDict):
    """One execution of one instruction, by one thread."""

    code: str  # the key of its function; empty for native code, where the offset is an address
    offset: int
    visit: int  # from 1. It counts downwards from -1 before a test's body begins.


class Replay(TypedDict):
    do: Literal["replay"]
    test: str
    seed: int
    # `scout` finds the spots that run the `wanted` blocks of that `rank`, and `scout-python` those
    # that run the project's Python code. The others stop at `spots`. `describe` writes down their
    # operands, and `transcribe` also what led to them.
    purpose: Literal["scout", "scout-python", "describe", "transcribe", "visit"]
    rank: int
    wanted: int
    spots: list[Spot]


class Twin(TypedDict):
    do: Literal["twin"]
    test: str
    seed: int
    spots: list[Spot]
    seconds: float  # of CPU time, from one spot to the next


Mode = Literal[
    "probe",  # the lines of the first thread, each after all of the second
    "pairs",  # each line of the first thread, and then the second's, after all of the third
    "turns",  # each thread's lines after those of the one before, with nothing ordering them
    "overlap",  # each thread's line again and again, at once
    "program",  # the set-up is a whole file
    "forking-program",
    "changes",  # whether each line changes what a caller can see of `subjects`
    "footprints",  # where the first line touches what each line of the second thread does
    "native-footprints",  # the same, but only at the points of native code
    "schedule",  # two lines, each stopped at its stop. Then those of a third thread read.
]


class Trial(TypedDict):
    """Python source, run in a confined fork. At a spot, it can name what the test has there."""

    do: Literal["try"]
    mode: Mode
    modules: list[str]
    setup: list[str]
    threads: list[list[str]]
    subjects: list[str]  # names of the objects that matter
    # In a schedule, a first call that stops at visit 0 lets the second go first. In turns, the
    # first thread stops for good before its locked part of that number.
    stops: list[Spot]


class Simple(TypedDict):
    do: Literal["survey", "go-on"]


ExploreOrder = Explore | Replay | Twin | Trial | Simple


class Place(TypedDict):
    function: str
    file: str
    line: int


class Written(TypedDict):
    text: str
    modules: list[str]


# A `value` cannot change, or is a function, class or module. A `container` is one of Python's.
Sort = Literal["value", "project", "container", "other"]


class Thing(TypedDict):
    sort: Sort
    kinds: list[str]  # the project's types that it is one of, or else the name of its own
    is_iterator: bool
    is_iterable: bool


class Operand(Thing):
    name: str  # in trials at this spot
    kept: NotRequired[str]  # and at later spots of this replay
    source: NotRequired[Written]


class History(TypedDict):
    setup: list[str]
    modules: list[str]


class Arrived(TypedDict):
    event: Literal["arrived"]
    spot: int  # its place in the order
    place: Place
    template: str  # source, with {0} and so on for the operands
    callee: str  # the key of the project's function or member that it calls directly, if any
    label: str  # what it is called otherwise
    is_nested: bool  # the project's Python code has called the test's code that makes it
    operands: list[Operand]
    relatives: list[Operand]  # what those point to, and the test holds too
    operations: list[Operation]  # of types that showed for the first time
    histories: list[History]  # ways to make the operands, the shortest first


class Passed(TypedDict):
    """What happened at a spot."""

    spot: Spot
    news: list[int]  # when scouting: one number for each new line of Python
    entered: list[str]  # native operations
    locks: int
    points: int


class Replayed(TypedDict):
    event: Literal["replayed"]
    passed: list[Passed]


class Point(TypedDict):
    """Where a call may be stopped."""

    spot: Spot
    memory: str
    is_global: bool  # the call's operands do not lead to that memory


class Called(TypedDict, total=False):
    """What one line of a trial did, or one spot of a twin."""

    line: int  # its place among all lines of the trial, or among the spots
    error: str
    result: Thing
    size: int  # of the first subject afterwards
    locks: int  # the locked parts of the call
    points: int
    news: int  # blocks that no test ran, nor an earlier line
    slow: bool
    exported: bool  # it asked for the watched buffer
    changes: bool
    names: dict[str, Thing]  # what a statement has assigned
    # Of a twin.
    log_end: int
    shared: list[Thing]  # operands that both threads had
    # Of footprints.
    stops: list[Point]
    own_stops: list[Point]
    takes_lock: bool
    calls_back: bool  # into the test's own code, or its mocks
    spoils_test: bool  # and that code keeps state, which no library can guard for it
    # Of a schedule.
    gave: str
    stopped_at: list[Place]  # the innermost first
    waits_at: list[Place]


class Outcome(TypedDict, total=False):
    calls: list[Called]
    errors: list[str]  # of the set-up, or of a program
    raised: str  # by a program's own thread
    entered: list[str]
    concurrent: list[str]
    operations: list[Operation]
    buffers: list[list[int]]  # the extents of raw memory that is the callers' to guard
    watched: list[list[int]]  # of a buffer of the project's, which is raw to those that ask for it
    overlaps: list[list[int]]  # and of what two of its objects export
    own_blocks: list[int]  # addresses that raced, and that only one side's objects lead to
    guards: list[str]  # those of the kernel's that confined it
    wrote: bool  # into the scratch folder
    log: str  # the sanitizer's
    fault: Fault
    cause: str
    output: str


class Tried(TypedDict):
    event: Literal["tried"]
    outcome: Outcome


class Exploring(TypedDict):
    event: Literal["exploring"]
    guards: list[str]
    import_errors: dict[str, str]


class Surveyed(TypedDict):
    event: Literal["surveyed"]
    operations: list[Operation]
    names: dict[str, list[list[str]]]
    constants: dict[str, str]  # the type of each ready-made native object, by its dotted name
    examples: dict[str, list[str]]  # the docstrings that have some, by their module
    has_python: bool  # the project has functions written in Python


ExploreEvent = Arrived | Replayed | Tried | Exploring | Surveyed
