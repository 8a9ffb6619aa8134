"""Bugs and findings as plain lines, for the outputs that hold text in a box."""

from collections.abc import Iterable, Iterator

from ci_toolkit.findings.model import Finding, StackTrace
from ci_toolkit.report.formats import overview
from ci_toolkit.report.formats.entries import Entry
from ci_toolkit.report.formats.remedies import advice_with_address
from ci_toolkit.report.phrases import clipped, one_line, visible
from ci_toolkit.wording import counted, listed

_FRAMES_BELOW_TELLING = 24
_LINE_CHARACTERS = 400
_TESTS_NAMED = 10
_PYTHON_FRAMES = 12
_FINDINGS_NAMED = 20


def describe_bug(entry: Entry) -> str:
    """The advice, the main finding in full, and a line for each other one."""
    main, *others = entry.findings
    head = [f"{entry.bug.title} (bug {entry.bug.id})", advice_with_address(entry.bug)]
    rest = [f"  {finding_line(finding)}" for finding in others[:_FINDINGS_NAMED]]
    if others:
        rest.insert(0, f"The same bug, in {counted(len(others), 'more finding')}:")
    paragraphs = (
        _as_text(head),
        f"{_as_text([finding_line(main)])}\n{describe(main)}",
        _as_text(rest),
    )
    return "\n\n".join(filter(None, paragraphs))


def finding_line(finding: Finding) -> str:
    place = overview.main_place(finding)
    return f"{overview.finding_title(finding)} ({finding.id})" + (
        f" at {place.where}" if place else ""
    )


def _as_text(lines: Iterable[str]) -> str:
    return "\n".join(one_line(line, _LINE_CHARACTERS * 4) for line in lines).strip("\n")


def describe(finding: Finding) -> str:
    lines: list[str] = []
    for stack in finding.stacks:
        if stack.role in ("access", "held"):
            python = overview.python_rows(stack, _PYTHON_FRAMES)
            lines += _stack_lines(stack)
            lines += [*(f"  {row.name}  {row.remark}".rstrip() for row in python), ""]
    if memory := overview.memory_origin(finding):
        lines.append(f"{overview.memory_label(finding)}: {memory}")
    if places := overview.other_lines(finding):
        lines.append(f"Lines: {listed(places, limit=10)}")
    lines += [f"{row.name}: {row.remark}" for row in overview.explored_facts(finding)]
    if finding.owner:
        lines.append(f"Owner: {finding.owner}")
    if tests := overview.finding_tests(finding):
        lines.append(f"Tests: {listed(tests, limit=_TESTS_NAMED)}")
    if finding.repro:
        lines.append(f"Reproduce: {finding.repro}")
    else:
        lines.append(f"Logs: {listed(finding.logs)}")
    text = _as_text(lines)
    return text if finding.stacks else f"{clipped(visible(finding.text), 4000)}\n\n{text}"


def _stack_lines(stack: StackTrace) -> Iterator[str]:
    if stack.title:
        yield stack.title
    if missing := overview.missing_stack(stack):
        yield f"  {missing}"
    excerpts = {excerpt.frame: excerpt.lines for excerpt in stack.source}
    for fold in overview.folds(stack):
        if fold.folded:
            yield f"  ... {fold.caption}"
            continue
        for index, frame in enumerate(fold.frames, start=fold.start):
            if index > (stack.telling or 0) + _FRAMES_BELOW_TELLING:
                yield "  ..."
                return
            yield f"  #{index} {clipped(frame.label, _LINE_CHARACTERS)}  {frame.where}"
            for number, line in excerpts.get(index, {}).items():
                yield f"    {'>' if number == frame.line else ' '}{number:>5} | {line}"
