"""The ids that earlier releases gave a report, for reading their baselines and reports."""

from collections.abc import Iterator, Sequence

from ci_toolkit.findings.identity import id_of
from ci_toolkit.findings.stacks import first_specific, past_containers
from ci_toolkit.sanitizer.frames import parse_as_printed
from ci_toolkit.sanitizer.model import Frame, Report


def former_ids(report: Report) -> Iterator[tuple[str, Sequence[Frame | None]]]:
    """Each with the frames that it rested on."""
    # The second release looked for a caller across the interpreter, and never at an allocation.
    accesses = [stack for stack in report.accesses if "allocated by" not in stack.title]
    telling = list(map(past_containers, accesses))
    yield id_of(report, accesses, telling), telling
    # The first also knew no containers, took modules' names as they came, and mended no frames.
    accesses = [one._replace(frames=tuple(map(_as_printed, one.frames))) for one in accesses]
    telling = list(map(first_specific, accesses))
    yield id_of(report, accesses, telling, spell=lambda frame: frame), telling


def _as_printed(frame: Frame) -> Frame:
    return parse_as_printed(frame.printed, has_address=True) or frame if frame.printed else frame
