"""Feeds the logs of runs, and raw logs, into one set of findings."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_toolkit.findings.late_rules import LateRules
from ci_toolkit.report.finding_set import FindingSet, Sighting
from ci_toolkit.report.inputs import STANDARD_INPUT
from ci_toolkit.report.phrases import visible
from ci_toolkit.report.runs import Run
from ci_toolkit.sanitizer.headings import is_heading
from ci_toolkit.sanitizer.logfiles import LogReader
from ci_toolkit.sanitizer.model import Report
from ci_toolkit.sanitizer.parser import LogParser
from ci_toolkit.sanitizer.report_builder import KnownLines
from ci_toolkit.wording import counted, listed


class LogIntake:
    def __init__(self, findings: FindingSet) -> None:
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.hits: Counter[str] = Counter()
        self.raw_logs = 0
        self._findings = findings
        self._known = KnownLines()
        self._rules: list[LateRules] = []
        self._from_runs: dict[int | None, set[int]] = {}  # hashes of reports, by process
        self._fatal_errors: dict[str, list[str]] = {}  # with where each was seen

    def read_run(self, run: Run) -> None:
        self.hits.update(run.hits)
        environment = run.record.environment
        rules = LateRules(run.record.suppressions, environment.modules if environment else ())
        self._rules.append(rules)
        for path, event in sorted(run.logs.items()):
            file = run.log_file(path)
            if file is None:
                self.problems.append(f"{run.label} has lost its log {path}.")
                continue
            shard = f"shard {run.record.shard}: " if run.record.shards > 1 else ""
            sighting = Sighting(shard + path, run, event)
            reader = LogReader(f"{run.name}/{path}")
            telling = False
            for _, pieces in reader.read_file(file):
                parser = LogParser(self._known)
                for report in self._parse(parser, pieces, event.test or sighting.log):
                    telling = True
                    self._from_runs.setdefault(report.pid, set()).add(hash(report.lines))
                    if rule := rules.hiding(report, unsuppressed=event.unsuppressed):
                        self.hits[rule.rule] += 1
                    else:
                        self._findings.add(report, sighting)
                telling |= bool(parser.fatal_errors)
            self.problems += reader.problems
            # A run keeps a log only for what is in it.
            if not telling and run.finished:
                self.problems.append(f"{run.label} has lost the content of its log {path}.")

    def read_raw(self, paths: Sequence[Path]) -> None:
        silent = []
        for path in sorted(paths):
            reader = LogReader("standard input" if path == STANDARD_INPUT else visible(str(path)))
            if not self._read_raw(reader, path):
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

    def read_strays(self, paths: Sequence[Path]) -> None:
        """Files in or beside run folders. Most hold no report, or echo one of the runs'."""
        for path in sorted(set(paths)):
            reader, count = LogReader(visible(str(path))), 0
            for name, pieces in reader.read_file(path):
                parser, sighting = LogParser(self._known), Sighting(visible(name))
                for report in parser.parse(pieces):
                    is_hidden = any(one.hiding(report, unsuppressed=True) for one in self._rules)
                    if not is_hidden and not self._is_echo(report):
                        self._findings.add(report, sighting)
                        count += 1
                for error in parser.fatal_errors:
                    if not any(known in error for known in self._fatal_errors):
                        self._fatal_errors[error] = [name]
            if count:
                self.raw_logs += 1
                self.problems += reader.problems
                self.notes.append(f"{reader.name} belongs to no run, and was read as a raw log.")

    def _is_echo(self, report: Report) -> bool:
        """A summary of ours shows stacks without the runtime's heading, and shortens output."""
        if not any(map(is_heading, report.lines[:1])):
            return True
        known = self._from_runs.get(report.pid)
        return bool(known and (hash(report.lines) in known or not report.complete))

    def _read_raw(self, reader: LogReader, path: Path) -> int:
        """The number of reports and fatal errors."""
        piped = path == STANDARD_INPUT
        reports = 0
        for name, pieces in (
            reader.read_stream(sys.stdin.buffer) if piped else reader.read_file(path)
        ):
            self.raw_logs += 1
            parser, sighting = LogParser(self._known), Sighting(visible(name))
            for report in self._parse(parser, pieces, name):
                self._findings.add(report, sighting)
                reports += 1
            reports += len(parser.fatal_errors)
            self.hits.update(parser.hits)
        return reports

    def _parse(self, parser: LogParser, pieces: Iterator[str], name: str) -> Iterator[Report]:
        yield from parser.parse(pieces)
        self.notes += [f"{name}: {note}" for note in parser.notes]
        for error in parser.fatal_errors:
            self._fatal_errors.setdefault(error, []).append(name)

    def fatal_errors(self) -> list[str]:
        return [
            f"The sanitizer's runtime failed in {listed(sorted(set(places)))}: {error}"
            for error, places in sorted(self._fatal_errors.items())
        ]
