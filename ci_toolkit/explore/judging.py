"""Which of the sanitizer's reports on a pair of calls are races that the project could fix."""

import re

from ci_toolkit.explore.lab import Answer
from ci_toolkit.explore.source import Pair
from ci_toolkit.findings.identity import is_interning, own_frames, telling_frame
from ci_toolkit.sanitizer.model import Report, Stack

LOCK_ORDER = "lock-order-inversion"
# The interpreter's functions for attributes, types and the caches of a string. They are safe to
# call from any thread, so a race inside them is the interpreter's.
_PROMISED_SAFE = re.compile(
    r"_?Py(?:Object_(?:Generic)?[GS]et(?:Optional)?(?:Attr|Dict|Method)|ObjectDict_|Type_"
    r"|Unicode_(?:AsUTF8|Intern)|Object_(?:Store|TryGet)InstanceAttribute|Import_|Member_)"
)
# Cython gives each module these types, which stand for a buffer as Python's memoryview does.
_WRITES_THROUGH_A_VIEW = (".memoryview.__setitem__", "._memoryviewslice.__setitem__")


def _is_interpreters(stack: Stack) -> bool:
    telling = telling_frame(stack)
    if telling is None or telling.origin != "code":
        return True
    frames = own_frames(stack)
    return any(_PROMISED_SAFE.match(frame.name) for frame in frames[: frames.index(telling)])


def _is_projects(report: Report) -> bool:
    if report.is_crash:
        return any(frame.origin == "code" for frame in report.frames)
    accesses = report.accesses
    if any(is_interning(frame) for frame in map(telling_frame, accesses) if frame):
        return False
    return not all(map(_is_interpreters, accesses))


def uses_raw_buffer(pair: Pair, answer: Answer) -> bool:
    """Whoever asks for an argument's buffer gets raw memory, which its callers have to guard."""
    if pair.shared and any(key.endswith(_WRITES_THROUGH_A_VIEW) for key in pair.operations):
        return True
    return bool(answer.outcome.get("exported")) and pair.sharing == "argument"


def races(pair: Pair, answer: Answer) -> list[Report]:
    """Misuse that only these two calls amount to, such as unlocking another's lock, is none."""
    if uses_raw_buffer(pair, answer):
        return []
    return [
        report
        for report in answer.reports
        if (report.is_crash or report.kind.startswith(("data race", "heap-use-", LOCK_ORDER)))
        and _is_projects(report)
    ]
