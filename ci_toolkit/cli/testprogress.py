"""Shows a run's progress: one live line on a terminal, and plain lines anywhere else."""

import time
from collections import deque
from dataclasses import replace

from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ci_toolkit.cli import console
from ci_toolkit.run.recorder import RunObserver, Tally
from ci_toolkit.wording import counted, hours_and_minutes

_LINE_EVERY_SECONDS = 10
_MOST_ANNOUNCEMENTS = 50  # of each sort; the report has them all
_LEAST_SECONDS = 20  # before the pace of tests is taken for anything
_MOST_DRIFT = 1.25


class Forecast:
    """Passes the time left on only while the end that it foretells has been holding still."""

    def __init__(self) -> None:
        self._totals: deque[tuple[float, float]] = deque()  # over the run's latter half so far

    def trusted(self, elapsed: float, left: float | None) -> float | None:
        if left is None:
            return None
        if not self._totals or elapsed - self._totals[-1][0] >= elapsed / 50:
            self._totals.append((elapsed, elapsed + left))
        while len(self._totals) > 1 and self._totals[1][0] <= elapsed / 2:
            self._totals.popleft()
        totals = [elapsed + left, *(total for _, total in self._totals)]
        has_history = elapsed >= _LEAST_SECONDS and self._totals[0][0] <= elapsed / 2
        return left if has_history and max(totals) <= min(totals) * _MOST_DRIFT else None


def describe(tally: Tally) -> str:
    parts = [f"{tally.done:,}/{tally.total:,} {tally.unit}"]
    if tally.failed:
        parts.append(f"{tally.failed:,} failed")
    parts.append(counted(tally.bugs, "bug"))
    if tally.seconds_left is not None and tally.done < tally.total:
        bound = "about" if tally.unit == "tests" else "at most"  # exploring has a budget
        parts.append(f"{bound} {hours_and_minutes(tally.seconds_left)} left")
    return ", ".join(parts)


class ShownRun(RunObserver):
    def __init__(self, sched_debug: bool) -> None:
        self.wants_schedule = sched_debug
        self._doing = ""
        self._tally: Tally | None = None
        self._told = self._began = time.monotonic()
        self._forecast = Forecast()
        self._announced = {"failure": 0, "bug": 0}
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
        if not tally.done:
            self._began = time.monotonic()
        if tally.unit == "tests":
            left = self._forecast.trusted(time.monotonic() - self._began, tally.seconds_left)
            tally = replace(tally, seconds_left=left)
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

    def bug(self, summary: str, test: str | None) -> None:
        self._announce("bug", f"found: {summary}" + (f" ({test})" if test else ""), "yellow")

    def note(self, text: str) -> None:
        console.say(text)

    def schedule(self, text: str) -> None:
        console.say(f"scheduler: {text}", "dim")
