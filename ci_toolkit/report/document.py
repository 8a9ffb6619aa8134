"""`report.json`: the one model behind every output, and its reader."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Literal, TypeVar

from pydantic import Field

from ci_toolkit.errors import ExitCode, InputError, nearest
from ci_toolkit.events import Exploration, Fails, Outcome, Record
from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.findings.model import Bug, Checked, Finding, NotSeen
from ci_toolkit.records import EnvironmentRecord, RuleRecord
from ci_toolkit.sanitizer.logfiles import whole_zip
from ci_toolkit.spec.model import Request
from ci_toolkit.textfile import decode, parse_stored, read_text

SCHEMA = 1
REPORT_FILE = "report.json"
HTML_FILE = "report.html"
SUMMARY_FILE = "summary.md"
JUNIT_FILE = "junit.xml"
SARIF_FILE = "report.sarif"
DURATIONS_FILE = "durations.json"
MAX_REPORT_BYTES = 512 * 1024 * 1024

Verdict = Literal["clean", "failed", "incomplete"]


class TestResult(Record):
    __test__ = False  # not a class of tests, whatever pytest makes of the name

    id: str
    outcome: Outcome
    seconds: float
    findings: tuple[str, ...]
    flaky: bool = False
    attempts: int = 1  # in the round that needed most
    failed_rounds: int = 0  # under --repeat
    message: str = ""
    detail: str = ""
    output: str = ""
    single_threaded_reason: str = ""
    passes_alone: bool = False
    fails: Fails | None = None  # what running it again showed
    only_findings: bool = False  # it has failed through its findings alone

    @property
    def is_failure(self) -> bool:
        return self.outcome in ("failed", "crashed", "timeout")


class RuleHits(Record):
    rule: str
    hits: int
    file: str = ""
    line: int = 0
    shipped: bool = False


class UnverifiedGroup(Record):
    library: str
    findings: int
    reports: int


class SetAside(Record):
    reason: str
    count: int


class Retry(Record):
    cause: str
    test: str | None = None


class OwnSettings(Record):
    """Of a shard that ran with others than the report's."""

    request: Request
    sanitizer_options: dict[str, str]
    showed: tuple[str, ...]  # the ids of its findings, of their tests and of its failed tests


class ShardSummary(Record):
    id: str
    shard: int
    shards: int
    started: str
    seconds: float | None  # None for a run that did not finish
    tests: int
    own_settings: OwnSettings | None = None


class Document(Record):
    format: int = Field(default=SCHEMA, alias="schema")
    verdict: Verdict
    problems: tuple[str, ...] = ()
    problem_details: dict[str, str] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()
    toolkit: str = ""
    name: str = ""
    suite_kind: str = ""
    runs: tuple[ShardSummary, ...] = ()
    own_slice: bool = False  # one shard of several, judged alone
    interrupted: bool = False
    single_threaded: bool = False  # tests ran, and none is known to have had a second thread
    logs_read: int = 0  # raw logs, outside run folders
    environment: EnvironmentRecord = EnvironmentRecord(key="")
    prebuilt: tuple[str, ...] = ()
    outcomes: dict[str, int] = Field(default_factory=dict)
    checked: Checked | None = None  # None where that is not known, as for a raw log
    bugs: tuple[Bug, ...] = ()
    findings: tuple[Finding, ...] = ()
    explored: Exploration | None = None
    unverified: tuple[UnverifiedGroup, ...] = ()
    set_aside: tuple[SetAside, ...] = ()  # the reports that are neither findings nor suppressed
    known_not_seen: tuple[NotSeen, ...] = ()
    suppressions: tuple[RuleHits, ...] = ()
    hits_complete: bool = True
    skipped: dict[str, int] = Field(default_factory=dict)  # by reason
    deselected: dict[str, int] = Field(default_factory=dict)
    infrastructure_retries: tuple[Retry, ...] = ()
    tests: tuple[TestResult, ...] = ()
    # What `repro` restores.
    request: Request | None = None
    rules: tuple[RuleRecord, ...] = ()
    sanitizer_options: dict[str, str] = Field(default_factory=dict)
    tests_digest: str = ""
    repository_path: str = ""
    lock: str = ""

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode[self.verdict.upper()]

    def to_json(self) -> str:
        """A finding or a test is one line, so that a baseline is easy to trim and to compare."""
        rest = self.model_dump(mode="json", by_alias=True, exclude={"findings", "tests"})
        start = json.dumps(rest, indent=1, ensure_ascii=False).removesuffix("\n}")
        findings = _json_list("findings", map(Finding.to_json, self.findings))
        tests = _json_list("tests", (t.model_dump_json(exclude_defaults=True) for t in self.tests))
        return "".join([start, *findings, *tests, "\n}\n"])

    def finding(self, wanted: str) -> Finding:
        """By its id, or by the start of it."""
        start = wanted.strip().lower()
        found = [finding for finding in self.findings if finding.id.startswith(start)]
        found = found or [
            f for f in self.findings if any(i.startswith(start) for i in f.former_ids)
        ]
        if len(found) == 1:
            return found[0]
        if found:
            ids = ", ".join(finding.id for finding in found[:10])
            raise InputError(f"{wanted!r} is the start of several findings: {ids}.")
        hint = nearest(start, [finding.id for finding in self.findings[:20]])
        raise InputError(f"The report has no finding {wanted!r}.", hint=hint)


def _json_list(name: str, items: Iterator[str]) -> Iterator[str]:
    yield f',\n "{name}": ['
    for index, item in enumerate(items):
        yield ",\n  " if index else "\n  "
        yield item
    yield "\n ]"


class _StoredBaseline(Baseline):
    format: int = Field(default=SCHEMA, alias="schema")


Model = TypeVar("Model", bound=Record)


def read_document(path: Path) -> Document:
    """From a `report.json`, its folder, or a zip archive that holds one."""
    return _read_as(Document, path)


def load_baseline(path: Path) -> Baseline:
    return _read_as(_StoredBaseline, path)


def _read_as(model: type[Model], path: Path) -> Model:
    if path.is_dir():
        path = path / REPORT_FILE
    if path.is_file() and zipfile.is_zipfile(path):
        with whole_zip(path) as archive:
            names = [name for name in archive.namelist() if PurePath(name).name == REPORT_FILE]
            if not names:
                raise InputError(f"{path}: holds no {REPORT_FILE}.")
            # The merged report lies above those of its shards.
            topmost = min(names, key=lambda name: (name.count("/"), name))
            text = "".join(decode([archive.read(topmost)]))
    else:
        text = read_text(path, limit=MAX_REPORT_BYTES)
    return parse_stored(model, text, path, f"{REPORT_FILE} of ci-toolkit")
