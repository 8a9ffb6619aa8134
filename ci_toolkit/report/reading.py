"""Feeds the logs of runs, and raw logs, into one set of findings."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ci_toolkit.findings.memory import Circumstances
from ci_toolkit.report.finding_set import FindingSet, Sighting
from ci_toolkit.report.inputs import STANDARD_INPUT
from ci_toolkit.report.phrases import visible
from ci_toolkit.report.runs import Run
from ci_toolkit.sanitizer.headings import is_heading
from ci_toolkit.sanitizer.logfiles import Log, LogReader
from ci_toolkit.sanitizer.model import Report
from ci_toolkit.sanitizer.parser import LogParser
from ci_toolkit.wording import counted, listed

_BARE = Circumstances(unsuppressed=True)


class LogIntake:
    def __init__(self, findings: FindingSet) -> None:
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.raw_logs = 0
        self._findings = findings
        self._from_runs: dict[int | None, set[int]] = {}  # hashes of reports, by process
        self._fatal_errors: dict[str, list[str]] = {}  # with where each was seen

    def read_run(self, run: Run) -> None:
        self._findings.hits.update(run.hits)
        self._findings.set_aside.update(run.set_aside)
        for path, event in sorted(run.logs.items()):
            file = run.log_file(path)
            if file is None:
                self.problems.append(f"{run.label} has lost its log {path}.")
                continue
            shard = f"shard {run.record.shard}: " if run.record.shards > 1 else ""
            sighting, reader = Sighting(shard + path, run, event), LogReader(f"{run.name}/{path}")
            # A run keeps a log only for what is in it.
            if not self._read(reader.read_file(file), sighting) and run.finished:
                self.problems.append(f"{run.label} has lost the content of its log {path}.")
            self.problems += reader.problems

    def read_raw(self, paths: Sequence[Path]) -> None:
        silent = []
        for path in sorted(paths):
            is_piped = path == STANDARD_INPUT
            reader = LogReader("standard input" if is_piped else visible(str(path)))
            logs = reader.read_stream(sys.stdin.buffer) if is_piped else reader.read_file(path)
            if not self._read(logs):
                silent.append(reader.name)
            self.problems += reader.problems
        if silent and len(silent) == len(paths):
            self.problems.append(
                f"There is no sanitizer report in {listed(silent)}. "
                "That does not show that any test ran, or that a sanitizer was on."
            )
        elif silent:
            self.notes.append(
                f"No sanitizer report in {counted(len(silent), 'file')}: {listed(silent)}."
            )

    def _read(self, logs: Iterable[Log], of_run: Sighting | None = None) -> bool:
        """Whether they hold a report or a fatal error."""
        is_telling = False
        for name, pieces in logs:
            parser, sighting = LogParser(), of_run or Sighting(visible(name))
            event, seen = sighting.event, Circumstances()
            if event:
                name = event.test or sighting.log
                seen = Circumstances(event.python, event.pair, event.unsuppressed)
            for report in parser.parse(pieces):
                is_telling = True
                self._findings.add(report, sighting, seen)
                if event:
                    self._from_runs.setdefault(report.pid, set()).add(hash(report.lines))
            self.notes += [f"{name}: {note}" for note in parser.log.notes]
            for error in parser.log.fatal_errors:
                is_telling = True
                self._fatal_errors.setdefault(error, []).append(name)
            if not event:  # a run has counted its own hits
                self.raw_logs += 1
                self._findings.hits.update(parser.log.hits)
        return is_telling

    def read_strays(self, paths: Sequence[Path]) -> None:
        """Files in or beside run folders. Most hold no report, or echo one of the runs'."""
        for path in sorted(set(paths)):
            reader, has_news = LogReader(visible(str(path))), False
            for name, pieces in reader.read_file(path):
                parser, sighting = LogParser(), Sighting(visible(name))
                for report in filter(self._is_news, parser.parse(pieces)):
                    self._findings.add(report, sighting, _BARE)
                    has_news = True
                for error in parser.log.fatal_errors:
                    if not any(known in error for known in self._fatal_errors):
                        self._fatal_errors[error] = [name]
            if has_news:
                self.raw_logs += 1
                self.problems += reader.problems
                self.notes.append(f"{reader.name} belongs to no run, and was read as a raw log.")

    def _is_news(self, report: Report) -> bool:
        """A summary of ours shows stacks without the runtime's heading, and shortens output."""
        known = self._from_runs.get(report.pid)
        is_echo = known and (hash(report.lines) in known or not report.complete)
        if is_echo or not any(map(is_heading, report.lines[:1])):
            return False
        return self._findings.judge.rule_on(report, _BARE).standing != "suppressed"

    def fatal_errors(self) -> Iterator[str]:
        for error, places in sorted(self._fatal_errors.items()):
            yield f"The sanitizer's runtime failed in {listed(sorted(set(places)))}: {error}"
