"""Takes the tokens for Python stacks, which our own C adds, out of a report."""

import re
from itertools import pairwise

from ci_toolkit.sanitizer.model import Frame, Report, Stack

# The runtime finds neither a function nor a module at such an address. The cpython recipe writes
# it in decimal, since a suppression could match letters.
_TOKEN = re.compile(r"<null> <null> \((?:0x0*(1[0-9a-f]{11})|(\d{14}))\)\s*$")
_NUMBERED = re.compile(r" +#(\d+) (.*)")
# From report_hooks.c, for runtimes whose stacks cannot hold them: access, release and allocation.
TOKEN_LINE = re.compile(
    r"Python stacks of process (\d{1,10}): " + " ".join([r"([\da-f]{1,16})"] * 3)
)
_UNIT = "<token>"
EVALUATOR = "_PyEval_EvalFrameDefault"


def token_frame(text: str) -> Frame | None:
    if not (found := _TOKEN.match(text)):
        return None
    return Frame("", "", 0, "", found[1] or f"{int(found[2]):x}", "", _UNIT, "runtime")


def without_tokens(stack: Stack) -> Stack:
    """It keeps those of the innermost Python frame. An access by the evaluator itself has none."""
    own = tuple([frame for frame in stack.frames if frame.unit != _UNIT])
    if own == stack.frames:
        return stack
    tokens = []
    for above, frame in pairwise(stack.frames):
        if frame.unit == _UNIT:
            tokens.append(int(frame.offset, 16))
        if above.function == EVALUATOR:
            break
    return stack._replace(frames=own, tokens=tuple(tokens))


def with_tokens_of(line: re.Match[str], stacks: list[Stack]) -> list[Stack]:
    def token(index: int, title: str) -> str:
        if "allocated by" in title:
            return line[4]
        return line[3] if title.startswith("freed by") else "0" if index else line[2]

    tokens = (int(token(index, stack.title), 16) for index, stack in enumerate(stacks))
    pairs = zip(stacks, tokens, strict=True)
    return [stack._replace(tokens=(one,)) if one else stack for stack, one in pairs]


def text_without_tokens(report: Report) -> str:
    """With its frames numbered as in its stacks."""
    lines, dropped = [], 0
    for line in report.text.split("\n"):
        if not (frame := _NUMBERED.fullmatch(line)):
            lines += [line] * (not TOKEN_LINE.match(line))
            continue
        dropped = dropped if int(frame[1]) else 0
        if _TOKEN.match(frame[2]):
            dropped += 1
        else:
            lines.append(f"    #{int(frame[1]) - dropped} {frame[2]}")
    return "\n".join(lines)
