"""The run folder: `run.json`, `lock.json`, `events.jsonl` and `logs/`. Valid at every moment."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ci_toolkit.errors import InputError
from ci_toolkit.events import Event, Exposure, Problem, Record
from ci_toolkit.records import EnvironmentRecord, RuleRecord
from ci_toolkit.spec.model import Request
from ci_toolkit.textfile import parse_stored, read_text, write_atomically

FORMAT = 1
RUN_FILE = "run.json"
LOCK_FILE = "lock.json"
EVENTS_FILE = "events.jsonl"
LOGS_FOLDER = "logs"
REPRODUCERS = "reproducers"  # a folder beside a report
# What `report` writes, into a run folder or into one of its own.
OUTPUT_FILES = (
    "report.json",
    "report.html",
    "summary.md",
    "junit.xml",
    "report.sarif",
    "durations.json",
)
MAX_RUN_FILE_BYTES = 16 * 1024 * 1024


class RunRecord(Record):
    format: int = FORMAT
    id: str
    toolkit: str
    started: str  # ISO 8601
    name: str  # of the target's recipe
    suite_kind: str = "pytest"
    request: Request = Request()
    environment: EnvironmentRecord | None = None  # None when the build failed
    shard: int = 1
    shards: int = 1
    tests_digest: str = ""  # of the files that the tests ran among
    repository_path: str = ""  # of the project inside its repository; empty at the top
    suppressions: tuple[RuleRecord, ...] = ()
    sanitizer_options: dict[str, str] = {}  # without those that hold paths
    accept: tuple[Exposure, ...] = ()  # the recipe's `explore.accept`


_EVENT: TypeAdapter[Event] = TypeAdapter(Event, config=ConfigDict(defer_build=True))


class RunWriter:
    """The one writer of a run folder."""

    def __init__(self, folder: Path, record: RunRecord, lock: str | None = None) -> None:
        self.folder = folder
        self.logs = folder / LOGS_FOLDER
        self.logs.mkdir(parents=True, exist_ok=True)
        self._events = (folder / EVENTS_FILE).open("wb")
        if lock is not None:
            write_atomically(folder / LOCK_FILE, lock)
        write_atomically(folder / RUN_FILE, record.model_dump_json(indent=1))

    def emit(self, event: Event) -> None:
        self._events.write(_EVENT.dump_json(event, exclude_none=True) + b"\n")
        self._events.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()


def is_run_folder(folder: Path) -> bool:
    return (folder / RUN_FILE).is_file()


def has_record(folder: Path) -> bool:
    """Whether its `run.json` is ours. Other tools write files of that name too."""
    try:
        read_record(folder)
    except InputError:
        return False
    return True


def log_files(folder: Path) -> list[Path]:
    """The sanitizer's, with those that a killed run was still following: `live/WORKER/NAME.PID`."""
    logs = folder / LOGS_FOLDER
    return sorted([*logs.glob("*.log"), *logs.glob("live/*/*.[0-9]*")])


def looks_like_report(path: Path) -> bool:
    """By its start alone, since a report may be large."""
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError:
        return False
    return b'"schema"' in start and b'"verdict"' in start


def read_record(folder: Path) -> RunRecord:
    path = folder / RUN_FILE
    return parse_stored(RunRecord, read_text(path, limit=MAX_RUN_FILE_BYTES), path, "run record")


def read_events(folder: Path) -> Iterator[Event]:
    """Every event in order. What cannot be read comes as a `Problem`, so nothing is lost."""
    path = folder / EVENTS_FILE
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                if not line.strip():
                    continue
                try:
                    yield _EVENT.validate_json(line)
                except ValidationError:
                    yield Problem(message=f"{path}: line {number} is cut off or damaged.")
    except OSError as error:
        yield Problem(message=f"{path}: cannot be read: {error.strerror}.")
