"""Finds a script that shows a finding in a new process, which is then its reproducer."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ci_toolkit.agent.explore_messages import Arrived, Spot
from ci_toolkit.events import Script
from ci_toolkit.explore.evidence import Race, named_by_stacks
from ci_toolkit.explore.lab import Answer, Station, Try, trial
from ci_toolkit.explore.ledger import Ledger, Misbehaved
from ci_toolkit.explore.scripts import scripts_for, unshared, with_other_objects
from ci_toolkit.explore.sites import Call, Site
from ci_toolkit.findings import reproducers
from ci_toolkit.findings.identity import finding_id

NOT_REBUILT = "Its object cannot be rebuilt from source."
NOT_ALONE = "It did not show when its two calls were made in a new process."
NOT_CHECKED = "The time ran out before one could be checked."
NO_STOP = "Plain Python cannot stop native code there."
_MOST_RERUNS = 3  # of one script, as it learns what its calls raise and whether they write


class Reproducer:
    def __init__(self, ledger: Ledger, station: Station) -> None:
        self._ledger, self._station = ledger, station
        self._arrivals: dict[str, Arrived] = {}  # by spot

    async def record(self, found: Sequence[Race | Misbehaved]) -> None:
        """Of one test, or of none."""
        origins = [one.site.origin for one in found if one.site.origin]
        spots: list[Spot] = list({str(one.spot): one.spot for one in origins}.values())

        async def keep(arrived: Arrived, run: Try) -> None:
            self._arrivals[str(spots[arrived["spot"]])] = arrived

        if origins and self._ledger.may_check:
            await self._station.replay(origins[0].case, "transcribe", spots=spots, on_arrival=keep)
        for one in found:
            if isinstance(one, Race):
                self._ledger.record_race(
                    *await self._of_race(named_by_stacks(one, self._ledger.catalog))
                )
            else:
                self._ledger.record_misbehaviour(one, *await self._of_misbehaviour(one))

    def _scripts(
        self, site: Site, first: Call, second: Call, later: Sequence[Call] = ()
    ) -> list[Script]:
        arrived = self._arrivals.get(str(site.origin.spot)) if site.origin else None
        if not first.text or (site.origin and not arrived):
            return []
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            scripts = scripts_for(site, first, second, arrived, later)
            if arrived and (other := with_other_objects(arrived, self._ledger.states)):
                scripts += scripts_for(site, first, second, other, later)
            return [one for one in scripts if not self._ledger.holds_secret(one.model_dump_json())]
        return []

    def _why_none(self, scripts: Sequence[Script], otherwise: str) -> str:
        return NOT_CHECKED if not self._ledger.may_check else otherwise if scripts else NOT_REBUILT

    async def _run(self, script: Script) -> tuple[Script, Answer]:
        for _ in range(_MOST_RERUNS):
            answer = await self._station.run(
                trial(
                    "forking-program" if script.stops_in else "program",
                    setup=[reproducers.as_program(script)],
                )
            )
            errors = answer.outcome.get("errors", [])
            if script.harness == "in_one_thread" and "raised" in answer.outcome:
                errors = [answer.outcome["raised"]]
            raises = tuple(sorted({*script.raises, *errors}))
            modules = {*script.modules, *(one.rpartition(".")[0] for one in raises)} - {""}
            writes_files = script.writes_files or "wrote" in answer.outcome
            is_same = raises == script.raises
            changes = {"raises": raises, "modules": tuple(sorted(modules))}
            script = script.model_copy(update={**changes, "writes_files": writes_files})
            if is_same:
                break
        return script, answer

    def _ways(self, race: Race, scripts: Sequence[Script]) -> Iterator[tuple[Script, bool]]:
        """Each with whether its calls share nothing."""
        may_be_global = any(not one.holder for one in race.reports)
        if not self._ledger.compares_threads:
            harness = "in_one_thread" if race.in_one_thread else "at_once"
            yield from ((one.model_copy(update={"harness": harness}), False) for one in scripts)
            return
        for script in scripts:
            if race.sharing == "nothing" and race.first.uses == race.second.uses:
                yield unshared(script), True
                continue
            if (
                race.sharing != "nothing"
                and may_be_global
                and any(one.variable for one in race.reports)
            ):
                yield unshared(script), True
            yield script, race.sharing == "nothing"
        for script in scripts[-1:] if race.sharing != "nothing" else ():
            if script.first != script.second:
                yield (
                    script.model_copy(update={"first": script.second, "second": script.first}),
                    False,
                )
            yield script.model_copy(update={"harness": "at_once"}), False

    async def _of_race(self, race: Race) -> tuple[Race, Script | None, str]:
        scripts = self._scripts(race.site, race.first, race.second)
        wanted = set(map(finding_id, race.reports))
        for script, is_apart in self._in_time(self._ways(race, scripts)):
            script, answer = await self._run(script)
            shown = {finding_id(one): one for one, _ in answer.ruled if finding_id(one) in wanted}
            if shown and not answer.outcome.get("output"):
                if rest := [one for one in race.reports if finding_id(one) not in shown]:
                    self._ledger.record_race(replace(race, reports=rest), None, NOT_ALONE)
                race = replace(race, reports=list(shown.values()), python=answer.python)
                return replace(race, sharing="nothing") if is_apart else race, script, ""
        return race, None, self._why_none(scripts, NO_STOP if race.schedule else NOT_ALONE)

    def _in_time(self, ways: Iterable[tuple[Script, bool]]) -> Iterator[tuple[Script, bool]]:
        return (one for one in ways if self._ledger.may_check)

    async def _of_misbehaviour(self, found: Misbehaved) -> tuple[Script | None, str]:
        if not found.stops_in and found.kind != "deadlock":
            return None, NO_STOP
        compares = found.kind == "wrong result" or found.later
        scripts = self._scripts(found.site, found.first, found.second, found.later)
        if not found.stops_in:
            ways = [one.model_copy(update={"harness": "at_once", "later": None}) for one in scripts]
        else:
            fields = {"harness": "stopping", "stops_in": found.stops_in}
            ways = [
                one.model_copy(update={**fields, "later": (one.later or ()) if compares else None})
                for one in scripts
            ]
        for script, _ in self._in_time((one, False) for one in ways):
            script, answer = await self._run(script)
            if found.stops_in:
                if answer.outcome.get("output") == "AssertionError":
                    return script, ""
            elif answer.outcome.get("fault") == "blocked":
                return script, ""
        return None, self._why_none(scripts, NOT_ALONE if found.stops_in else NO_STOP)
