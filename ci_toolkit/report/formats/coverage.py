"""The lists of what a run did not race, each item with its reason."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from ci_toolkit.events import Exploration, NotRaced
from ci_toolkit.findings.model import Checked
from ci_toolkit.findings.source_lines import CONTEXT_LINES
from ci_toolkit.report.document import Document
from ci_toolkit.wording import counted, listed

_IN_ONE_LINE = 2


class SourceLine(NamedTuple):
    number: int
    text: str
    mark: Literal["raced", "not-raced", ""]


@dataclass(frozen=True)
class Row:
    name: str
    remark: str = ""
    source: Sequence[SourceLine] = ()


@dataclass(frozen=True)
class Section:
    title: str
    rows: Sequence[Row]
    advice: str = ""
    gist: str = ""  # for where there is no room for the rows, if the first ones would not do
    is_looked_up: bool = False  # people search it for a name, so the page has every row

    @property
    def in_one_line(self) -> str:
        rows = [row.name + f" ({row.remark})" * bool(row.remark) for row in self.rows]
        return self.gist or listed(rows, limit=_IN_ONE_LINE)


def sections(document: Document) -> Iterator[Section]:
    checked, explored = document.checked or Checked(), document.explored or Exploration()
    yield Section(
        "Native lines that were not raced",
        [_lines_row(one, checked) for one in checked.not_raced],
        "The tests ran these, but never in two unordered threads, so a race there could not show.",
        _by_reason(Counter(one.reason for one in checked.not_raced for _ in one.lines)),
        is_looked_up=True,
    )
    reasons = dict.fromkeys(checked.not_concurrent, "no two unordered threads called it")
    reasons |= dict.fromkeys(checked.not_called, "no test called it")
    left_out = explored.operations_left_out
    yield _names(
        "Native functions that did not run concurrently",
        {name: left_out.get(name, reason) for name, reason in reasons.items()},
        "A race in these could not show.",
    )
    yield _names("Not explored", {name: left_out[name] for name in left_out if name not in reasons})
    pairs = explored.pairs_left_out
    yield Section("Pairs that were not tried", [Row(counted(pairs[r], "pair"), r) for r in pairs])


def raced_functions(document: Document) -> Section:
    names = (document.checked or Checked()).concurrent
    return Section("Native functions that ran concurrently", [*map(Row, names)], is_looked_up=True)


def _names(title: str, reasons: dict[str, str], advice: str = "") -> Section:
    rows = [Row(name, reason) for name, reason in reasons.items()]
    gist = _by_reason(Counter(reasons.values())) if len(rows) > _IN_ONE_LINE else ""
    return Section(title, rows, advice, gist, is_looked_up=True)


def _by_reason(counts: Counter[str]) -> str:
    parts = [f"{count:,} because {reason}" for reason, count in counts.most_common(_IN_ONE_LINE)]
    if others := sum(count for _, count in counts.most_common()[_IN_ONE_LINE:]):
        parts.append(f"{others:,} for other reasons")
    return "; ".join(parts)


def _lines_row(one: NotRaced, checked: Checked) -> Row:
    texts, raced = checked.source.get(one.file, {}), checked.raced_in_source.get(one.file, ())
    near = {n + step for n in one.lines for step in range(-CONTEXT_LINES, CONTEXT_LINES + 1)}
    source = [
        SourceLine(n, texts[n], "not-raced" if n in one.lines else "raced" if n in raced else "")
        for n in sorted(near & texts.keys())
    ]
    return Row(f"{one.function} {one.file}:{_ranges(one.lines)}", one.reason, source)


def _ranges(lines: Sequence[int]) -> str:
    """Such as `3, 7-9`."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(lines), lambda x: x[1] - x[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
