"""Shows a run's progress: one live line on a terminal, and plain lines anywhere else."""

import time

from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ci_toolkit.cli import console
from ci_toolkit.run.recorder import RunObserver, Tally
from ci_toolkit.wording import clock, counted

_LINE_EVERY_SECONDS = 10
_MOST_ANNOUNCEMENTS = 50  # of each sort; the report has them all


def describe(tally: Tally) -> str:
    parts = [f"{tally.done:,}/{tally.total:,} {tally.unit}"]
    if tally.failed:
        parts.append(f"{tally.failed:,} failed")
    parts.append(counted(tally.findings, "finding"))
    if tally.seconds_left is not None and tally.done < tally.total:
        bound = "about" if tally.unit == "tests" else "at most"  # exploring has a budget
        parts.append(f"{bound} {clock(tally.seconds_left)} left")
    return ", ".join(parts)


class ShownRun(RunObserver):
    def __init__(self, sched_debug: bool) -> None:
        self.wants_schedule = sched_debug
        self._doing = ""
        self._tally: Tally | None = None
        self._told = time.monotonic()
        self._announced = {"failure": 0, "finding": 0}
        self._spinner = Spinner("dots", style="cyan")

    def _row(self) -> Table:
        row = Table.grid(padding=(0, 1))
        if self._tally and self._tally.total:
            bar = ProgressBar(
                self._tally.total, self._tally.done, width=min(20, console.err.width // 5)
            )
            row.add_row(self._spinner, bar, Text(describe(self._tally), no_wrap=True))
        else:
            row.add_row(self._spinner, Text(self._doing))
        return row

    def stage(self, doing: str) -> None:
        self._doing = doing
        self._told = time.monotonic()  # the pace of a stage's first moments says nothing
        if doing == "exploring":
            self._tally = None
        if not console.err.is_terminal:
            console.say(f"{doing}: {describe(self._tally)}" if self._tally else doing)
        console.animate(self._row)

    def advance(self, tally: Tally) -> None:
        self._tally = tally
        is_due = tally.done and time.monotonic() - self._told > _LINE_EVERY_SECONDS
        if is_due and not console.err.is_terminal:
            self._told = time.monotonic()
            console.say(f"{self._doing}: {describe(tally)}")

    def _announce(self, sort: str, text: str, style: str) -> None:
        self._announced[sort] += 1
        if self._announced[sort] <= _MOST_ANNOUNCEMENTS:
            console.say(text[:300], style)

    def failure(self, test: str, outcome: str, message: str) -> None:
        self._announce("failure", f"{outcome}: {test}: {message}", "red")

    def finding(self, summary: str, test: str | None) -> None:
        self._announce("finding", f"found: {summary}" + (f" ({test})" if test else ""), "yellow")

    def note(self, text: str) -> None:
        console.say(text)

    def schedule(self, text: str) -> None:
        console.say(f"scheduler: {text}", "dim")
