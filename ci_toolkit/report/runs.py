"""One run folder, read into memory."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ci_toolkit import events
from ci_toolkit.errors import InputError
from ci_toolkit.runfolder import LOCK_FILE, RunRecord, log_files, read_events, read_record
from ci_toolkit.textfile import read_text

MAX_LOCK_BYTES = 16 * 1024 * 1024


@dataclass
class Run:
    folder: Path
    name: str  # of the folder, as the user knows it
    record: RunRecord
    checks: list[events.Checked] = field(default_factory=list)
    collected: events.Collected | None = None
    tests: list[str] = field(default_factory=list)  # this shard's, as far as they were collected
    explored: events.Exploration | None = None
    calls: events.NativeCalls = field(default_factory=events.NativeCalls)
    lines: list[events.NativeLines] = field(default_factory=list)
    interleaved: list[events.Interleaved] = field(default_factory=list)
    finished: events.Finished | None = None
    attempts: list[events.TestFinished] = field(default_factory=list)
    triaged: dict[str, events.Fails | events.FailsInThreads] = field(
        default_factory=dict
    )  # by test
    retries: list[events.InfrastructureRetry] = field(default_factory=list)
    logs: dict[str, events.SanitizerLog] = field(default_factory=dict)  # by path
    sources: list[events.SourceLines] = field(default_factory=list)
    hits: Counter[str] = field(default_factory=Counter)
    hits_complete: bool = True
    set_aside: Counter[str] = field(default_factory=Counter)
    problems: list[events.Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        if self.record.shards == 1:
            return f"The run in {self.name}"
        return f"Shard {self.record.shard}/{self.record.shards} ({self.name})"

    def lock(self) -> str:
        try:
            return read_text(self.folder / LOCK_FILE, limit=MAX_LOCK_BYTES)
        except InputError:
            return ""

    def log_file(self, path: str) -> Path | None:
        """None for a file that is missing, or that a downloaded folder names outside itself."""
        if "\0" in path:
            return None
        file = Path(os.path.realpath(self.folder / path))
        inside = file.is_relative_to(os.path.realpath(self.folder))
        return file if inside and os.path.isfile(file) else None

    def ran_before(self, log: events.SanitizerLog) -> list[str]:
        """The tests that the log's worker ran before the log's own."""
        earlier = []
        for attempt in self.attempts:
            if log.worker and attempt.worker == log.worker:
                if (attempt.id, attempt.round) == (log.test, log.round):
                    break
                earlier.append(attempt.id)
        return earlier


def load_run(folder: Path, name: str) -> Run:
    run = Run(folder, name, read_record(folder))
    for event in read_events(folder):
        _apply(run, event)
    if run.finished is None:
        run.hits_complete = False
        _adopt_unnamed_logs(run)
    for path, log in run.logs.items():
        python = {token: _named(stack, run.calls.names) for token, stack in log.python.items()}
        run.logs[path] = log.model_copy(update={"python": python}) if python else log
    return run


def _named(stack: events.PythonStack, names: dict[str, str]) -> events.PythonStack:
    """A call's public name is known only when the run has ended."""
    if not stack.call:
        return stack
    call = names.get(stack.call, stack.call)
    return stack.model_copy(update={"call": call, "type": stack.type and call.rpartition(".")[0]})


def _apply(run: Run, event: events.Event) -> None:
    match event:
        case events.TestFinished():
            run.attempts.append(event)
            if event.passes_alone:
                run.triaged[event.id] = "beside-its-copies"
        case events.Triaged():
            run.triaged[event.id] = event.fails
        case events.Checked():
            run.checks.append(event)
        case events.CollectedSoFar():
            run.tests += event.tests
        case events.Collected():
            run.collected, run.tests = event, list(event.tests)
        case events.InfrastructureRetry():
            run.retries.append(event)
        case events.SanitizerLog():
            run.logs[event.path] = event
        case events.NativeCalls():
            run.calls = event
        case events.NativeLines():
            run.lines.append(event)
        case events.Interleaved():
            run.interleaved.append(event)
        case events.Explored():
            run.explored = event.exploration
        case events.SourceLines():
            run.sources.append(event)
        case events.SuppressionHits():
            run.hits.update(event.hits)
            run.hits_complete &= event.complete
        case events.SetAside():
            run.set_aside.update(event.counts)
        case events.Problem():
            run.problems.append(event)
        case events.Note():
            run.notes.append(event.message)
        case events.Finished():
            run.finished = event


def _adopt_unnamed_logs(run: Run) -> None:
    """A killed run had no time to say whose its last logs are."""
    for file in log_files(run.folder):
        path = file.relative_to(run.folder).as_posix()
        if path not in run.logs and file.is_file():
            run.logs[path] = events.SanitizerLog(path=path, uncertain=True)
