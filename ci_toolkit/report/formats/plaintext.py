"""Bugs and findings as lines, for the terminal and the outputs that hold text in a box."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ci_toolkit.findings.model import Finding, StackTrace
from ci_toolkit.report.formats import overview
from ci_toolkit.report.formats.coverage import Row
from ci_toolkit.report.formats.entries import Entry
from ci_toolkit.report.formats.remedies import advice_with_address
from ci_toolkit.report.phrases import abridged, clipped, one_line, repro_command
from ci_toolkit.wording import counted, listed

_LINE_CHARACTERS = 400
_FINDINGS_NAMED = 20

Line = tuple[tuple[str, str], ...]  # its parts, each with its style on a terminal


def pointing_at(report: Path, finding: Finding) -> Finding:
    """With a `repro` command that works from here."""
    command = finding.repro and repro_command(report, finding.id)
    return finding.model_copy(update={"repro": command})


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
    return _as_text("".join(text for text, _ in line) for line in finding_lines(finding))


def finding_lines(
    finding: Finding, folder: Path = Path(), *, brief: bool = False
) -> Iterator[Line]:
    """`folder` holds the report."""
    for step in finding.schedule:
        place = f"  {step.function}  {step.file}:{step.line}"
        yield (overview.step_words(step), ""), (place, "cyan")
        yield from _source_lines(step.source, step.line, brief)
    stacks = [stack for stack in finding.stacks if stack.role in ("access", "held")]
    if brief:
        stacks = sorted(finding.accesses, key=lambda stack: stack.is_interpreters)
    for stack in stacks:
        if stack.title:
            yield ((stack.title, ""),)
        if missing := overview.missing_stack(stack):
            yield ((f"  {missing}", "dim"),)
        yield from _own_frame_lines(stack) if brief else _stack_lines(stack)
    if not finding.stacks:
        yield from (((f"| {line}", "dim"),) for line in abridged(finding.text, 10 if brief else 30))
    rows = overview.memory_and_calls(finding, folder)
    if brief:  # its bug's line names any other owner, and exploring's cases are its calls
        rows = [row for row in rows if row.name != "Owner"]
    else:
        rows.append(Row("Lines", listed(overview.other_lines(finding), limit=20)))
    if not (brief and finding.calls):
        rows.append(Row("Tests", listed(overview.finding_tests(finding), limit=2 if brief else 10)))
    rows.append(Row("Reproduce", finding.repro))
    rows.append(Row("Logs", "" if finding.repro else listed(finding.logs)))
    yield from (((f"{row.name}: ", "dim"), (row.remark, "")) for row in rows if row.remark)


def _own_frame_lines(stack: StackTrace) -> Iterator[Line]:
    """The frame to look at, and the Python that led to it."""
    if stack.frames:
        index = stack.own_index
        callee = f"  (in {stack.frames[index - 1].label})" * (
            index > 0 and not stack.is_interpreters
        )
        yield (*_frame_line(stack, index), (clipped(callee, 100), "dim"))
        yield from _excerpt_lines(stack, index, brief=True)
    if rows := overview.python_rows(stack, 1)[: 1 + bool(stack.call)]:
        yield (f"  {' '.join(row.name for row in rows)}", ""), (f"  {rows[-1].remark}", "cyan")


def _stack_lines(stack: StackTrace) -> Iterator[Line]:
    left = 24 + (stack.telling or 0)
    for fold in overview.folds(stack):
        if fold.folded:
            yield ((f"  ... {fold.caption}", "dim"),)
            continue
        shown = range(fold.start, fold.start + min(len(fold.frames), left))
        for index in shown:
            yield _frame_line(stack, index)
            yield from _excerpt_lines(stack, index, brief=False)
        if (left := left - len(fold.frames)) < 0:
            yield ((f"  ... {counted(len(stack.frames) - shown.stop, 'more frame')}", "dim"),)
            break
    for row in overview.python_rows(stack, 12):
        yield (f"  {row.name}", ""), (f"  {row.remark}".rstrip(), "cyan")


def _frame_line(stack: StackTrace, index: int) -> Line:
    frame = stack.frames[index]
    name = clipped(frame.label, _LINE_CHARACTERS), "bold" * (index == stack.telling)
    return (f"  #{index} ", "dim"), name, (f"  {frame.where}", "cyan")


def _excerpt_lines(stack: StackTrace, index: int, *, brief: bool) -> Iterator[Line]:
    lines = next((excerpt.lines for excerpt in stack.source if excerpt.frame == index), {})
    return _source_lines(lines, stack.frames[index].line, brief)


def _source_lines(lines: Mapping[int, str], here: int, brief: bool) -> Iterator[Line]:
    for number, line in lines.items():
        if not brief:
            yield ((f"    {'>' if number == here else ' '}{number:>5} | {line}", ""),)
        elif number == here:
            yield (f"     {number} | ", "dim"), (line.strip(), "")
