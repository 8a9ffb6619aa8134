"""The lines of a run folder's `events.jsonl`: what happened, in order.

Fields may be added, with a default. None may be removed or change its meaning.
"""

from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

Outcome = Literal["passed", "failed", "skipped", "xfailed", "crashed", "timeout", "not-run"]
Fails = Literal["anyway", "beside-others", "under-the-sanitizer"]
FailsInThreads = Literal["beside-its-copies"]  # under --threads, and passes in one thread
# Stands where a test's id would, for a failure that belongs to no test.
SESSION_ID = "(session)"
EXPLORED_PREFIX = "explore::"  # of the ids of the cases that exploring adds
# What two explored calls have in common. The less it is, the less a caller can avoid their race.
Sharing = Literal["nothing", "object", "argument"]
SHARINGS: tuple[Sharing, ...] = get_args(Sharing)
# What it takes to meet a bug, the least first.
Exposure = Literal["any-caller", "shared-object", "changed-argument", "private"]
EXPOSURES: tuple[Exposure, ...] = get_args(Exposure)
# What two calls can do that no sanitizer reports. A crash is one only where no sanitizer runs.
Misbehaviour = Literal["wrong result", "unexpected exception", "deadlock", "crash"]


class Record(BaseModel):
    """Stored data. Unknown fields are ignored, so that a later release may add some."""

    # Each command uses a few of them, and building all their validators would slow its start.
    model_config = ConfigDict(frozen=True, defer_build=True)


class Checked(Record):
    """A check that a clean verdict needs. A run that lacks one, or failed it, is incomplete."""

    event: Literal["checked"] = "checked"
    check: Literal["gil", "canary"]
    passed: bool
    detail: str = ""


class CollectedSoFar(Record):
    """More of this shard's tests, which start while collection goes on."""

    event: Literal["collected-so-far"] = "collected-so-far"
    tests: tuple[str, ...]


class CollectedFile(Record):
    selected: int  # in all shards together
    digest: str  # of their ids
    deselected: dict[str, int] = {}  # by reason


class Collected(Record):
    """Collection has ended. With `all_files`, this shard read only those under `files`."""

    event: Literal["collected"] = "collected"
    tests: tuple[str, ...]  # this shard's; one that never finishes is `not-run`
    selected: int  # for any shard, from the files that this one read
    selection_digest: str  # of the ids in all shards together, or else of `all_files`
    partition_digest: str = ""  # of what else decides the split, such as the durations
    deselected: dict[str, int] = {}  # by reason
    all_files: tuple[str, ...] = ()
    files: dict[str, CollectedFile] = {}


class TestFinished(Record):
    """One attempt at one test in one round. The outcome ignores the sanitizer's reports."""

    __test__ = False  # not a class of tests, whatever pytest makes of the name

    event: Literal["test"] = "test"
    id: str
    outcome: Outcome
    seconds: float
    attempt: int = 1  # the last attempt of a round stands
    round: int = 1  # of --repeat
    worker: str = ""  # one process; its tests appear in the order in which they ran
    message: str = ""  # one line: why it failed, crashed or was skipped
    detail: str = ""  # the traceback, or every thread's stacks after a hang
    output: str = ""
    threaded: bool = False  # a second thread ran
    called: bool = True  # False if its body never ran, as under xfail(run=False)
    by_report: bool = False  # it crashed only in that the sanitizer ended it with a report
    single_threaded_reason: str = ""  # why --threads did not apply
    passes_alone: bool = False  # as `Triaged` says with `beside-its-copies`; only read


class Triaged(Record):
    """What running a failed test again showed. It changes no outcome."""

    event: Literal["triaged"] = "triaged"
    id: str
    fails: Fails | FailsInThreads


class InfrastructureRetry(Record):
    """A fault that is no test's own was retried."""

    event: Literal["retry"] = "retry"
    cause: str
    test: str | None = None


class PythonFrame(Record):
    function: str
    file: str
    line: int


class PythonStack(Record):
    frames: tuple[PythonFrame, ...] = ()  # innermost first, without pytest's and the agent's
    call: str | None = None  # the native function or method that they called
    type: str = ""  # whose method that is


class Script(Record):
    """Two calls as Python source, of which findings/reproducers.py makes a test."""

    modules: tuple[str, ...]  # to import
    setup: tuple[str, ...]  # statements
    first: str
    second: str
    harness: Literal["in_turn", "at_once", "stopping", "in_one_thread"] = "in_turn"
    raises: tuple[str, ...] = ()  # the exceptions that the calls were seen to raise
    writes_files: bool = False
    # For `stopping`: the file's base name and the function in which the first call is stopped,
    # and the calls that read what the two left behind. Without those, only exceptions count.
    stops_in: tuple[str, str] | None = None
    later: tuple[str, ...] | None = None


class Step(Record):
    """What one thread did, up to a line. The file is relative to the project where it is in it."""

    thread: int
    file: str
    line: int
    function: str = ""
    did: str = ""  # completes "Thread 1 ...", as in "stopped here" or "ran to its end"
    source: dict[int, str] = {}  # the lines around it


class RacedPair(Record):
    """The two calls with which exploring got a log or an `Interleaved`."""

    calls: tuple[str, ...]
    sharing: Sharing
    exposure: Exposure | None = None  # runs before release 0.3 have none
    shared: tuple[str, ...] = ()  # the project's types of what both calls had
    operands: tuple[str, ...] = ()  # the project's types of all that either call was given
    changes_container: bool = False  # one call only changes a list, or the like, of the other's
    meets_in_own_block: bool = False  # on memory that only one call's own objects point to
    in_one_thread: bool = False  # one call after the other
    script: Script | None = None
    reproducer: str = ""  # before release 0.3, in place of a script: the text of a pytest file
    no_reproducer: str = ""  # why there is neither
    replay: tuple[str, ...] = ()  # the tests that made the calls, and a case of them alone
    schedule: tuple[Step, ...] = ()  # if the first call was stopped on its way


class Interleaved(Record):
    """Two calls did what neither of their two orders does. The pair has the schedule."""

    event: Literal["interleaved"] = "interleaved"
    test: str  # the explored case
    kind: Misbehaviour
    pair: RacedPair
    got: str  # such as "the second call gave ''"
    allowed: tuple[str, ...]  # what that was when the calls were made in order
    promise: str  # why it is a fault, as in "both calls only read"
    memory: str = ""  # what both calls touched at the stop, such as `Ruler.rules`
    in_python: bool = True  # or else the stop was at a lock in native code


class Incident(Record):
    """A crash or hang of explored calls."""

    calls: tuple[str, ...]
    effect: str
    source: str = ""


class Exploration(Record):
    budget: float = 0
    seconds: float = 0
    ran_out: bool = False
    operations: tuple[str, ...] = ()  # those that were raced
    operations_left_out: dict[str, str] = {}  # each with the reason
    pairs: int = 0  # that took turns
    overlapped: int = 0
    pairs_left_out: dict[str, int] = {}  # by reason
    faults: tuple[Incident, ...] = ()  # in one thread too, and so no races
    consequences: tuple[Incident, ...] = ()  # of letting calls that had raced overlap
    schedules: int = 0  # in which one call was stopped while the other ran
    python_calls: int = 0  # the tests' calls of the project's Python code that were paired
    unsafe_to_share: tuple[str, ...] = ()  # types that misbehaved, and do not promise otherwise


class Explored(Record):
    """Exploring has ended. A run that was asked to explore and lacks this is incomplete."""

    event: Literal["explored"] = "explored"
    exploration: Exploration


class NativeCalls(Record):
    """The project's native functions and methods, by whether two unordered threads ran them."""

    event: Literal["native-calls"] = "native-calls"
    concurrent: tuple[str, ...] = ()
    not_concurrent: tuple[str, ...] = ()
    reached: tuple[str, ...] = ()  # those that a test called at all
    names: dict[str, str] = {}  # the public name of each `call` in the logs' Python stacks


class NotRaced(Record):
    file: str  # relative to the project
    function: str
    lines: tuple[int, ...]
    reason: str


class NativeLines(Record):
    """The project's native lines that the tests ran, by whether two unordered threads did."""

    event: Literal["native-lines"] = "native-lines"
    raced: dict[str, tuple[int, ...]] = {}  # by file
    not_raced: tuple[NotRaced, ...] = ()
    # Around the lines that were not raced, by file and line. Only where some line was raced.
    source: dict[str, dict[int, str]] = {}


class SanitizerLog(Record):
    """A file of raw sanitizer output, and whose it is."""

    event: Literal["log"] = "log"
    path: str  # relative to the run folder
    test: str | None = None
    phase: Literal["collection", "test", "exit"] = "test"
    round: int = 1
    worker: str = ""
    uncertain: bool = False  # may come from a thread or process that an earlier test left
    other_tests: tuple[str, ...] = ()  # ran in the same process at the same time as `test`
    unsuppressed: bool = False  # from a process that lost our options: apply the rules afterwards
    python: dict[int, PythonStack] = {}  # by the token that stands for it in the log
    pair: RacedPair | None = None


class WrittenLine(Record):
    """What a person wrote, of which a tool made a line of C."""

    file: str
    line: int
    function: str = ""


class SourceLines(Record):
    """The lines around the frames of a log, so that a report needs no sources."""

    event: Literal["source"] = "source"
    files: dict[str, dict[int, str]]  # by the path in the log, normalised, then by line number
    written: dict[str, dict[int, WrittenLine]] = {}  # likewise, for the lines of generated files
    locks: dict[str, dict[int, str]] = {}  # likewise, the statement whose lock a line holds


class SuppressionHits(Record):
    """Hits to add to each rule's total."""

    event: Literal["hits"] = "hits"
    hits: dict[str, int]
    complete: bool = True  # False when a process died before printing its counts


class SetAside(Record):
    """Counts of reports that were no findings, and whose logs were not kept. By reason."""

    event: Literal["set-aside"] = "set-aside"
    counts: dict[str, int]


class Problem(Record):
    """Makes the run incomplete."""

    event: Literal["problem"] = "problem"
    message: str
    detail: str = ""
    only_if_in_all_shards: bool = False  # counts when every shard of the run has this message


class Note(Record):
    """Shown in the report, with no effect on the verdict."""

    event: Literal["note"] = "note"
    message: str


class Finished(Record):
    """The last event. A run without it was killed, or is still going."""

    event: Literal["finished"] = "finished"
    seconds: float
    interrupted: bool = False


Event = Annotated[
    Checked
    | CollectedSoFar
    | Collected
    | TestFinished
    | Triaged
    | InfrastructureRetry
    | SanitizerLog
    | Explored
    | Interleaved
    | NativeCalls
    | NativeLines
    | SourceLines
    | SuppressionHits
    | SetAside
    | Problem
    | Note
    | Finished,
    Field(discriminator="event"),
]
