"""`--explore`: after the tests, shares the budget among the steps of exploring, and sums up."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from ci_toolkit import events
from ci_toolkit.agent.explore.messages import ExploreTask, Passed, Surveyed
from ci_toolkit.explore import examples
from ci_toolkit.explore.choosing import OUT_OF_TIME, Chooser, Chosen, spread
from ci_toolkit.explore.guessing import NO_OBJECT, Guesser, State, thing_of
from ci_toolkit.explore.interleaving import Interleaver
from ci_toolkit.explore.lab import Station
from ci_toolkit.explore.ledger import Ledger
from ci_toolkit.explore.live import Live, Studied, spot_of
from ci_toolkit.explore.other_shards import reach_of_others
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
_OPERATIONS_AT_ONCE = 12  # that one fork guesses at
_GENERATIONS = 3  # an iterator over a view of an object is three deep
_FIRST_TESTS, _MOST_TESTS = 16, 128  # that are scouted for Python code before any is explored
_QUIET_TESTS = 100  # beside native code: so many with no new line of Python end the search

T = TypeVar("T")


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
        self._ledger, self._catalog, self._began = ledger, ledger.catalog, time.monotonic()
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
        self._racer, self._guesser = Racer(ledger, repertoire), Guesser(ledger, repertoire)
        self._interleaver = Interleaver(ledger, self._racer, context.coverage.sources)
        self._live = Live(ledger, repertoire, self._racer, self._interleaver, self._guesser)
        self._studied: list[Studied] = []
        self._kinds: set[str] = set()  # whose members have been guessed at
        self._may_guess = self._is_complete = False
        self._done = self._total = 0

    async def _each(
        self, waiting: deque[T], work: Callable[[Station, T], Awaitable[Any]], share: float = 1
    ) -> None:
        """Until that share of the budget is spent. The rest stays in `waiting`."""
        ledger, end = self._ledger, self._began + (self._ledger.end - self._began) * share
        self._total = self._done + len(waiting)

        async def serve(station: Station) -> None:
            while waiting and time.monotonic() < end:
                await work(station, waiting.popleft())
                self._done += 1
                left = max(ledger.end - time.monotonic(), 0)
                self._context.recorder.advance_exploring(self._done, self._total, left)

        try:
            async with asyncio.TaskGroup() as group:
                for station in self._stations:
                    group.create_task(serve(station))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def run(self, cases: Sequence[Case]) -> None:
        """Each step leaves time for the later ones, and goes on once those are done."""
        cases = [one for one in cases if one.skipped is None and not one.threaded_file]
        self._chooser = chooser = Chooser(self._context.coverage, cases, self._ledger.obstacles)
        surveyed = await self._survey()
        unstudied, unvisited = deque(chooser.first_choice()), deque[Studied]()
        guessed, unstopped = deque[Site](), deque[Studied | Site]()
        python = _PythonSteps(self, spread(cases) if surveyed["has_python"] else [])
        for share in (0.5, 1):
            await self._each(unstudied, partial(self._study, unvisited), share)
            if share < 1 and self._may_guess:
                await self._guess(surveyed, 0.6)
                guessed += sorted(
                    self._guesser.sites, key=lambda one: (one.call.is_private, one.call, one.setup)
                )
                unstopped += [one for one in guessed if one.points > 1]
            unvisited = deque(sorted(unvisited, key=lambda one: (-len(one.sites), one.case.id)))
            await self._each(unvisited, partial(self._visit, unstopped), min(share + 0.25, 1))
            await self._each(guessed, self._race_guess, min(share + 0.35, 1))
            if share < 1:
                await self._each(unstopped, partial(self._stop, "native"), 0.9)
                await python.run(0.95 if self._has_native else 1)
        if self._ledger.has_time:
            await self._each(deque(chooser.second_choice()), partial(self._study, unvisited))
            await self._each(unvisited, partial(self._visit, deque()))
        await self._each(unstopped, partial(self._stop, "native"))
        await python.run(1)
        self._is_complete = self._ledger.has_time
        await self._each(deque[Studied | Site](self._studied), partial(self._stop, "native-twice"))
        await self._each(deque(python.studied), partial(self._live.visit, task="python-twice"))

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

    async def _study(self, unvisited: deque[Studied], station: Station, chosen: Chosen) -> None:
        self._studied.append(studied := await self._live.study(station, chosen))
        unvisited.append(studied)

    async def _visit(
        self, unstopped: deque[Studied | Site], station: Station, studied: Studied
    ) -> None:
        await self._live.visit(station, studied, task="race")
        if self._ledger.has_time:
            self._chooser.finished.add(studied.rank)
        unstopped.append(studied)

    async def _race_guess(self, station: Station, site: Site) -> None:
        await Reproducer(self._ledger, station).record(await self._racer.race(site, station.run))

    async def _stop(self, task: str, station: Station, subject: Studied | Site) -> None:
        if isinstance(subject, Studied):
            await self._live.visit(station, subject, task=task)
        else:
            found = await self._interleaver.explore(subject, station.run, (), in_python=False)
            await Reproducer(self._ledger, station).record(found)

    async def _guess_at(self, work: Iterable[tuple[State, Sequence[str]]], share: float) -> None:
        async def study(station: Station, part: tuple[State, Sequence[str]]) -> None:
            races = await self._guesser.study(*part, station.run)
            await Reproducer(self._ledger, station).record(races)

        size = _OPERATIONS_AT_ONCE
        parts = (
            (one, keys[at : at + size]) for one, keys in work for at in range(0, len(keys), size)
        )
        await self._each(deque(parts), study, share)

    async def _guess(self, surveyed: Surveyed, share: float) -> None:
        """Functions first, then the members of each type of which there is an object."""
        catalog, guesser = self._catalog, self._guesser
        for kind, (text, modules) in self._repertoire.objects().items():
            guesser.natives[kind] = State.made_by(text, modules, thing_of(kind))
        from_tests = set(guesser.natives)
        for name, kind in surveyed["constants"].items():
            guesser.states.append(State.made_by(name, [name.rpartition(".")[0]], thing_of(kind)))
        free = [key for key in catalog.free_operations() if self._ledger.wants(key)]
        for _ in range(_GENERATIONS):
            await self._guess_at(
                [(NO_OBJECT, [one for one in free if one not in guesser.working])], share
            )
            for state in sorted(
                guesser.states,
                key=lambda one: (len(one.site.setup), len(str(one.site.setup)), one.site.setup),
            ):
                guesser.natives.setdefault(state.kind, state)
            new = [
                one
                for kind, one in guesser.natives.items()
                if kind not in self._kinds and self._ledger.wants(kind)
            ]
            self._kinds.update(one.kind for one in new)
            if not new:
                break
            await self._guess_at(((one, catalog.public_members(one.kind)) for one in new), share)
            filled = [
                full for one in new if one.kind not in from_tests and (full := guesser.filled(one))
            ]
            if filled:
                # What an empty object gives, such as its iterator, has little to show.
                emptier = tuple(one.site.setup[0] for one in filled)
                guesser.states = [
                    one
                    for one in guesser.states
                    if one.site.setup[0] not in emptier or len(one.site.setup) == 1
                ]
                await self._guess_at(
                    ((one, catalog.public_members(one.kind)) for one in filled), share
                )

        async def read(station: Station, example: tuple[str, str]) -> None:
            guesser.sites += await examples.sites_in(*example, station.run)

        docstrings = (
            (text, name) for name, own in sorted(surveyed["examples"].items()) for text in own
        )
        await self._each(deque(docstrings), read, share)
        for studied in sorted(self._studied, key=lambda one: one.case.id):
            for site in studied.sites:
                kind = next(
                    (k for k in map(site.kind_of, site.objects) if k not in self._kinds), ""
                )
                if kind and catalog.public_members(kind):
                    self._kinds.add(kind)
                    studied.guess_at[str(spot_of(site))] = kind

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
        if catalog.is_on_an_object(key) and catalog.operations[key]["owner"] not in self._kinds:
            return "no object of its type could be made"
        return "no pair with it could be run"

    def sum_up(self) -> None:
        context, ledger, catalog = self._context, self._ledger, self._catalog
        ledger.finish()
        every = {catalog.name(key): key for key in sorted(catalog.operations)}
        raced = ledger.names & every.keys() | set(map(catalog.name, context.native_calls.in_trials))
        left_out = +ledger.pairs_left_out
        summary = events.Exploration(
            budget=context.options.explore_time,
            seconds=time.monotonic() - self._began,
            ran_out=not self._is_complete,
            operations=tuple(sorted(raced)),
            operations_left_out={
                n: self._why_not(key) for n, key in every.items() if n not in raced
            },
            pairs=ledger.pairs.total(),
            overlapped=ledger.overlapped,
            pairs_left_out=left_out if self._is_complete else {OUT_OF_TIME: 1, **left_out},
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


class _PythonSteps:
    """Scouts tests in growing batches, and interleaves the calls that run new lines of Python."""

    def __init__(self, exploring: Exploring, cases: Sequence[Case]) -> None:
        self._exploring, self._cases = exploring, deque(cases)
        self._seen: set[int] = set()
        self._unvisited: deque[Studied] = deque()
        self._size, self._quiet = _FIRST_TESTS, 0
        self.studied: list[Studied] = []

    async def run(self, share: float) -> None:
        each, live = self._exploring._each, self._exploring._live
        while True:
            await each(self._unvisited, partial(live.visit, task="python"), share)
            is_quiet = self._exploring._has_native and self._quiet >= _QUIET_TESTS
            if self._unvisited or not self._cases or is_quiet:
                return
            batch = [self._cases.popleft() for _ in range(min(self._size, len(self._cases)))]
            self._size, waiting = min(2 * self._size, _MOST_TESTS), deque(batch)
            found: dict[Case, Studied] = {}

            async def study(
                station: Station, case: Case, found: dict[Case, Studied] = found
            ) -> None:
                scouted: list[Passed] = await station.replay(case, "scout-python")
                fresh = [one for one in scouted if not self._seen.issuperset(one["news"])]
                found[case] = (await live.describe(station, case, fresh))[0]

            await each(waiting, study, share)
            for case in (one for one in batch if one in found):
                self._take(found[case])
            if waiting:
                self._cases.extendleft(reversed(waiting))
                return

    def _take(self, studied: Studied) -> None:
        sites = []
        for site, news in zip(studied.sites, studied.news, strict=True):
            if site.key and not self._seen.issuperset(news):
                self._seen.update(news)
                sites.append(site)
        studied.sites, self._quiet = sites, 0 if sites else self._quiet + 1
        if sites:
            self._unvisited.append(studied)
            self.studied.append(studied)


def _nothing_explored(summary: events.Exploration) -> str:
    if summary.ran_out:
        return "Nothing could be explored: the time ran out before the first pair."
    reasons = dict.fromkeys(summary.operations_left_out.values())
    why = "; ".join(reasons) if reasons else "no test calls the project's own code"
    return f"Nothing could be explored: {why}."
