"""Races one call: with itself, with all else that its objects can do, and with functions.

The call goes first, in the thread that would have made it. Further threads then take their turns,
each with the calls on one object. Nothing orders them, so one trial covers many pairs.
"""

import zlib
from collections.abc import Sequence
from dataclasses import replace

from ci_toolkit.agent.explore_messages import Called, Spot, Thing
from ci_toolkit.explore.evidence import Race
from ci_toolkit.explore.lab import Answer, Try
from ci_toolkit.explore.ledger import Ledger
from ci_toolkit.explore.repertoire import Repertoire
from ci_toolkit.explore.sites import Call, Site

_MOST_SUBJECTS, _FEW_FUNCTIONS = 3, 6
_MOST_ROUNDS = 8  # of one trial, each without the partners that have raced or done harm
_MOST_OVERLAPS = 2  # for each type, of pairs that have raced
_MOST_PARTS = 4  # of a call that takes one lock after another
_RESULT = "result"
_DRAIN = f"list(zip(range(100), {_RESULT}))"
RIDDLED = "what they share already has many findings"


class Racer:
    def __init__(self, ledger: Ledger, repertoire: Repertoire) -> None:
        self._ledger, self._repertoire = ledger, repertoire
        self._catalog, self._evidence = ledger.catalog, ledger.evidence
        self._overlaps: dict[str, int] = {}

    def may_share(self, thing: Thing) -> bool:
        if thing["sort"] == "other":  # Python's own iterators promise nothing
            return not thing["is_iterator"]
        return thing["sort"] != "project" or all(map(self._catalog.is_shareable, thing["kinds"]))

    def groups(self, site: Site, local: Sequence[tuple[str, Call]] = ()) -> list[list[Call]]:
        """The partners on each of its objects, and the functions. `local` are its test's."""
        if site.call.is_private:
            return []
        groups = []
        for name in dict.fromkeys((*site.objects, *site.things)):
            thing = site.things[name]
            own = [call.on(name) for kind, call in local if kind in thing["kinds"]]
            if self.may_share(thing) and (
                calls := own
                + self._repertoire.partners(
                    name, thing, all_of_them=site.is_first and not site.call.takes_lock
                )
            ):
                groups.append(calls)
        turn = zlib.crc32(repr((site.call.text, site.origin)).encode(errors="replace"))
        functions = [call for kind, call in local if not kind]
        functions += self._repertoire.functions(turn)[: None if site.is_first else _FEW_FUNCTIONS]
        return [*groups[:_MOST_SUBJECTS], *[functions] * bool(functions)]

    async def race(
        self, site: Site, run: Try, local: Sequence[tuple[str, Call]] = ()
    ) -> list[Race]:
        call = site.call
        again = [call] * all(self.may_share(site.things[name]) for name in call.uses)
        groups = self.groups(site, local)
        if self._evidence.is_riddled(site) and call.name in self._evidence.leading:
            self._ledger.pairs_left_out[RIDDLED] += sum(map(len, groups))
            groups = []
        races, own = await self._take_turns(site, run, again, groups)
        # In the other order, since one partner may spoil the object for the next. And letting go
        # of a lock orders all that a call did before, so it also stops before each that it takes.
        parts = min(own.get("locks", 0), _MOST_PARTS)
        backwards = [one[::-1] for one in groups]
        for part in range(2 - site.is_first, parts + 1) if parts else [0]:
            races += (await self._take_turns(site, run, [], backwards, before_part=part))[0]
        for race in races:
            await self._examine(race, run)
        if "result" in own and (derived := self._walking(site, own["result"])):
            races += await self.race(derived, run, local)
        return races

    async def _take_turns(
        self,
        site: Site,
        run: Try,
        again: list[Call],
        groups: Sequence[list[Call]],
        before_part: int = 0,
    ) -> tuple[list[Race], Called]:
        """Also gives what the site's own call did."""
        stops: list[Spot] = [{"code": "", "offset": 0, "visit": before_part}] * bool(before_part)
        # A partner that takes a lock orders all that its thread does afterwards.
        threads = [again, *(sorted(one, key=lambda call: call.takes_lock) for one in groups)]
        races, own = list[Race](), Called()
        for _ in range(_MOST_ROUNDS):
            threads = [one for one in threads if one]
            if not threads:
                break
            calls = [site.call, *(call for one in threads for call in one)]
            answer = await site.run(run, "turns", [site.call], *threads, stops=stops)
            told = answer.outcome.get("calls", [])
            done = calls[: len({one["line"] for one in told})]
            for one in told:
                own |= one if one["line"] == 0 else {}
            self._ledger.count(site, done[1:])
            for one in told if not answer.ruled else ():  # a report makes any call slow
                if one.get("slow") and one["line"] > len(again):
                    self._repertoire.ban(calls[one["line"]])
            # At a later lock it may still hold an earlier one.
            is_held_up = before_part > 1 and answer.outcome.get("fault") == "blocked"
            is_alone = (
                is_held_up
                or not answer.fault
                or await self._fails_alone(site, run, answer, calls, len(done))
            )
            races += (news := self._evidence.races(site, answer, calls, with_faults=not is_alone))
            if is_held_up:
                break
            raced = {race.second for race in news}
            if site.is_first and not self._evidence.is_riddled(site):
                raced |= self._evidence.partners_in(answer, calls)
            if told and told[0].get("error") in ("PermissionError", "OSError"):
                self._ledger.note_obstacle(site, "its call needs a file or socket outside its fork")
            # The sanitizer tells only of the first race on an address, so those behind it go again.
            names = {one.name for one in raced if one != site.call}
            rest = {call for call in calls[1:] if names and call.name not in names} - {site.call}
            if "fault" in answer.outcome and 0 < len(done) < len(calls):
                rest = (rest | set(calls) - set(done)) - {calls[len(done)]}
            threads = [[call for call in one if call in rest] for one in threads]
            again = []
        return races, own

    async def _fails_alone(
        self, site: Site, run: Try, answer: Answer, calls: list[Call], done: int
    ) -> bool:
        """If so it is no race, and is listed apart. Else it took a second thread."""
        fault, culprit = answer.outcome.get("fault"), calls[min(done, len(calls) - 1)]
        if not done:
            self._ledger.note_obstacle(site, f"its call {answer.fault}")
        if answer.faults:
            alone = await site.run(run, "probe", calls[: done + 1], [])
            if not alone.fault:
                return False
            if not fault:  # the sanitizer went on after the use of freed memory
                culprit = site.call
        if fault == "crowded" or (fault == "blocked" and done):
            self._ledger.pairs_left_out["one call waits for what the other holds"] += bool(done)
        else:
            self._ledger.note_fault(site, [*calls[: min(done, 1)], culprit], answer.fault)
        if culprit != site.call and (fault != "crashed" or done == 1):
            self._repertoire.ban(culprit)
        return True

    def _walking(self, site: Site, result: Thing) -> Site | None:
        """A walk through the iterator or view that the call gave, beside what that came from."""
        is_view = result["sort"] == "project" and result["is_iterable"]
        is_copy = any(result["kinds"] == one["kinds"] for one in site.things.values())
        is_part = result["is_iterator"] or (is_view and site.call.receiver and not is_copy)
        if (
            not is_part
            or _RESULT in site.things
            or (result["sort"] == "project" and not self.may_share(result))
        ):
            return None
        key = f"{result['kinds'][0]}.__{'next' if result['is_iterator'] else 'iter'}__"
        name = self._catalog.name(key) if result["sort"] == "project" else ""
        call = replace(site.call, text=_DRAIN, name=name, uses=(_RESULT,), receiver=_RESULT)
        return replace(
            site,
            call=replace(call, label=f"a walk through {site.call.name or site.call.label}"),
            key=key if name else site.key,
            things={_RESULT: result, **site.things},
            setup=(*site.setup, f"{_RESULT} = {site.call.text}"),
            modules=(*site.modules, *site.call.modules),
        )

    async def _examine(self, race: Race, run: Try) -> None:
        """While its objects are at hand: whether its calls only read, and what they do at once."""
        site, pair = race.site, [race.first, race.second]
        if race.sharing == "nothing":
            return
        race.only_reads = await only_reads(site, run, pair)
        self._overlaps[site.subject] = count = self._overlaps.get(site.subject, 0) + 1
        if count <= _MOST_OVERLAPS:
            self._ledger.overlapped += 1
            answer = await site.run(run, "overlap", pair[:1], pair[1:])
            if answer.faults and not (await site.run(run, "overlap", pair)).fault:
                race.when_overlapping = answer.fault


async def only_reads(site: Site, run: Try, calls: Sequence[Call]) -> bool:
    """As far as a caller can tell."""
    calls = list(dict.fromkeys(calls))
    told = (await site.run(run, "changes", calls, subjects=site.things)).outcome.get("calls", [])
    return len(told) == len(calls) and not any(one["changes"] for one in told)
