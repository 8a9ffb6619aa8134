"""Bugs and findings as lines, for the terminal and the outputs that hold text in a box."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ci_toolkit.findings.model import Finding, StackTrace
from ci_toolkit.report.document import REPORT_FILE
from ci_toolkit.report.formats import overview
from ci_toolkit.report.formats.entries import Entry
from ci_toolkit.report.formats.remedies import advice_with_address
from ci_toolkit.report.phrases import abridged, clipped, one_line, repro_command
from ci_toolkit.wording import counted, listed

_LINE_CHARACTERS = 400
_FINDINGS_NAMED = 20

Line = tuple[tuple[str, str], ...]  # its parts, each with its style on a terminal


def pointing_at(folder: Path, finding: Finding) -> Finding:
    """With a `repro` command that works from here, for a report in `folder`."""
    command = finding.repro and repro_command(folder / REPORT_FILE, finding.id)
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
    for stack in finding.stacks:
        if stack.role == "access" or (stack.role == "held" and not brief):
            yield from _stack_lines(stack, brief)
            for row in overview.python_rows(stack, 3 if brief else 12):
                yield (f"  {row.name}", ""), (f"  {row.remark}".rstrip(), "cyan")
    if not finding.stacks:
        yield from (((f"| {line}", "dim"),) for line in abridged(finding.text, 30))
    limit = 3 if brief else 10
    rows = overview.memory_and_calls(finding, folder)
    rows.append(overview.Row("Lines", listed(overview.other_lines(finding), limit=2 * limit)))
    rows.append(overview.Row("Tests", listed(overview.finding_tests(finding), limit=limit)))
    rows.append(overview.Row("Reproduce", finding.repro))
    rows.append(overview.Row("Logs", "" if finding.repro else listed(finding.logs)))
    yield from (((f"{row.name}: ", "dim"), (row.remark, "")) for row in rows if row.remark)


def _stack_lines(stack: StackTrace, brief: bool) -> Iterator[Line]:
    if stack.title:
        yield ((stack.title, ""),)
    if missing := overview.missing_stack(stack):
        yield ((f"  {missing}", "dim"),)
    excerpts = {excerpt.frame: excerpt.lines for excerpt in stack.source}
    left = (6 if brief else 24) + (stack.telling or 0)
    for fold in overview.folds(stack):
        if fold.folded:
            yield ((f"  ... {fold.caption}", "dim"),)
            continue
        for index, frame in enumerate(fold.frames, start=fold.start):
            if (left := left - 1) < 0:
                yield ((f"  ... {counted(len(stack.frames) - index, 'more frame')}", "dim"),)
                return
            name = clipped(frame.label, _LINE_CHARACTERS), "bold" * (index == stack.telling)
            yield (f"  #{index} ", "dim"), name, (f"  {frame.where}", "cyan")
            yield from _source_lines(excerpts.get(index, {}), frame.line, brief)


def _source_lines(lines: Mapping[int, str], here: int, brief: bool) -> Iterator[Line]:
    for number, line in lines.items():
        if not brief:
            yield ((f"    {'>' if number == here else ' '}{number:>5} | {line}", ""),)
        elif number == here:
            yield (f"     {number} | ", "dim"), (line.strip(), "")
