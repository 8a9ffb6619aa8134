"""One report while its lines are being read.

Lines are recognised by what they hold, never by where it starts, so any prefix is harmless and
other programs' lines fall through.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from ci_toolkit.sanitizer.frames import parse_frame, parse_trimmed_frame
from ci_toolkit.sanitizer.headings import is_heading
from ci_toolkit.sanitizer.model import MISMATCH_KINDS, THREAD_SANITIZER, Frame, Report, Role, Stack
from ci_toolkit.sanitizer.tokens import TOKEN_LINE, token_frame, with_tokens_of, without_tokens

MAX_FRAMES = 256  # of one stack
MAX_STACKS = 64  # of one report
MAX_LEAKS = 10_000  # of one LeakSanitizer report
MAX_GAP_LINES = 10_000  # of other output between two lines of a report
LEAK_SANITIZER = "LeakSanitizer"

_UNPARSED_LINES_SHOWN = 20
_MAX_WRAPPED_CHARACTERS = 8_000
_MEMORY_CHARACTERS = 2_000
_RULE = "=" * 18

# Each pattern starts with a plain letter, which lets the search skip ahead quickly.
# A role opens a stack; None only describes.
_TITLES: tuple[tuple[str, Role | None], ...] = (
    (r"Write of size \d+ (?:at|by) ", "access"),
    (r"Read of size \d+ (?:at|by) ", "access"),
    (r"Atomic (?:write|read) of size \d+ (?:at|by) ", "access"),
    (r"Previous (?:atomic )?(?:write|read) of size \d+ (?:at|by) ", "access"),
    (r"Thread T\d+ .{0,200}?created (?:by |at:)", "thread"),
    (r"Location is (?:global|stack of|TLS of) ", None),
    (r"Location is inside a Python object of type '", None),  # from holders.c
    (r"Location is .{1,200}(?:allocated|created|destroyed) by ", "memory"),
    (r"Modifying access of ", "access"),
    (r"Read-only access of ", "access"),
    (r"Previous (?:modifying|read-only) access of ", "access"),
    (r"Mutex M\d+ acquired here while holding ", "access"),
    (r"Mutex M\d+ previously acquired by ", "held"),
    (r"Mutex M\d+ \(0x\w+\) created at:", "mutex"),
    (r"Cycle in lock order graph: ", None),
    (r"Signal \d+ handler invoked at:", "access"),
    (r"As if synchronized via sleep:", "other"),
    (r"and:(?<!\Sand:)\s*$", "access"),
    (r"The signal is caused by a ", "access"),
    (r"READ of size \d+ at ", "access"),
    (r"WRITE of size \d+ at ", "access"),
    (r"freed by thread T\d+.{0,200} here:", "access"),
    (r"previously allocated by thread T", "memory"),
    (r"allocated by thread T\d+.{0,200} here:", "memory"),
    (r"Address 0x\w+ is located in stack of ", "memory"),
    (r"0x\w{1,16} is located \d+ bytes ", None),
    (r"Uninitialized value was (?:created|stored) ", "memory"),
    (r"Direct leak of \d+ byte", "access"),
    (r"Indirect leak of \d+ byte", "access"),
)
_TITLE = re.compile("|".join(f"{pattern}()" for pattern, _ in _TITLES))
_FRAME_START = re.compile(r"#(\d{1,6})[ \t]+(?![ \t]|\d+\.\d+ )(0x[0-9a-f]{1,16} +(?:in )?)?")
_GLOBAL = re.compile(r"Location is global '(.*)' (?:of size \d+ )?at \w+ \((.*)\+0x\w+\)")
_HOLDER = re.compile(r"Location is inside a Python object of type '(.*)'")
_NOT_RESTORED = "[failed to restore the stack]"


def _frame_start(line: str) -> re.Match[str] | None:
    """A prefix such as "build #12 " looks like the start of a frame, so the last one counts."""
    last = None
    for found in _FRAME_START.finditer(line):
        if last is None or line[found.start() - 1] in " \t":
            last = found
    return last


@lru_cache(maxsize=16384)  # a log repeats the same few thousand over and over
def numbered_frame(line: str) -> tuple[int, Frame, str] | None:
    """The line's frame with its number and its text, if it holds one."""
    if not (found := _frame_start(line)):
        return None
    rest = line[found.end() :]
    frame = token_frame(rest) or parse_frame(rest, has_address=found[2] is not None)
    return frame and (int(found[1]), frame, line[found.start() :].rstrip())


class ReportBuilder:
    def __init__(self, tool: str, kind: str, header: str, prefix: str) -> None:
        self.tool = tool
        self.kind = kind
        self.prefix = prefix
        self.pid: int | None = None
        self.fallback: Frame | None = None  # the one place known, should no stack follow
        self.rules = 0  # lines of `=` since the last line of the report
        self.gap = 0
        self.clipped = False
        self.headless = False
        self.lines = [header]
        self._past_prefix = prefix.rfind("#") + 1
        self._stacks: list[tuple[Role, str, list[Frame]]] = []
        self._not_restored: set[int] = set()
        self._frames: list[Frame] | None = None  # of the stack being read
        self._number = -1
        self._memory = ""
        self._tokens: re.Match[str] | None = None
        self._unparsed: list[str] = []
        self._half = ""  # the start of a frame, whose end may be on the next line
        self._half_after = 0  # lines of the report, when that was read

    def read(self, lines: Iterable[str]) -> str | None:
        """Takes lines up to one that may end this report or start another, and returns that."""
        start, keep = self._past_prefix, self.lines.append
        for line in lines:
            at = line.find("#", start)
            if at >= 0 and (entry := numbered_frame(line[at:])):
                number, frame, text = entry
                if self._frames is not None and self._number < number < MAX_FRAMES:
                    self._number = number
                    self._frames.append(frame)
                    keep(text)
                else:
                    self._add_odd_frame(number, frame, text)
            elif not line:
                continue
            elif is_heading(line):
                return line
            elif found := _TITLE.search(line):
                self._add_title(found, line[found.start() :].rstrip())
            else:
                self._pass_over(line)
                if self.gap > MAX_GAP_LINES:
                    return line
        return None

    def _add_odd_frame(self, number: int, frame: Frame, text: str) -> None:
        if number >= MAX_FRAMES:
            self.clipped = True
        elif number == 0 and self._open("other" if self._stacks else "access", ""):
            self._stacks[-1][2].append(frame)
            self._number = 0
            self.lines.append(text)

    def _add_title(self, found: re.Match[str], title: str) -> None:
        role = _TITLES[(found.lastindex or 1) - 1][1]
        if role == "thread" and self.kind == "thread leak":
            role = "access"
        if not self._memory and role in (None, "memory"):
            self._memory = title[:_MEMORY_CHARACTERS]
            if role is None:
                self.lines.append(title)
        if role == "memory" and self.kind in MISMATCH_KINDS:  # the other half of the fault
            role = "access"
        if role is not None and self._open(role, title.rstrip(":")):
            self.lines.append(title)

    def _open(self, role: Role, title: str) -> bool:
        self.gap = self.rules = 0
        self._number = -1
        if len(self._stacks) >= (MAX_LEAKS if self.tool == LEAK_SANITIZER else MAX_STACKS):
            self.clipped = True
            self._frames = None
            return False
        self._frames = []
        self._stacks.append((role, title, self._frames))
        return True

    def _pass_over(self, line: str) -> None:
        self.gap += 1
        if _NOT_RESTORED in line:
            if self._frames == [] or self._open("other" if self._stacks else "access", ""):
                self._not_restored.add(len(self._stacks) - 1)
                self._frames = None
                self.lines.append(_NOT_RESTORED)
        elif "Python stacks" in line and (tokens := TOKEN_LINE.search(line)):
            self._tokens, self.pid = tokens, int(tokens[1])
            self.lines.append(tokens[0])
        elif _RULE in line:
            self.rules += f"={_RULE}" not in line
        elif "#" in line and (start := _frame_start(line[self._past_prefix :])):
            self._add_half_frame(start)
        elif self._half and self._half_after == len(self.lines):
            self._continue_frame(line)
        if not self._stacks and len(self._unparsed) < _UNPARSED_LINES_SHOWN:
            self._unparsed.append(line[:500])

    def _add_half_frame(self, start: re.Match[str]) -> None:
        """Mail and PowerShell wrap long lines, and people trim them."""
        if int(start[1]) != self._number + 1:
            return
        self._half = start.string[start.start() :]
        if frame := parse_trimmed_frame(start.string[start.end() :]):
            self._add_next_frame(frame, self._half.rstrip())
        self._half_after = len(self.lines)

    def _continue_frame(self, line: str) -> None:
        width = len(self.prefix)
        rest = line[width:] if line[width - 1 : width] == self.prefix[-1:] else line
        glued, spaced = self._half + rest, f"{self._half} {rest}"
        # A break between two words may have swallowed the space.
        starts_path = rest.startswith(("/", "./", "../", "<null>")) and "/" not in self._half
        entries = map(numbered_frame, (spaced,) if starts_path else (glued, spaced))
        whole = [entry for entry in entries if entry]
        if not whole:
            self._half = spaced if starts_path else glued
            self._half *= len(self._half) < _MAX_WRAPPED_CHARACTERS
            return
        number, frame, text = max(whole, key=lambda entry: bool(entry[1].file))
        if self._frames and self._number == number:  # what stood in for it
            del self._frames[-1], self.lines[-1]
            self._number -= 1
        self._add_next_frame(frame, text)
        self._half = ""

    def _add_next_frame(self, frame: Frame, text: str) -> None:
        if self._frames is None or self._number + 1 >= MAX_FRAMES:
            self._add_odd_frame(self._number + 1, frame, text)
        else:
            self._number += 1
            self._frames.append(frame)
            self.lines.append(text)

    def finish(self, *, complete: bool) -> list[Report]:
        stacks = [
            without_tokens(Stack(role, title, tuple(frames), index not in self._not_restored))
            for index, (role, title, frames) in enumerate(self._stacks)
        ]
        if self.tool == LEAK_SANITIZER and stacks:
            stacks = [stack for stack in stacks if stack.role == "access"] or stacks
            return [self._leak(stack, complete or stack is not stacks[-1]) for stack in stacks]
        if self.fallback and not any(stack.role == "access" and stack.frames for stack in stacks):
            stacks.insert(0, Stack("access", "", (self.fallback,)))
        if self._tokens:
            stacks = with_tokens_of(self._tokens, stacks)
        if not stacks:
            self.lines[1:1] = self._unparsed
        variable = _GLOBAL.match(self._memory) if self.tool == THREAD_SANITIZER else None
        holder = _HOLDER.match(self._memory)
        report = Report(
            self.tool,
            self.kind,
            tuple(stacks),
            tuple(self.lines),
            self.pid,
            complete and bool(stacks) and not self.headless,
            self._memory.rstrip(":"),
            (variable[1], variable[2]) if variable else None,
            holder[1] if holder else "",
        )
        return [report]

    def _leak(self, stack: Stack, complete: bool) -> Report:
        """LeakSanitizer lists all leaks under one heading, but each is a fault of its own."""
        kind = "indirect leak" if stack.title.startswith("Indirect") else "direct leak"
        frames = (
            f"#{number} {frame.function} "
            + (f"{frame.file}:{frame.line}" if frame.file else f"({frame.module}+{frame.offset})")
            for number, frame in enumerate(stack.frames)
        )
        lines = (self.lines[0], f"{stack.title}:", *frames)
        size = re.search(r"leak of (\d{1,20}) byte", stack.title)
        leaked = int(size[1]) if size else 0
        return Report(self.tool, kind, (stack,), lines, self.pid, complete, leaked_bytes=leaked)
