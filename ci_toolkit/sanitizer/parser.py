"""Finds the sanitizers' reports, fatal errors and suppression counts in any text."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from ci_toolkit.sanitizer.cleaning import cleaned
from ci_toolkit.sanitizer.frames import make_frame, parse_frame, split_position
from ci_toolkit.sanitizer.headings import (
    FATAL,
    HEADING,
    MATCHED,
    UNDEFINED,
    is_heading,
    may_hold_heading,
)
from ci_toolkit.sanitizer.model import (
    CRASH_KINDS,
    THREAD_SANITIZER,
    UB_SANITIZER,
    Frame,
    ParsedLog,
    Report,
)
from ci_toolkit.sanitizer.report_builder import (
    LEAK_SANITIZER,
    MAX_FRAMES,
    MAX_GAP_LINES,
    MAX_STACKS,
    ReportBuilder,
)

MAX_LINE_CHARACTERS = 32_768
MAX_FATAL_ERRORS = 20

_MAX_OPEN_REPORTS = 32
_LINES_REMEMBERED = 1_000
_MAX_SUMMARIES = 20_000

_PID_AFTER = re.compile(r" *\(pid=(\d{1,10})?")
_PID_BEFORE = re.compile(r"==(\d{1,10})== ?$")
_QUOTES = ("'", '"', "`")
_HARMLESS = ("memory layout is incompatible", "unexpected memory mapping", "failed to ")
_SECOND_ACCESS = re.compile(r"Previous (?:atomic )?(?:write|read) of size \d+ at 0x\w+ by ")
_RECASED = re.compile(r"sanitizer: (?:data race|heap-|lock-order|detected memory)")
# Progress marks and quoting signs that no space parts from a file's name.
_BEFORE_PLACE = re.compile(r"^[>|]*(?:\.+(?![./]))?")
_HIT = re.compile(
    r"(?<!\d)(\d{1,18}) ((?:race|race_top|mutex|thread|signal|called_from_lib|deadlock):.*)"
)
_SUMMARY_PLACE = re.compile(r" (?=\(?/|\.\.?/|\S+:\d|\(\S+\+0x)")
_CLOCK = re.compile(r"\d[\d/-]{0,10}[T ]?\d{0,2}:\d\d[\d:.,]*Z?|\d{1,12}\.\d+")


class LogParser:
    """Reads one log piece by piece, in memory that does not grow with it."""

    def __init__(self) -> None:
        self.log = ParsedLog()  # all but the reports, which it hands on
        self._builders: list[ReportBuilder] = []  # several, when jobs with prefixes share a log
        self._done: list[Report] = []
        self._before: deque[str] = deque(maxlen=_LINES_REMEMBERED)
        self._summaries: set[int] = set()
        self._hits_due = 0
        self._hits_patience = 0

    def parse(self, pieces: Iterable[str]) -> Iterator[Report]:
        """Pieces may end anywhere, also in the middle of a line."""
        partial = ""
        for piece in pieces:
            if "\r" in piece:
                piece = piece.replace("\r\n", "\n").replace("\r", "\n")
            text, _, partial = (partial + piece).rpartition("\n")
            if len(partial) > 2 * MAX_LINE_CHARACTERS:
                partial = self._clip(partial)
            self._read(text)
            yield from self._done
            self._done.clear()
        self._read(partial)
        for builder in list(self._builders):
            self._close(builder, complete=builder.rules > 0)
        yield from self._done
        self._done.clear()

    def _read(self, text: str) -> None:
        text = cleaned(text)
        idle = not self._builders and not self._hits_due
        if idle and not may_hold_heading(text) and not _SECOND_ACCESS.search(text):
            if _RECASED.search(text.lower()):
                self._note("A report's letter case was changed, so it cannot be read.")
            split = text.rsplit("\n", _LINES_REMEMBERED)[-_LINES_REMEMBERED:]
        else:
            split = text.split("\n")
        if max(map(len, split)) > MAX_LINE_CHARACTERS:
            split = [self._clip(line) for line in split]
        lines = iter(split)
        while (line := self._next_heading(lines)) is not None:
            self._interpret(line)

    def _clip(self, line: str) -> str:
        """Keeps both ends: a heading may follow a long run of progress marks."""
        if len(line) <= MAX_LINE_CHARACTERS:
            return line
        self._note(f"Lines longer than {MAX_LINE_CHARACTERS:,} characters were clipped.")
        half = MAX_LINE_CHARACTERS // 2
        return line[:half] + line[-half:]

    def _note(self, message: str) -> None:
        if message not in self.log.notes:
            self.log.notes.append(message)

    def _next_heading(self, lines: Iterator[str]) -> str | None:
        """Hands lines to whoever reads them, up to one that changes what is being read."""
        if len(self._builders) == 1 and not self._hits_due:
            return self._builders[0].read(lines)
        for line in lines:
            if may_hold_heading(line) and is_heading(line):
                return line
            if self._hits_due and self._count_hit(line):
                continue
            if self._builders:
                if self._builder_for(line).read((line,)) is not None:
                    return line
            elif "Previous " in line and _SECOND_ACCESS.search(line):
                return line
            else:
                self._before.append(line)
        return None

    def _builder_for(self, line: str) -> ReportBuilder:
        if len(self._builders) == 1:
            return self._builders[0]
        start = _CLOCK.sub("", line[:300])
        fitting = [one for one in self._builders if start.startswith(_job(one.prefix))]
        return max(reversed(fitting), key=lambda b: len(_job(b.prefix)), default=self._builders[-1])

    def _interpret(self, line: str) -> None:
        heading = HEADING.search(line)
        if heading and heading["level"] == "SUMMARY":
            self._read_summary(line, heading)
        elif heading and heading["level"] == "WARNING":
            self._read_warning(line, heading)
        elif fatal := FATAL.search(line):
            if not line[: fatal.start()].endswith(_QUOTES):
                self._add_fatal_error(line[fatal.start() :])
        elif heading:
            self._read_error(line, heading)
        elif matched := MATCHED.search(line):
            self._hits_due, self._hits_patience = int(matched[1]), MAX_GAP_LINES
        elif undefined := UNDEFINED.search(line):
            self._read_undefined(line, undefined)
        elif not self._builders and (access := _SECOND_ACCESS.search(line)):
            self._recover(THREAD_SANITIZER, "data race", line[: access.start()]).read((line,))
        for builder in [builder for builder in self._builders if builder.gap > MAX_GAP_LINES]:
            self._close(builder, complete=builder.rules > 0)

    def _read_warning(self, line: str, heading: re.Match[str]) -> None:
        kind = " ".join(heading["rest"].split())
        pid = _PID_AFTER.search(kind)
        # Without a pid this may be a script that looks for reports, or a remark of the runtime's.
        before = line[: heading.start()]
        remark = heading["tool"] != "MemorySanitizer" and _PID_BEFORE.search(before[-16:])
        if pid is None and (remark or before.endswith(_QUOTES) or kind.startswith(_HARMLESS)):
            return
        builder = self._open(line, heading, kind[: pid.start()] if pid else kind)
        if pid and pid[1]:
            builder.pid = int(pid[1])

    def _read_error(self, line: str, heading: re.Match[str]) -> None:
        rest = heading["rest"].removeprefix("attempting ").strip()
        kind = "UNKNOWN SIGNAL" if rest.startswith("UNKNOWN SIGNAL") else rest.split(" ")[0]
        if line[: heading.start()].endswith(_QUOTES):
            return
        if heading["tool"] == THREAD_SANITIZER and kind not in CRASH_KINDS:
            self._add_fatal_error(heading[0])
        else:
            self._open(line, heading, rest if kind == "detected" else kind.rstrip(":"))

    def _read_undefined(self, line: str, found: re.Match[str]) -> None:
        end = found.end() - len(": runtime error: ")
        place = _BEFORE_PLACE.sub("", line[:end].rsplit(None, 1)[-1])
        start = end - len(place)
        kind = line[found.end() :][:300].partition(": ")[0].strip()
        builder = ReportBuilder(UB_SANITIZER, kind, line[start:], line[:start])
        self._begin(builder).fallback = parse_frame(place) or make_frame("", *split_position(place))

    def _open(self, line: str, heading: re.Match[str], kind: str) -> ReportBuilder:
        prefix = line[: heading.start()]
        pid = _PID_BEFORE.search(prefix[-16:]) if prefix else None
        if pid:
            prefix = prefix[: -len(pid[0])]
        kind = kind[:200] or "unknown"
        builder = ReportBuilder(heading["tool"], kind, heading[0].rstrip(), prefix)
        builder.pid = int(pid[1]) if pid else None
        return self._begin(builder)

    def _begin(self, new: ReportBuilder) -> ReportBuilder:
        for builder in list(self._builders):
            crowded = len(self._builders) >= _MAX_OPEN_REPORTS
            if crowded or builder.tool == UB_SANITIZER or _same_job(builder.prefix, new.prefix):
                # One line of `=` only opens the new report; a second one closed the old.
                self._close(builder, complete=builder.rules > 1)
        self._builders.append(new)
        return new

    def _read_summary(self, line: str, heading: re.Match[str]) -> None:
        summary, prefix = heading[0].rstrip(), line[: heading.start()]
        if prefix.endswith(_QUOTES):
            return
        # Test runners repeat a summary, and one also ends a fatal error.
        explained = hash(summary) in self._summaries or self.log.fatal_errors
        if len(self._summaries) < _MAX_SUMMARIES:
            self._summaries.add(hash(summary))
        if not self._builders and explained:
            return
        tool, rest = heading["tool"], heading["rest"].strip()
        if " leaked in " in rest:
            tool, rest = LEAK_SANITIZER, "detected memory leaks"
        builder = (
            self._builder_for(line) if self._builders else self._recover(tool, "unknown", prefix)
        )
        builder.lines.append(summary)
        if builder.headless:
            kind, *place = _SUMMARY_PLACE.split(rest[:2000], maxsplit=1)
            builder.kind = kind[:200] or builder.kind
            builder.fallback = _summary_frame(place[0]) if place else None
        elif builder.tool == tool and tool.endswith("AddressSanitizer"):
            # The summary has the short name for what the heading spells out.
            builder.kind = rest.split(" ")[0][:200] or builder.kind
        self._close(builder, complete=True)

    def _recover(self, tool: str, kind: str, prefix: str) -> ReportBuilder:
        """Makes a report of the last lines, whose heading is lost."""
        builder = ReportBuilder(tool, kind, "(the start is missing)", prefix.rstrip())
        builder.headless = True
        before = iter(self._before)
        while builder.read(before) is not None:
            pass
        builder.gap = builder.rules = 0
        self._builders.append(builder)
        return builder

    def _close(self, builder: ReportBuilder, *, complete: bool) -> None:
        self._builders.remove(builder)
        self._before.clear()
        if builder.clipped:
            self._note(
                f"Reports were clipped to {MAX_STACKS} stacks of {MAX_FRAMES} frames at most."
            )
        # gcc's UBSan prints one line and no summary.
        self._done += builder.finish(complete=complete or builder.tool == UB_SANITIZER)

    def _add_fatal_error(self, text: str) -> None:
        text = text.strip()[:500]
        if text not in self.log.fatal_errors and len(self.log.fatal_errors) < MAX_FATAL_ERRORS:
            self.log.fatal_errors.append(text)

    def _count_hit(self, line: str) -> bool:
        if found := _HIT.search(line):
            self.log.hits[found[2].rstrip()] += int(found[1])
            self._hits_due = max(self._hits_due - int(found[1]), 0)
            return True
        self._hits_patience -= 1
        if self._hits_patience <= 0:
            self._hits_due = 0
        return False


def _job(prefix: str) -> str:
    """What is left of a line's prefix without its time."""
    return _CLOCK.sub("", prefix[:300]).rstrip()


def _same_job(one: str, other: str) -> bool:
    # Text without a line end of its own, such as pytest's dots, can follow a prefix.
    one, other = _job(one), _job(other)
    return one.startswith(other) or other.startswith(one)


def _summary_frame(text: str) -> Frame:
    place, _, function = text.partition(" in ")
    frame = parse_frame(f"{function or '<null>'} <null> {place}")
    return frame or make_frame(function, *split_position(place))


def parse_text(text: str) -> ParsedLog:
    parser = LogParser()
    parser.log.reports += parser.parse([text])
    return parser.log
