"""One exploration: survey the project, race every case side by side, and sum up."""

import asyncio
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from ci_toolkit import events
from ci_toolkit.agent.explore.values import Value
from ci_toolkit.agent.messages import Surveyed
from ci_toolkit.explore.cases import CaseName
from ci_toolkit.explore.lab import Faults, Lab
from ci_toolkit.explore.lessons import Lessons
from ci_toolkit.explore.pairs import FIRST_PAIRS, SELF_PAIRS, Planner
from ci_toolkit.explore.search import OUT_OF_TIME, Mishap, Race, Search, Tools
from ci_toolkit.explore.source import HELD, Writer
from ci_toolkit.explore.survey import Knowledge, Survey
from ci_toolkit.run.catalog import Catalog

MOST_HELD_TYPES = 4  # each costs a process that imports and runs a test
_ANOTHER_SHARDS = 1_000_000  # how far such a case's pairs stand back within their tier


class Host(Protocol):
    """The runner's side."""

    async def lab_holding(self, kind: str, test: str) -> Lab | None:
        """One whose trials get the instance of this type that the test makes."""

    def surveyed(self) -> None:
        """The rest of the budget is for pairs."""

    def advance(self, done: int, total: int) -> None: ...

    def race(self, case: CaseName, race: Race, pair: events.RacedPair) -> None: ...

    def finished(self, case: CaseName, pairs: int, mishaps: Sequence[events.Incident]) -> None: ...


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    shard: int = 1
    shards: int = 1
    only: Sequence[CaseName] | None = None


class Exploration:
    def __init__(
        self,
        host: Host,
        lab: Lab,
        catalog: Catalog,
        found: Surveyed,
        lessons: Lessons,
        settings: Settings,
    ) -> None:
        self._host, self._lessons, self._settings = host, lessons, settings
        self.catalog = catalog
        self._tools = Tools(catalog, Writer(catalog), lab, Faults(catalog.name), settings.seed)
        self._constants = [
            Value(f"{module}.{name}", kind=kind, module=module)
            for module, name, kind in found["constants"]
        ]
        # A guess may do anything, such as removing a file. A test's call has been made before.
        self._may_guess = found["has_landlock"] and found["has_seccomp"]
        self._known = Knowledge()
        self._probed: set[str] = set()
        self._holders: dict[str, list[str]] = {}  # the test that makes a type's only object
        self._searches: dict[CaseName, Search] = {}

    @property
    def met_themselves(self) -> set[str]:
        """The operations that both threads of a pair have called."""
        return {key for search in self._searches.values() for key in search.met_themselves}

    def _survey(self, lab: Lab) -> Survey:
        tools = self._tools
        samples, may_guess = self._lessons.samples, self._may_guess
        return Survey(self.catalog, samples, tools.writer, lab, tools.faults, may_guess=may_guess)

    async def run(self) -> events.Exploration:
        lab = self._tools.lab
        survey = self._survey(lab)
        self._known, self._probed = await survey.run(self._constants), survey.tried
        cut_short = not lab.has_time
        self._host.surveyed()
        planner = Planner(self.catalog, self._known)
        searches = [one for name in planner.subjects() for one in self._plan(planner, name, lab)]
        held = [self._explore_held(*one) for one in self._unbuildable()]
        await asyncio.gather(self._race(searches), *held)
        self._conclude()
        return self._summary(cut_short)

    def _plan(self, planner: Planner, subject: str, lab: Lab) -> list[Search]:
        settings, searches = self._settings, []
        every = [CaseName(subject, sharing) for sharing in events.SHARINGS]
        for case in every if settings.only is None else settings.only:
            if case.subject == subject and (rounds := planner.rounds(subject, case.sharing)):
                # Every shard explores all that its tests taught it, and its own slice first.
                shard = zlib.crc32(str(case).encode()) % settings.shards + 1
                self._searches[case] = search = Search(
                    replace(self._tools, lab=lab),
                    rounds,
                    partial(self._record, case),
                    self._advance,
                    only=case.operations,
                    behind=_ANOTHER_SHARDS * (shard != settings.shard),
                )
                searches.append(search)
        return searches

    def _unbuildable(self) -> list[tuple[str, str]]:
        """The types that tests used and no source makes, each with one of those tests."""
        catalog, only, tests = self.catalog, self._settings.only, dict[str, str]()
        for call, test, _ in self._lessons.samples:
            if call.operation not in catalog.operations:
                continue
            kind = catalog.operations[call.operation]["owner"]
            is_wanted = only is None or any(case.subject == kind for case in only)
            is_used = test and catalog.is_on_an_object(call.operation)
            if is_used and is_wanted and not self._known.states.get(kind) and catalog.members(kind):
                tests[kind] = min(test, tests.get(kind, test))
        return sorted(tests.items())[:MOST_HELD_TYPES]

    async def _explore_held(self, kind: str, test: str) -> None:
        if self._tools.lab.has_time and (lab := await self._host.lab_holding(kind, test)):
            self._holders[kind] = [test]
            survey = self._survey(lab)
            known = await survey.run_on(Value(HELD, kind=kind))
            self._probed |= survey.tried
            self._known.states |= known.states
            self._known.on_state |= known.on_state
            searches = self._plan(Planner(self.catalog, known), kind, lab)
            await self._race(searches)

    async def _race(self, searches: Sequence[Search]) -> None:
        """All wait for each other between the first tiers, so that every run decides alike."""
        await asyncio.gather(*(one.run_tier(SELF_PAIRS, lambda kind: False) for one in searches))
        riddled = self._riddled(searches)
        # A riddled type still gets its first pairs, which name the readers that lack a lock.
        await asyncio.gather(
            *(
                one.run_tier(FIRST_PAIRS, lambda k: self._rests_on(k, riddled - {k}))
                for one in searches
            )
        )
        riddled = self._riddled(searches)
        await asyncio.gather(
            *(one.finish(lambda k: self._rests_on(k, riddled)) for one in searches)
        )

    def _riddled(self, searches: Sequence[Search]) -> set[str]:
        own = ((case, one) for case, one in self._searches.items() if one in searches)
        return {case.subject for case, one in own if case.sharing == "object" and one.is_riddled}

    def _rests_on(self, kind: str, others: set[str]) -> bool:
        """Whether a type is one of these, inherits from one, or is made from one's object."""
        made_from = (
            one.kind for state in self._known.states.get(kind, [])[:1] for one in state.walk()
        )
        return any(self.catalog.lineage(one) & others for one in (kind, *made_from))

    def _advance(self) -> None:
        searches = self._searches.values()
        self._host.advance(sum(one.done for one in searches), sum(one.planned for one in searches))

    def _record(self, case: CaseName, race: Race) -> None:
        pair = race.pair
        again = case._replace(operations=frozenset(pair.operations))
        kinds = dict.fromkeys(kind for one in pair.shared for kind in self._guardians(one))
        raced = events.RacedPair(
            calls=self._tools.names(pair),
            sharing=pair.sharing,
            shared=tuple(self.catalog.type_name(kind) for kind in kinds),
            changes_container=len(pair.operations) == 1,
            meets_in_own_block=race.meets_in_own_block,
            reproducer=race.reproducer,
            no_reproducer=race.no_reproducer,
            replay=(*(self._holders.get(case.subject) or self._lessons.teachers(pair)), str(again)),
        )
        self._host.race(case, race, raced)

    def _guardians(self, shared: Value) -> list[str]:
        """Its type. An iterator or a hidden view is locked along with what it was made from."""
        catalog, kind = self.catalog, shared.kind
        if not catalog.is_native(kind):
            return []
        is_part = f"{kind}.__next__" in catalog.operations or not catalog.place(kind)
        origins = (one for one in shared.parts if is_part and catalog.is_native(one.kind))
        return [kind, *next(map(self._guardians, origins), [])]

    def _incident(self, mishap: Mishap) -> events.Incident:
        calls = self._tools.names(mishap.pair)
        return events.Incident(calls=calls, effect=mishap.effect, source=mishap.reproducer)

    def _conclude(self) -> None:
        """What overlapping shows is a matter of luck, so it counts only where nothing else does."""
        racing = {key for search in self._searches.values() for key in search.racing}
        for case, search in self._searches.items():
            for race in search.overlap_races:
                if racing.isdisjoint(race.pair.operations):
                    self._record(case, race)
            mishaps = (one for one in search.mishaps if racing.isdisjoint(one.pair.operations))
            if search.tried:
                self._host.finished(case, search.tried, list(map(self._incident, mishaps)))

    def _why_not(self, key: str) -> str:
        catalog, known = self.catalog, self._known
        owner, states = catalog.operations[key]["owner"], known.states
        has_call = key in known.free or key in known.as_tested
        has_call |= any(key in known.on_state.get(one, ()) for one in states.get(owner, ()))
        if catalog.is_skipped(key):
            return "explore.skip names it"
        if not (self._may_guess or has_call or self._lessons.samples.of(key)):
            return "no test was seen to call it, and this kernel cannot confine a guessed call"
        if (catalog.name(key),) in self._tools.faults.found and not has_call:
            return "it crashes, blocks or does not end, in one thread too"
        if catalog.is_on_an_object(key) and not states.get(owner):
            return "no object of its type could be made"
        if key not in self._probed:
            return "it was not reached" if self._tools.lab.has_time else OUT_OF_TIME
        if has_call:
            return "no pair with it could be run" if self._tools.lab.has_time else OUT_OF_TIME
        return "no arguments were found that it takes, and answers in time"

    def _summary(self, cut_short: bool) -> events.Exploration:
        catalog, searches = self.catalog, self._searches.values()
        covered = {key for search in searches for key in search.covered}
        names = set(map(catalog.name, covered))
        left_out = {catalog.name(key): self._why_not(key) for key in sorted(catalog.operations)}
        pairs_left_out = sum((search.left_out for search in searches), Counter[str]())
        return events.Exploration(
            ran_out=cut_short or bool(pairs_left_out[OUT_OF_TIME]),
            operations=tuple(sorted(names)),
            operations_left_out={name: why for name, why in left_out.items() if name not in names},
            pairs=sum(search.tried for search in searches),
            overlapped=sum(search.overlapped for search in searches),
            pairs_left_out=dict(pairs_left_out.most_common()),
            faults=tuple(
                events.Incident(calls=calls, effect=effect, source=source)
                for calls, (effect, source) in sorted(self._tools.faults.found.items())
            ),
            consequences=tuple(self._incident(one) for s in searches for one in s.consequences),
        )
