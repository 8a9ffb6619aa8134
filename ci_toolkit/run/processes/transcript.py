"""What one child and its descendants printed, and what the sanitizer reported in them."""

import time
from collections import Counter

from ci_toolkit import events
from ci_toolkit.environment.child_hook import BARE_PREFIX
from ci_toolkit.findings.memory import Circumstances
from ci_toolkit.run.context import Context
from ci_toolkit.run.output import Output
from ci_toolkit.run.recorder import Blame
from ci_toolkit.sanitizer.model import ParsedLog, Report
from ci_toolkit.sanitizer.parser import parse_text

# How long a crash's report may stand still. Naming a large library's frames takes seconds.
CRASH_REPORT_SECONDS = 10.0


class Transcript:
    def __init__(self, context: Context, name: str, blame: Blame | None) -> None:
        """Without `blame` nothing is recorded, as for a canary, whose race is no finding."""
        self.name = name
        self.pid = 0
        self.logs = context.live_logs(name)
        self.blame = blame or Blame()  # for whatever is reported now
        self.blame_by_prefix: dict[str, Blame] = {}  # for the processes that earlier tests started
        self.reports: list[Report] = []
        self.has_reported = False  # a fatal error, or a finding that the runtime would not repeat
        self.has_silenced = True  # a line with a finding, as its parent's imports may have done
        self.last_report: Report | None = None  # with which the sanitizer ended this very process
        self.inherited_hits: Counter[str] = Counter()
        self.own_hits: Counter[str] = Counter()
        self.fatal_errors: list[str] = []
        self.runtime_fault = ""  # the first of those that was this very process's
        self._recorder, self._records = context.recorder, blame is not None
        self._sanitizer = context.sanitizer
        self._python_stacks = context.python_stacks
        self._other_hits: Counter[str] = Counter()
        self._output = Output(context.recorder.secrets, context.sanitizer)
        self._unfinished = (b"", 0.0)  # a report that is being written, and when it last grew

    @property
    def crash(self) -> Report | None:
        """The runtime's report on this very process's crash."""
        return next((one for one in self.reports if one.is_crash and one.pid == self.pid), None)

    def runtime_is_stuck(self) -> bool:
        """A runtime that has faulted itself may never exit, and would cost the whole time limit."""
        text, now = self.logs.unfinished(self.pid), time.monotonic()
        if text != self._unfinished[0] or not text:
            self._unfinished = (text, now)
            return False
        parsed = parse_text(text.decode(errors="replace"))
        is_silent = now - self._unfinished[1] > CRASH_REPORT_SECONDS
        return bool(parsed.fatal_errors) or (is_silent and any(r.is_crash for r in parsed.reports))

    def read_logs(self, *, final: bool = False) -> None:
        for piece in self.logs.take(final=final):
            parsed = parse_text(piece.text)
            (self.own_hits if piece.pid == self.pid else self._other_hits).update(parsed.hits)
            if piece.pid == self.pid and parsed.fatal_errors:
                self.runtime_fault = self.runtime_fault or parsed.fatal_errors[0]
            blame = self.blame_by_prefix.get(piece.prefix, self.blame)
            self._record(piece.text, parsed, blame, unsuppressed=piece.prefix == BARE_PREFIX)

    def _record(self, text: str, parsed: ParsedLog, blame: Blame, *, unsuppressed: bool) -> None:
        self.fatal_errors += parsed.fatal_errors
        seen = Circumstances(self._python_stacks.of(parsed.reports), unsuppressed=unsuppressed)
        rulings = [self._recorder.judge.rule_on(one, seen) for one in parsed.reports]
        ruled = zip(parsed.reports, rulings, strict=True)
        shown = [one for one, ruling in ruled if ruling.standing != "suppressed"]
        own = (one for one in parsed.reports if one.pid == self.pid and one.ends_process)
        self.last_report = next(own, self.last_report)
        if not (shown or parsed.fatal_errors):
            self._other_hits.update(ruling.reason for ruling in rulings)
            return
        has_finding = any(ruling.standing == "finding" for ruling in rulings)
        self.has_silenced |= has_finding
        if parsed.fatal_errors or (has_finding and self._sanitizer.compares_threads):
            self.has_reported = True
        self.reports += shown[:100] + [one for one in shown[100:] if one.is_crash]
        if self._records:  # the report asks the judge again, and counts what is no finding
            self._recorder.sanitizer_log(text, shown, blame, self.name, seen)

    def add_output(self, data: bytes) -> None:
        self._output.add(data)

    def take_output(self) -> str:
        """What was printed since the last call. Reports among it are recorded as such."""
        output, self._output = self._output, Output(self._recorder.secrets, self._sanitizer)
        if text := output.sanitizer_text():
            self._record(text, parse_text(text), self.blame, unsuppressed=True)
        return output.text()

    def record_hits(self, *, complete: bool) -> None:
        # A forked process prints its parent's counts along with its own.
        hits = self.own_hits - self.inherited_hits + self._other_hits
        if self._records and (hits or not complete):
            self._recorder.emit(events.SuppressionHits(hits=dict(hits), complete=complete))
