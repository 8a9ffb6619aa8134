"""`--explore`: after the tests, shares the budget among the steps of exploring, and sums up."""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ci_toolkit import events
from ci_toolkit.agent.explore_messages import ExploreTask, Surveyed
from ci_toolkit.explore.budget import Budget
from ci_toolkit.explore.choosing import OUT_OF_TIME, Chooser, Chosen, slow_ones, spread
from ci_toolkit.explore.guess_rounds import GuessRounds
from ci_toolkit.explore.guessing import Guesser
from ci_toolkit.explore.interleaving import Interleaver
from ci_toolkit.explore.lab import Station
from ci_toolkit.explore.ledger import Ledger
from ci_toolkit.explore.live import Live, Studied, spot_of
from ci_toolkit.explore.other_shards import reach_of_others
from ci_toolkit.explore.provoking import Provoker
from ci_toolkit.explore.python_code import PythonCode
from ci_toolkit.explore.racing import Racer
from ci_toolkit.explore.repertoire import Repertoire
from ci_toolkit.explore.reproducing import Reproducer
from ci_toolkit.explore.sites import Site
from ci_toolkit.run.model import Case
from ci_toolkit.run.selection import Selection
from ci_toolkit.run.suites.base import Suite

CHECKING_SECONDS = 30.0  # beyond the budget, for the reproducers of the last findings
_RESERVE_SECONDS, _RESERVE_PART = 10.0, 0.2  # of --walltime, for trials that are under way
_OTHER_SHARDS_PART = 0.5  # of what --walltime leaves, at most
_TWINNED_AT_ONCE = 8  # tests, so that racing begins in the first seconds
_FEW_BLOCKS = 500  # of native code. If the tests reach fewer, Python code comes before guesses.
_MOST_POINTS = 10_000  # of one call. Following more takes seconds, and they are a loop's anyway.
_FIRST_SITES = 2  # of each operation, which get all their partners


async def explore(suite: Suite, selection: Selection) -> None:
    context = suite.context
    packages = list(context.environment.recipe.explore.packages or suite.agents.code.packages)
    if not (suite.agents.code.libraries or packages):
        name = context.environment.recipe.name
        context.recorder.problem(f"Nothing could be explored: {name} installs no module.")
        return
    context.recorder.observer.stage("exploring")
    reserve = min(_RESERVE_SECONDS, (context.deadlines.run - time.monotonic()) * _RESERVE_PART)
    latest = context.deadlines.run - reserve
    seconds = min(context.options.explore_time, (latest - time.monotonic()) * _OTHER_SHARDS_PART)
    others = await reach_of_others(suite, selection, seconds)
    end = min(time.monotonic() + context.options.explore_time, latest)
    end_of_checks = min(end + CHECKING_SECONDS, latest + reserve / 4)
    exploring = Exploring(suite, packages, Ledger(context, end, end_of_checks))
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(end_of_checks + reserve / 4 - time.monotonic()):
                await exploring.run([*selection.mine, *others])
    finally:
        exploring.close()
    exploring.sum_up()


class Exploring:
    def __init__(self, suite: Suite, packages: list[str], ledger: Ledger) -> None:
        self._context = context = suite.context
        self._ledger, self._catalog = ledger, ledger.catalog
        self._has_native = bool(suite.agents.code.libraries)
        context.native_calls.read()
        (scratch := context.temporary / "explored").mkdir()
        imports = [*suite.agents.code.extensions, *packages, *sorted(context.native_calls.modules)]
        task: ExploreTask = {
            "kind": "explore",
            "imports": list(dict.fromkeys(imports)),
            "packages": packages,
            "scratch": str(scratch),
        }
        self._stations = [Station(suite, task, number) for number in range(context.budget)]
        self._repertoire = repertoire = Repertoire(ledger.holds_secret)
        self._racer = (Racer if ledger.compares_threads else Provoker)(ledger, repertoire)
        self._guesser = Guesser(ledger, repertoire)
        self._interleaver = Interleaver(ledger, self._racer, context.coverage.sources)
        self._budget = budget = Budget(self._stations, context.recorder, ledger.end)
        self._live = Live(budget, ledger, repertoire, self._racer, self._interleaver, self._guesser)
        self._rounds = GuessRounds(self._budget, ledger, self._guesser, 0.36)
        self._studied: list[Studied] = []
        self._unsorted: list[Studied] = []
        self._untwinned, self._first, self._later = (
            deque[Studied](),
            deque[Studied](),
            deque[Studied](),
        )
        self._unstopped: deque[Studied | Site] = deque()
        self._sites: Counter[tuple[str, ...]] = Counter()  # by operation and types
        self._visits_left: Counter[int] = Counter()  # by rank
        self._may_guess = self._is_complete = self._is_hurried = False

    async def run(self, cases: Sequence[Case]) -> None:
        """The likeliest first. Each step leaves time for the later ones, and goes on after them."""
        cases = [one for one in cases if one.skipped is None and not one.threaded_file]
        chooser = Chooser(self._context.coverage, cases, self._ledger.obstacles)
        each = self._budget.each
        self._finished, surveyed = chooser.finished, await self._survey()
        recorder = self._context.recorder
        timed = {one: recorder.seconds.get(recorder.public_id(one.id)) for one in cases}
        slow = slow_ones({one: seconds for one, seconds in timed.items() if seconds is not None})
        has_python = surveyed["has_python"] and self._ledger.compares_threads
        in_python = sorted(spread(cases), key=slow.__contains__) * has_python
        python = PythonCode(self._budget, self._live, in_python, gives_up=self._has_native)
        chosen = chooser.first_choice(slow)
        unstudied = deque(one for one in chosen if one.case not in slow)
        await each(unstudied, self._study, 0.3)
        unstudied.extend(one for one in chosen if one.case in slow)
        if self._may_guess:
            await self._rounds.run(self._repertoire, surveyed, self._studied)
        guessed = deque(
            sorted(self._guesser.sites, key=lambda one: (one.call.is_private, one.call, one.setup))
        )
        await each(guessed, self._race_guess, 0.4)
        await each(self._unvisited(), self._visit, 0.55)
        await each(self._untwinned, self._live.twin, 0.75)
        locking = self._locking_calls()
        with_itself = partial(self._live.visit, task="native-itself")
        await each(locking, with_itself, self._budget.share_after(0.08))
        if sum(one.blocks for one in chosen) < _FEW_BLOCKS:
            await python.run(0.9)
        await each(guessed, self._race_guess, 0.85)
        await each(self._later, self._visit, 0.92)
        await each(locking, with_itself, 0.94)
        await each(self._unstopped, self._stop, 0.96)
        await python.run(0.98 if self._has_native else 1)
        await self._race_the_rest(unstudied)
        await each(guessed, self._race_guess)
        if self._ledger.has_time:
            await self._race_the_rest(deque(chooser.second_choice()))
        await each(self._unstopped, self._stop)
        await python.run(1)
        self._is_complete = self._ledger.has_time
        await each(deque(self._studied), partial(self._live.visit, task="native-twice"))
        await each(deque(python.studied), partial(self._live.visit, task="python-twice"))

    async def _race_the_rest(self, unstudied: deque[Chosen]) -> None:
        await self._budget.each(self._untwinned, self._live.twin)
        self._is_hurried = True
        await self._budget.each(unstudied, self._study)
        await self._budget.each(self._unvisited(), self._visit)
        await self._budget.each(self._later, self._visit)

    async def _survey(self) -> Surveyed:
        station, note = self._stations[0], self._context.recorder.note
        surveyed = await station.survey()
        self._context.native_calls.catalog.add(surveyed["operations"], surveyed["names"])
        assert station.ready
        for module, error in station.ready["import_errors"].items():
            note(f"{module} was not explored, since importing it alone failed: {error}")
        lacking = [one for one in ("Landlock", "seccomp") if one not in station.ready["guards"]]
        # A guess may do anything, such as removing a file. A test's call has been made before.
        self._may_guess = self._has_native and not lacking
        if lacking:
            note(
                f"This kernel lacks {' and '.join(lacking)}, so only the calls that tests made "
                "were explored. No arguments were guessed, and what no test calls was left out."
            )
        if lacking == ["Landlock"]:
            note("Without Landlock, explored calls could write no file at all.")
        return surveyed

    async def _study(self, station: Station, chosen: Chosen) -> None:
        self._studied.append(studied := await self._live.study(station, chosen))
        self._unsorted.append(studied)
        if self._is_hurried or len(self._studied) <= _TWINNED_AT_ONCE:
            await self._live.twin(station, studied)
        else:
            self._untwinned.append(studied)

    def _unvisited(self) -> deque[Studied]:
        """The tests with the first few calls of each operation. Their other calls come later."""
        tests, self._unsorted = (
            sorted(self._unsorted, key=lambda one: (-len(one.sites), one.case.id)),
            [],
        )
        for studied in tests:
            first, rest = [], []
            for site in studied.sites:
                kind = (site.call.name or site.call.label, *map(site.kind_of, site.things))
                self._sites[kind] += 1
                if self._sites[kind] <= _FIRST_SITES or str(spot_of(site)) in studied.guess_at:
                    first.append(site)
                else:
                    rest.append(replace(site, is_first=False))
            parts = [replace(studied, sites=one) for one in (first, rest)]
            self._visits_left[studied.rank] = len(parts)
            self._first.append(parts[0])
            self._later.append(parts[1])
        return self._first

    def _locking_calls(self) -> deque[Studied]:
        """One call each, the most points first. An operation's further calls count less."""
        calls = [(site, one) for one in self._studied for site in one.sites if site.call.takes_lock]
        calls.sort(key=lambda pair: (-pair[0].points, pair[1].case.id))
        taken, weighed = Counter[str](), list[tuple[float, Studied]]()
        for site, studied in calls:
            if site.key and 1 < site.points <= _MOST_POINTS:
                member = site.key.rpartition(".")[2]  # related types share their code
                taken[member] += 1
                weighed.append((site.points / taken[member], replace(studied, sites=[site])))
        return deque(one for _, one in sorted(weighed, key=lambda pair: -pair[0]))

    async def _visit(self, station: Station, studied: Studied) -> Studied | None:
        if rest := await self._live.visit(station, studied, task="race"):
            return rest
        self._visits_left[studied.rank] -= self._ledger.has_time
        if not self._visits_left[studied.rank]:
            self._finished.add(studied.rank)
        self._unstopped.append(replace(studied, visited=frozenset()))
        return None

    async def _race_guess(self, station: Station, site: Site) -> None:
        await Reproducer(self._ledger, station).record(await self._racer.race(site, station.run))
        self._unstopped += [site] * (site.points > 1)

    async def _stop(self, station: Station, subject: Studied | Site) -> Studied | None:
        if isinstance(subject, Studied):
            return await self._live.visit(station, subject, task="native")
        found = await self._interleaver.explore(subject, station.run, (), in_python=False)
        await Reproducer(self._ledger, station).record(found)
        return None

    def close(self) -> None:
        for station in self._stations:
            station.close()

    def _why_not(self, key: str) -> str:
        catalog, guesser = self._catalog, self._guesser
        if catalog.is_skipped(key):
            return "explore.skip names it"
        if not self._may_guess:
            return "no test was seen to call it, and this kernel cannot confine a guessed call"
        if catalog.is_on_an_object(key) and catalog.is_private(key):
            return "it is private, and no test calls it"
        if (catalog.name(key),) in self._ledger.faults and key not in guesser.working:
            return "it crashes, blocks or does not end, in one thread too"
        if key in guesser.probed and key not in guesser.working:
            return "no arguments were found that it takes, and answers in time"
        if not self._is_complete:
            return OUT_OF_TIME
        if (
            catalog.is_on_an_object(key)
            and catalog.operations[key]["owner"] not in self._rounds.kinds
        ):
            return "no object of its type could be made"
        return "no pair with it could be run"

    def sum_up(self) -> None:
        context, ledger, catalog = self._context, self._ledger, self._catalog
        ledger.finish()
        every = {catalog.name(key): key for key in sorted(catalog.operations)}
        entered = (key for key in context.native_calls.in_trials if not catalog.is_skipped(key))
        raced = ledger.names & every.keys() | set(map(catalog.name, entered))
        left_out = +ledger.pairs_left_out
        summary = events.Exploration(
            budget=context.options.explore_time,
            seconds=time.monotonic() - self._budget.began,
            ran_out=not self._is_complete,
            operations=tuple(sorted(raced)),
            operations_left_out={
                n: self._why_not(key) for n, key in every.items() if n not in raced
            },
            pairs=ledger.pairs.total(),
            overlapped=ledger.overlapped,
            pairs_left_out=left_out,
            faults=tuple(one for _, one in sorted(ledger.faults.items())),
            consequences=tuple(ledger.consequences),
            schedules=ledger.schedules,
            python_calls=ledger.python_calls,
            unsafe_to_share=tuple(sorted(map(catalog.type_name, ledger.unsafe_types))),
        )
        context.recorder.emit(events.Explored(exploration=summary))
        for setting, glob in catalog.idle_globs():
            context.recorder.note(f"{setting}: {glob} matches nothing that was found to explore.")
        if not summary.pairs:
            context.recorder.problem(_nothing_explored(summary), in_all_shards=True)


def _nothing_explored(summary: events.Exploration) -> str:
    if summary.ran_out:
        return "Nothing could be explored: the time ran out before the first pair."
    reasons = dict.fromkeys(summary.operations_left_out.values())
    why = "; ".join(reasons) if reasons else "no test calls the project's own code"
    return f"Nothing could be explored: {why}."
