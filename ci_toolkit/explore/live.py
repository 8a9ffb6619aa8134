"""Explores the calls that tests make, where they make them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ci_toolkit.agent.explore_messages import Arrived, Passed, Spot
from ci_toolkit.explore.budget import Budget
from ci_toolkit.explore.choosing import Chosen
from ci_toolkit.explore.evidence import Race
from ci_toolkit.explore.guessing import Guesser, State
from ci_toolkit.explore.interleaving import Interleaver
from ci_toolkit.explore.lab import Station, Try
from ci_toolkit.explore.ledger import Ledger, Misbehaved
from ci_toolkit.explore.racing import Racer
from ci_toolkit.explore.repertoire import Repertoire, samples_of
from ci_toolkit.explore.reproducing import Reproducer
from ci_toolkit.explore.sites import Call, Origin, Site, can_be_shared, live_site
from ci_toolkit.run.model import Case

_MOST_LOCAL = 8  # of a test's earlier calls, as partners of its later ones


@dataclass
class Studied:
    """A test, with those of its calls that are worth exploring."""

    case: Case
    rank: int = 0
    sites: list[Site] = field(default_factory=list)  # as they were when it was studied
    news: list[list[int]] = field(default_factory=list)  # for each, its lines of Python
    unwritten: set[str] = field(default_factory=set)  # the spots of those that have no source
    twin_sites: list[Site] = field(default_factory=list)
    guess_at: dict[str, str] = field(default_factory=dict)  # by spot: a type that only it has
    visited: frozenset[str] = frozenset()  # the spots of a visit that was cut short


def spot_of(site: Site) -> Spot:
    assert site.origin
    return site.origin.spot


@dataclass
class Live:
    budget: Budget
    ledger: Ledger
    repertoire: Repertoire
    racer: Racer
    interleaver: Interleaver
    guesser: Guesser

    async def describe(self, station: Station, case: Case, scouted: Sequence[Passed]) -> Studied:
        spots, arrivals, catalog = (
            [one["spot"] for one in scouted],
            list[Arrived](),
            self.ledger.catalog,
        )

        async def keep(arrived: Arrived, run: Try) -> None:
            arrivals.append(arrived)

        passed = (
            await station.replay(case, "describe", spots=spots, on_arrival=keep) if spots else []
        )
        studied = Studied(case)
        for arrived, seen in zip(arrivals, passed, strict=False):
            origin = Origin(case, spots[arrived["spot"]])
            site = live_site(arrived, origin, catalog, takes_lock=bool(seen["locks"]))
            site = replace(site, points=seen["points"], enters_project=bool(seen["entered"]))
            if any(map(catalog.is_skipped, filter(None, (site.key, *seen["entered"])))):
                self.ledger.note_obstacle(site, "explore.skip names its call")
                continue
            studied.twin_sites += [site] * (origin.spot["visit"] > 0)
            if can_be_shared(arrived):
                studied.sites.append(site)
                studied.news.append(scouted[arrived["spot"]]["news"])
                self.repertoire.learn(arrived, site)
                if any(
                    "source" not in one for one in arrived["operands"] if one["sort"] != "project"
                ):
                    studied.unwritten.add(str(origin.spot))
        return studied

    async def study(self, station: Station, chosen: Chosen) -> Studied:
        """Finds the test's calls that run its blocks."""
        case = chosen.case
        scouted = await station.replay(case, "scout", rank=chosen.rank, wanted=chosen.blocks)
        return replace(await self.describe(station, case, scouted), rank=chosen.rank)

    async def twin(self, station: Station, studied: Studied) -> None:
        """Races its calls with nothing shared."""
        if (sites := studied.twin_sites) and self.ledger.compares_threads:
            answer = await station.twin(studied.case, list(map(spot_of, sites)))
            await Reproducer(self.ledger, station).record(
                list(self.ledger.races_of_twins(sites, answer))
            )

    async def visit(self, station: Station, studied: Studied, *, task: str) -> Studied | None:
        """`task` is to `race`, or to interleave `native` or `python` code.

        With `-itself` a call gets no other partner, and with `-twice` both calls are stopped.
        It gives what is left to do, if the time for this step runs out.
        """
        # One that has no source is a partner of later calls only if this replay keeps its operands.
        passed_by = studied.visited - studied.unwritten
        sites = [one for one in studied.sites if not task.startswith("native") or one.points > 1]
        sites = [one for one in sites if str(spot_of(one)) not in passed_by]
        found, local = list[Race | Misbehaved](), list[tuple[str, Call]]()
        visited, postponed = set(studied.visited), set[str]()

        async def arrive(arrived: Arrived, run: Try) -> None:
            known = sites[arrived["spot"]]
            assert known.origin
            spot = str(known.origin.spot)
            site = live_site(
                arrived, known.origin, self.ledger.catalog, takes_lock=known.call.takes_lock
            )
            site = replace(site, is_first=known.is_first, enters_project=known.enters_project)
            if site.call.text != known.call.text:
                return
            if not self.budget.step_has_time:
                postponed.add(spot)
            elif spot not in visited:
                visited.add(spot)
                found.extend(await self._explore(site, run, local, task))
                if task == "race" and (kind := studied.guess_at.get(spot)):
                    found.extend(await self._guess_on(site, kind, run))
            if spot in studied.unwritten:
                local[:] = [*samples_of(arrived, site, "kept"), *local][:_MOST_LOCAL]

        if sites:
            await station.replay(
                studied.case, "visit", spots=list(map(spot_of, sites)), on_arrival=arrive
            )
            await Reproducer(self.ledger, station).record(found)
        return replace(studied, visited=frozenset(visited)) if postponed - visited else None

    async def _explore(
        self, site: Site, run: Try, local: Sequence[tuple[str, Call]], task: str
    ) -> Sequence[Race | Misbehaved]:
        if task == "race":
            return await self.racer.race(site, run, local)
        self.ledger.python_calls += task == "python"
        return await self.interleaver.explore(
            site,
            run,
            local,
            in_python=task.startswith("python"),
            stops=1 + task.endswith("-twice"),
            only_itself=task.endswith("-itself"),
        )

    async def _guess_on(self, site: Site, kind: str, run: Try) -> list[Race]:
        """For a type that only a test can make."""
        name = next((one for one in site.objects if site.kind_of(one) == kind), "")
        guesser, races = self.guesser.for_one_site(), list[Race]()
        for key in self.ledger.catalog.public_members(kind) if name else ():
            races += await guesser.study(State(site, name), [key], run)
        for guessed in guesser.sites:
            if self.ledger.has_time:
                races += await self.racer.race(
                    replace(guessed, call=replace(guessed.call, test=site.call.test)), run
                )
        return races
