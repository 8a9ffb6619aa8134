"""Every message between the host and the processes that it starts: one JSON object a line.

Both ends import this module. Its types are TypedDicts, since making dataclasses is slow under the
sanitizer. docs/architecture.md shows the order in which they are sent.
"""

import functools
from collections.abc import Callable
from json import JSONDecoder, JSONEncoder
from typing import Any, Literal, NotRequired, TypedDict, TypeGuard, TypeVar, get_args, get_origin

from .explore_messages import ExploreEvent, ExploreOrder, ExploreTask, Operation

# Orders, from the host to an agent.


class Place(TypedDict):
    """What sets one of pytest's workers apart from its siblings."""

    seat: int
    seats: int
    run: str
    temporary_folder: str


class Plant(TypedDict):
    """A fault that the sanitizer must report."""

    call: str  # of the native module
    fault: str  # in words
    kind: str  # of its report


class CanaryTask(TypedDict):
    kind: Literal["canary"]
    imports: list[str]


class _SuiteTask(TypedDict):
    args: list[str]
    default_tests: list[str]
    temporary_folder: str


class PytestTask(_SuiteTask):
    kind: Literal["pytest"]
    place: Place | None  # None for a collector
    is_first: bool  # no other process has used the temporary folder or measured coverage yet
    files: list[str] | None  # the only ones to import; with None, a collector asks of each
    fatal_files: list[str]  # importing one has ended an earlier process
    only: list[str] | None  # the tests that are not to be deselected
    handover_folder: str  # for what workers leave to the process that ends the session
    threads: int


class UnittestTask(_SuiteTask):
    kind: Literal["absltest", "regrtest"]
    is_worker: bool
    file: str


Task = CanaryTask | PytestTask | UnittestTask | ExploreTask


class NativeCode(TypedDict):
    libraries: list[str]  # the base names of the project's native files
    packages: list[str]  # its top-level import names
    folder: str  # for the lines of `CallNews`


class Start(TypedDict):
    do: Literal["start"]
    task: Task
    own_preload: str  # LD_PRELOAD without our library, as children get it
    folder: str  # for the sanitizer's logs
    stacks_prefix: str  # of the files of Python stacks
    child_options: dict[str, str]  # by variable
    plants: list[str]  # the calls that make them
    compares_threads: bool  # as the sanitizer's description says
    host_pid: int
    stacks_signal: int
    seed: int
    may_freeze: bool
    bytecode_folder: str
    built_bytecode: str
    bytecode_helper: list[str] | None
    native_code: NativeCode


ForkRole = Literal["worker", "canary", "part", "list"]


class Fork(TypedDict):
    do: Literal["fork"]  # three pipes come with it: for orders, for events and for output
    name: str
    folder: str
    anchor: str
    role: ForkRole
    place: Place | None  # of a worker


class Answer(TypedDict):
    do: Literal["answer"]  # to `import?`
    imports: bool


class Run(TypedDict):
    do: Literal["run"]
    tests: list[str]
    prefix: str  # of the logs of their child processes
    seed: int
    report_again: bool  # the lines that UBSan has reported
    in_one_thread: bool
    ranks: list[int]  # by which it competes for the blocks that it runs; see lines.c


class Continue(TypedDict):
    do: Literal["continue"]  # the host has read the sanitizer's log
    next_test: str | None


class Exit(TypedDict):
    do: Literal["exit"]  # comes twice to a worker: to end its session, and then its process
    finalize: bool
    # Whether it ran every test or some of them, or else ends the session for all workers.
    role: NotRequired[Literal["sole", "worker", "controller"]]


Order = Start | Fork | Answer | Run | Continue | Exit | ExploreOrder

# Events, from an agent or a subreaper to the host.


class Spawned(TypedDict):
    event: Literal["spawned"]
    name: str  # of a fork, and empty from a subreaper
    pid: int
    error: str


class Reaped(TypedDict):
    event: Literal["reaped"]
    pid: int
    status: int


class Checked(TypedDict):
    event: Literal["checked"]  # after planting the race, and again after the imports
    gil: bool
    tells_order: bool  # whether the runtime's clocks could be read


class Collecting(TypedDict):
    event: Literal["collecting"]
    file: str  # empty after the last


class AskImport(TypedDict):
    event: Literal["import?"]
    file: str
    may_divide: bool  # the options let other processes import other files


class Listed(TypedDict):
    event: Literal["listed"]
    sizes: dict[str, int]  # of all the suite's files, in bytes and in pytest's order
    obstacle: str  # why one process must import them all, if it must


class CaseFields(TypedDict):
    """Those of the host's `Case`, which explains them."""

    id: str
    file: str
    group: NotRequired[str]
    pinned: NotRequired[bool]
    weight: NotRequired[int]
    single_threaded_reason: NotRequired[str]
    declared_timeout: NotRequired[float]
    skipped: NotRequired[str]
    threaded_file: NotRequired[bool]


class Failure(TypedDict):
    message: str  # one line
    detail: str


class Collected(TypedDict):
    event: Literal["collected"]
    cases: list[CaseFields]
    errors: list[Failure]
    gil: bool


class Search(TypedDict):
    """Where and how pytest looks for tests, by its own settings."""

    named: bool  # the command line names tests
    roots: list[str]
    patterns: list[str]
    never_entered: list[str]


class PytestCollected(Collected):
    uncollected: dict[str, Failure]  # by file, folder or class
    deselected: dict[str, dict[str, int]]  # by file, and then by reason
    maxfail: int
    idle_option: str  # one with which pytest calls no test
    hazard: str  # of forking
    was_alone: bool  # no thread has been started, and nothing was reported
    own_session_hook: str  # one that a forked worker could not run
    controller_judges: bool  # hooks expect to get their say where no test ran
    temporary_folder: str
    search: Search


class Ready(TypedDict):
    event: Literal["ready"]


class Taken(TypedDict):
    event: Literal["started", "unknown"]
    id: str


class Prepared(TypedDict):
    event: Literal["prepared"]
    seconds: float  # spent on fixtures that tests share


class AskNext(TypedDict):
    event: Literal["next?"]
    spent: bool  # this worker must not run another test


class Verdict(TypedDict):
    outcome: Literal["passed", "failed", "skipped", "xfailed", "not-run"]
    message: NotRequired[str]
    detail: NotRequired[str]
    called: NotRequired[bool]


class Finished(TypedDict):
    event: Literal["finished"]
    id: str
    verdict: Verdict
    threaded: bool
    spent: bool
    gil: bool
    reached: NotRequired[list[str]]  # native operations that this process had not called before


class Failed(Failure):
    # `objected`: a hook failed the session, which it might not do if it saw all tests.
    event: Literal["teardown-failed", "session-failed", "objected", "gave-up"]


class Summary(TypedDict):
    event: Literal["summary"]
    coverage: float | None
    required: float
    table: str


class Ended(TypedDict):
    event: Literal["ended"]
    has_threads: bool


class LeftRunning(TypedDict):
    event: Literal["left-running"]
    threads: list[str]


class CallNews(TypedDict):
    """Not sent but added to a file, which a worker's crash does not lose."""

    operations: list[Operation]
    modules: list[str]  # the project's, as they are imported
    names: dict[str, list[list[str]]]  # by key: each module that has it, with its name there
    followed: list[str]  # the keys of those operations whose calls are seen
    concurrent: list[str]


_Starting = (
    Spawned | Checked | Collecting | AskImport | Listed | Collected | PytestCollected | Ready
)
_Testing = Taken | Prepared | AskNext | Finished
Event = _Testing | _Starting | Failed | Summary | Ended | LeftRunning | Reaped | ExploreEvent

M = TypeVar("M")
# Bound now, because tests may replace the functions of the json module.
_encode, _decode = JSONEncoder(separators=(",", ":")).encode, JSONDecoder().decode


def encode(message: Order | Event) -> bytes:
    return _encode(message).encode() + b"\n"


def decode(line: bytes, expected: Any) -> Any:
    """The message, or None unless it is exactly of the `expected` type or union."""
    try:
        message = _decode(line.decode())
    except (ValueError, RecursionError):
        return None
    return message if _test_for(expected)(message) else None


def is_a(message: object, kind: type[M]) -> TypeGuard[M]:
    return _test_for(kind)(message)  # type: ignore[arg-type]


@functools.cache
def _test_for(hint: Any) -> Callable[[Any], bool]:
    """Made once for each type, since several messages pass for every test."""
    if hint is float:
        return lambda value: type(value) in (int, float)
    if hint in (str, int, bool, type(None)):
        return lambda value: type(value) is hint
    origin, members = get_origin(hint), get_args(hint)
    if origin is Literal:
        return lambda value: value in members
    if origin is NotRequired:
        return _test_for(members[0])
    if origin is None:  # a TypedDict
        required = hint.__required_keys__
        fields = {name: _test_for(field) for name, field in hint.__annotations__.items()}
        return lambda value: (
            type(value) is dict
            and required <= value.keys() <= fields.keys()
            and all(fields[name](item) for name, item in value.items())
        )
    tests = [_test_for(member) for member in members]
    if origin is list:
        return lambda value: type(value) is list and all(map(tests[0], value))
    if origin is dict:
        return lambda value: type(value) is dict and all(map(tests[1], value.values()))
    return lambda value: any(test(value) for test in tests)
