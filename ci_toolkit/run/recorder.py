"""Writes a run's events with secrets masked, and keeps the command line informed."""

import time
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ci_toolkit import events
from ci_toolkit.findings.bug_words import memory_words
from ci_toolkit.findings.bugs import evidence_in, places_of_fault
from ci_toolkit.findings.identity import finding_id, functions
from ci_toolkit.findings.judge import Judge
from ci_toolkit.findings.memory import Circumstances, Types, face_of
from ci_toolkit.findings.source_lines import collect_source_lines
from ci_toolkit.findings.stacks import written_frames
from ci_toolkit.redaction import redact
from ci_toolkit.run.model import Case, Result
from ci_toolkit.run.output import clip
from ci_toolkit.run.scheduling.durations import Estimates
from ci_toolkit.runfolder import LOGS_FOLDER, RunWriter
from ci_toolkit.sanitizer.model import Report
from ci_toolkit.sanitizer.readable import readable_names
from ci_toolkit.textfile import storable

MAX_MESSAGE = 500
MAX_DETAIL = 256 * 1024


@dataclass(frozen=True)
class Tally:
    done: int
    total: int
    failed: int
    bugs: int
    seconds_left: float | None
    unit: str = "tests"


class RunObserver:
    """Ignores everything; the command line overrides it."""

    wants_schedule = False

    def stage(self, doing: str) -> None:
        """The run has moved on to this."""

    def advance(self, tally: Tally) -> None:
        """The counts have changed."""

    def failure(self, test: str, outcome: str, message: str) -> None:
        """An attempt at a test went wrong."""

    def bug(self, summary: str, test: str | None) -> None:
        """A bug showed for the first time."""

    def note(self, text: str) -> None:
        """Something that the user may want to know now."""

    def schedule(self, text: str) -> None:
        """What runs and what waits. Called only if `wants_schedule`."""


@dataclass(frozen=True)
class Blame:
    """Whose a sanitizer's report is."""

    tests: tuple[str, ...] = ()
    phase: Literal["collection", "test", "exit"] = "test"
    round: int = 1
    uncertain: bool = False


class Recorder:
    def __init__(
        self,
        writer: RunWriter,
        observer: RunObserver,
        *,
        secrets: list[str],
        judge: Judge | None = None,
        source_roots: Mapping[str, Path] | None = None,
        shown_as: Mapping[str, str] | None = None,
    ) -> None:
        self.observer = observer
        self.secrets = secrets
        self.judge = judge or Judge()
        self.logs = writer.logs
        self.seconds: dict[str, float] = {}
        self.failures = 0
        self.cut_short = False  # a test's process ended before it could say what it had loaded
        self.emit = writer.emit
        self._source_roots = source_roots or {}
        self._shown_as = shown_as or {}
        self._said: set[str] = set()
        self._public_ids: dict[str, str] = {}
        self._bugs: list[set[Hashable]] = []  # the evidence of each
        self.calls_named: set[str] = set()  # in the Python stacks of its logs
        self._log_count = 0
        self._done = self._total = 0
        self._expected: dict[str, float] = {}  # seconds by test
        self._knows_all = False
        self._pairs: Tally | None = None
        self._work_done = self._work = self._began = 0.0

    def finish(self, seconds: float, *, interrupted: bool) -> None:
        self.emit(events.Finished(seconds=seconds, interrupted=interrupted))

    def _clean(self, text: str, limit: int = MAX_DETAIL) -> str:
        if not text:
            return text
        for temporary, lasting in self._shown_as.items():
            text = text.replace(temporary, lasting)
        return storable(clip(redact(text, self.secrets), limit))

    def _line(self, text: str) -> str:
        line = self._clean(text).strip().partition("\n")[0]
        return line if len(line) <= MAX_MESSAGE else line[: MAX_MESSAGE - 1] + "…"

    def public_id(self, test: str) -> str:
        """An id holds a secret when a test is parametrized with one."""
        return self._public_ids.get(test) or redact(test, self.secrets)

    def name_tests(self, tests: Iterable[str]) -> None:
        """Tests that masking would give one id are numbered. A digest would betray the secret."""
        masked = {test: redact(test, self.secrets) for test in tests}
        taken = {test for test, public in masked.items() if public == test}
        repeats: Counter[str] = Counter()
        for test, public in masked.items():
            unique = public
            while test != public and unique in taken:
                repeats[public] += 1
                unique = f"{public} #{repeats[public] + 1}"
            taken.add(unique)
            self._public_ids[test] = unique

    def _is_new(self, message: str) -> bool:
        known = message in self._said
        self._said.add(message)
        return not known

    def problem(self, message: str, detail: str = "", *, in_all_shards: bool = False) -> None:
        if self._is_new(message):
            self.emit(
                events.Problem(
                    message=self._clean(message),
                    detail=self._clean(detail),
                    only_if_in_all_shards=in_all_shards,
                )
            )

    def note(self, message: str) -> bool:
        """False if that has been said before."""
        if is_new := self._is_new(message):
            self.emit(events.Note(message=self._clean(message)))
        return is_new

    def check(self, name: Literal["gil", "canary"], passed: bool, detail: str = "") -> None:
        self.emit(events.Checked(check=name, passed=passed, detail=self._clean(detail)))

    def gil_came_on(self, when: str) -> None:
        if self._is_new("the GIL came on"):
            self.check("gil", False, f"The GIL was on {when}.")

    def retry(self, cause: str, test: str | None) -> None:
        cause = self._line(cause)
        self.emit(events.InfrastructureRetry(cause=cause, test=test and self.public_id(test)))
        self.observer.note(f"Trying again: {cause}")

    def save_text(self, name: str, text: str) -> str:
        """Returns the file's path within the run folder."""
        masked = redact(text, self.secrets)
        (self.logs / name).write_text(masked, encoding="utf-8", errors="backslashreplace")
        return f"{LOGS_FOLDER}/{name}"

    def sanitizer_log(
        self, text: str, reports: Sequence[Report], blame: Blame, worker: str, seen: Circumstances
    ) -> None:
        self._log_count += 1
        self.calls_named.update(stack.call for stack in seen.python.values() if stack.call)
        tests = tuple(map(self.public_id, blame.tests))
        self.emit(
            events.SanitizerLog(
                path=self.save_text(f"{self._log_count:04}.log", text),
                test=tests[0] if tests else None,
                other_tests=tests[1:],
                phase=blame.phase,
                round=blame.round,
                worker=worker,
                uncertain=blame.uncertain or len(tests) > 1,
                unsuppressed=seen.unsuppressed,
                python={token: self._clean_stack(one) for token, one in seen.python.items()},
                pair=seen.pair,
            )
        )
        source = collect_source_lines(reports, self._source_roots)
        if source.files or source.written:
            masked = {name: self._masked(getattr(source, name)) for name in ("files", "locks")}
            self.emit(source.model_copy(update=masked))
        for report in reports:
            if self.judge.rule_on(report, seen).standing == "finding":
                self._announce_report(report, seen, tests[0] if tests else None)
        self._advance()

    def _masked(self, files: Mapping[str, Mapping[int, str]]) -> dict[str, dict[int, str]]:
        return {
            path: {number: redact(line, self.secrets) for number, line in lines.items()}
            for path, lines in files.items()
        }

    def _announce_report(self, report: Report, seen: Circumstances, test: str | None) -> None:
        calls = events.NativeCalls(reached=tuple(self.calls_named))
        face = face_of(report, seen, Types([calls], [seen.pair] if seen.pair else []))
        names = readable_names([*functions(report), *(f.function for f in report.frames)])
        places = " and ".join(dict.fromkeys(names[one] for one in functions(report)))
        memory = f" on {memory_words([face])}," if face else ""
        own = written_frames(report.accesses[0]) if report.accesses else []
        evidence = {finding_id(report), *(evidence_in(face) if face else ())}
        evidence.update(places_of_fault(report.tool, report.kind, own[0]) if own else ())
        self.announce(f"{report.kind}{memory} in {places}", evidence, test)

    def announce(self, summary: str, evidence: set[Hashable], test: str | None) -> None:
        """Tells of a finding, unless one of the same bug had some of its `evidence`."""
        same = [bug for bug in self._bugs if bug & evidence]
        self._bugs = [bug for bug in self._bugs if not bug & evidence] + [evidence.union(*same)]
        if not same:
            self.observer.bug(summary, test)

    def interleaved(self, found: events.Interleaved) -> None:
        text = redact(found.model_dump_json(), self.secrets)
        self.emit(events.Interleaved.model_validate_json(text))
        step = found.pair.schedule[0]
        evidence = {(step.file, step.function), found.memory or step.function}
        self.announce(f"{found.kind} in {step.function}", set(evidence), found.test)

    def _clean_stack(self, stack: events.PythonStack) -> events.PythonStack:
        frames = (
            events.PythonFrame(
                function=self._line(one.function), file=self._line(one.file), line=one.line
            )
            for one in stack.frames
        )
        return stack.model_copy(update={"frames": tuple(frames)})

    def expect(
        self, cases: Sequence[Case], estimates: Estimates, rounds: int, *, is_all: bool
    ) -> None:
        """These tests too will run. `is_all`: collection has ended."""
        # As they are now, since the estimate for an unknown test moves as more are collected.
        self._expected |= {case.id: estimates[case.id] for case in cases}
        self._work += sum(self._expected[case.id] for case in cases) * rounds
        self._total, self._knows_all = len(self._expected) * rounds, is_all
        self._began = self._began or time.monotonic()
        self._advance()

    def result(
        self,
        case: Case,
        result: Result,
        *,
        round: int,
        worker: str = "",
        attempt: int = 1,
        final: bool = True,
    ) -> None:
        event = events.TestFinished(
            id=self.public_id(case.id),
            outcome=result.outcome,
            seconds=int(result.seconds * 10_000) / 10_000,
            attempt=attempt,
            round=round,
            worker=worker,
            message=self._line(result.message),
            detail=self._clean(result.detail),
            output=self._clean(result.output),
            threaded=result.threaded,
            called=result.called,
            by_report=result.by_report,
            single_threaded_reason=self._line(case.single_threaded_reason),
        )
        self.emit(event)
        self.cut_short |= final and result.outcome in ("crashed", "timeout", "not-run")
        if result.is_failure:
            self.observer.failure(event.id, event.outcome, event.message)
        if final and result.outcome != "not-run":
            self.seconds[event.id] = result.seconds
            self.failures += result.is_failure
            self._done += 1
            self._work_done += self._expected[case.id]
            self._advance()

    def session_failed(self, message: str, detail: str, round: int = 1) -> None:
        """A failure outside every test. It is listed as a test's, so every output shows it."""
        if self._is_new(message):
            message, detail = self._line(message), self._clean(detail)
            self.emit(
                events.TestFinished(
                    id=events.SESSION_ID,
                    outcome="failed",
                    seconds=0,
                    round=round,
                    message=message,
                    detail=detail,
                )
            )
            self.observer.failure(events.SESSION_ID, "failed", message)

    def advance_exploring(self, done: int, total: int, seconds_left: float) -> None:
        """From here on the counts are of the steps that exploring has planned so far."""
        self._pairs = Tally(done, total, 0, 0, seconds_left, "steps")
        self._advance()

    @property
    def seconds_left(self) -> float | None:
        """For the remaining tests, at the pace so far."""
        if not self._work_done:
            return None
        pace = (time.monotonic() - self._began) / self._work_done
        return max(self._work - self._work_done, 0) * pace

    def _advance(self) -> None:
        if self._pairs:
            self.observer.advance(replace(self._pairs, bugs=len(self._bugs)))
            return
        left = self.seconds_left if self._knows_all else None
        self.observer.advance(Tally(self._done, self._total, self.failures, len(self._bugs), left))
