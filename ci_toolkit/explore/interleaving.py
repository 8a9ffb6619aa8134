"""Finds what two calls do, when one is stopped on its way, that neither of their orders does."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

from ci_toolkit import events
from ci_toolkit.agent.explore_messages import Called, Place, Point, Spot
from ci_toolkit.explore.evidence import Race
from ci_toolkit.explore.lab import Answer, Try
from ci_toolkit.explore.ledger import Ledger, Misbehaved
from ci_toolkit.explore.racing import Racer, only_reads
from ci_toolkit.explore.scripts import names_in, renamed
from ci_toolkit.explore.sites import Call, Site
from ci_toolkit.findings.source_lines import CONTEXT_LINES
from ci_toolkit.run.lines.sources import Line, Sources

_SECOND_FIRST: Spot = {"code": "", "offset": 0, "visit": 0}
_MOST_CANDIDATES, _FEW_CANDIDATES, _MOST_PARTNERS, _MOST_READERS = 40, 4, 6, 6
_MOST_STOPS, _MOST_DOUBLE_STOPS = 400, 30  # of one pair
_MOST_TRIES = 2  # of one point against one operation
_MOST_UNPROMISED = 40  # schedules for one type, to tell that it is not safe to share
_REPLAYS = 3
_COPY = "own_"
# With these a library refuses a second thread on purpose, which is a correct answer.
_REFUSAL = re.compile(
    r"already (?:mutably )?(?:borrowed|executing|running|in use|being|locked|acquired)"
    r"|concurrent|another thread|other thread|re-?entran|\bbusy\b|would block|timed? ?out"
    r"|^BufferError|\b(?:changed|modified|mutated|resized)(?: size)? (?:during|while)",
    re.IGNORECASE,
)
# So do Python's own containers, but to the project's code, which has not expected it.
_BY_A_CONTAINER = re.compile(r"'(?:dict|dictionary|Set|deque|OrderedDict|list) [a-z ]+ during \w+'")

Result = tuple[str, str]  # the name of an exception, or else what a call gave


@dataclass
class _Pair:
    site: Site
    run: Try
    second: Call
    later: list[Call]
    sharing: events.Sharing
    only_reads: bool = False
    promise: str = ""
    compares_values: bool = True

    async def play(self, *stops: Spot) -> Answer:
        site = self.site
        return await site.run(
            self.run,
            "schedule",
            [site.call],
            [self.second],
            self.later,
            stops=stops,
            subjects=site.things,
        )

    async def orders(self) -> list[list[Result]] | None:
        """None if one of them fails, when no schedule can be blamed."""
        answers = [await self.play(), await self.play(_SECOND_FIRST)]
        return None if any(one.fault for one in answers) else list(map(_results, answers))


def _results(answer: Answer) -> list[Result]:
    told = (one for one in answer.outcome.get("calls", []) if "gave" in one)
    return [(one["error"], "") if "error" in one else ("", one["gave"]) for one in told]


def _masked(results: Sequence[Result], vague: set[int]) -> list[Result]:
    return [(error, "" if place in vague else gave) for place, (error, gave) in enumerate(results)]


def _told(result: Result) -> str:
    return f"raised {result[0]}" if result[0] else f"gave {result[1]}"


def _is_on_copies(call: Call) -> bool:
    return any(name.startswith(_COPY) for name in call.uses)


def is_refusal(answer: Answer) -> bool:
    told = (one for one in answer.outcome.get("calls", []) if one["line"] < 2 and "error" in one)
    own = (one for one in told if not _BY_A_CONTAINER.fullmatch(one["gave"]))
    return any(_REFUSAL.search(f"{one['error']} {one['gave']}") for one in own)


def _primed(site: Site) -> Site | None:
    """After the same call with copies of its arguments, which its object then holds alone.

    A test's constants are immortal. Only freeing an object may suspend a critical section.
    """
    call = site.call
    arguments = [one for one in names_in(call.text) if one.startswith("live_")]
    copies = {
        one: f"pickle.loads(pickle.dumps({one}))" for one in arguments if one not in site.objects
    }
    if not (call.takes_lock and call.receiver in site.objects and copies):
        return None
    setup = (*site.setup, renamed(call.text, copies))
    return replace(site, setup=setup, modules=(*site.modules, "pickle"))


class Interleaver:
    def __init__(self, ledger: Ledger, racer: Racer, sources: Sources) -> None:
        self._ledger, self._racer, self._sources = ledger, racer, sources
        self._tries: Counter[tuple[object, ...]] = Counter()
        self._settled: set[object] = set()  # the functions in which a stop has shown a fault
        self._unpromised: Counter[str] = Counter()

    def _candidates(
        self, site: Site, local: Sequence[tuple[str, Call]], *, in_python: bool
    ) -> list[Call]:
        call, objects = site.call, [one for one in site.objects if one in site.call.uses]
        found = [call] * all(self._racer.may_share(site.things[name]) for name in call.uses)
        if found and len(objects) > 1 and site.kind_of(objects[0]) == site.kind_of(objects[1]):
            swap = {
                objects[0]: objects[1],
                objects[1]: objects[0],
            }  # takes two locks in both orders
            found.append(replace(call, text=renamed(call.text, swap), receiver=objects[1]))
        if in_python and call.uses and site.is_first:
            names = {name: _COPY + name for name in call.uses}
            found.append(
                replace(
                    call, text=renamed(call.text, names), uses=tuple(names.values()), receiver=""
                )
            )
        partners = [one for group in self._racer.groups(site, local) for one in group]
        partners = [one for one in partners if one.receiver in ("", *site.objects)]
        return list(dict.fromkeys(found + sorted(partners, key=lambda one: one.name != call.name)))

    async def explore(
        self,
        site: Site,
        run: Try,
        local: Sequence[tuple[str, Call]],
        *,
        in_python: bool,
        stops: int = 1,
        only_itself: bool = False,
    ) -> list[Race | Misbehaved]:
        """Of a call that is one step for its caller, and so not of `list(thing)` or the like."""
        if not site.key or site.is_nested:
            return []
        candidates = self._candidates(site, local, in_python=in_python)
        del candidates[_MOST_CANDIDATES if site.is_first else _FEW_CANDIDATES :]
        partners = [one for one in candidates if one == site.call or not only_itself]
        copies = [f"{_COPY}{name} = copy.deepcopy({name})" for name in site.call.uses]
        with_copies = replace(site, setup=(*site.setup, *copies), modules=(*site.modules, "copy"))
        clashing: list[tuple[Site, Call, Called]] = []
        for own, calls in (
            (None if in_python else _primed(site), [site.call] * (site.call in candidates)),
            (site, [one for one in partners if not _is_on_copies(one)]),
            (with_copies, list(filter(_is_on_copies, partners))),
        ):
            if own and calls:
                mode = "footprints" if in_python else "native-footprints"
                answer = await own.run(run, mode, [site.call], calls, subjects=site.things)  # type: ignore[arg-type]
                every = answer.outcome.get("calls", [])
                self._ledger.count(site, calls[: len(every)] if in_python and stops == 1 else [])
                clashing += [(own, calls[one["line"]], one) for one in every if one["stops"]]
        found: list[Race | Misbehaved] = []
        worthwhile = (
            (own, call, told, self._untried(site, call, told, stops))
            for own, call, told in clashing
        )
        for own, call, told, schedules in islice(
            (one for one in worthwhile if one[3]), _MOST_PARTNERS
        ):
            pair = await self._pair(own, run, call, told, candidates)
            if pair and self._ledger.has_time:
                found += await self._try(pair, schedules)
        return found

    def _untried(
        self, site: Site, second: Call, told: Called, stops: int
    ) -> list[tuple[Point, ...]]:
        points = told["stops"]
        if _is_on_copies(second):  # a copy may still share parts with its original
            points = [one for one in points if one["is_global"]]
        every = [(one,) for one in points] if stops == 1 else product(points, told["own_stops"])
        fresh: list[tuple[Point, ...]] = []
        for schedule in every:
            places = (tuple(one["spot"].values()) for one in schedule)
            key = (site.call.name, second.name, site.sharing(site.call, second), *places)
            if (
                self._tries[key] < _MOST_TRIES
                and len(fresh) < (_MOST_STOPS, _MOST_DOUBLE_STOPS)[stops - 1]
            ):
                self._tries[key] += 1
                fresh.append(schedule)
        return fresh

    async def _pair(
        self, site: Site, run: Try, second: Call, told: Called, candidates: Sequence[Call]
    ) -> _Pair | None:
        """With why its calls should be safe together. None if nothing is left to learn from it."""
        if told["spoils_test"]:
            return None
        first, sharing = site.call, site.sharing(site.call, second)
        readers = [
            one
            for one in candidates
            if one.receiver and one.receiver in site.objects and one != first
        ]
        later = [Call(name, "the object", (name,)) for name in site.objects]
        later += [first, *readers[:_MOST_READERS]]
        if site.key.endswith(".__init__"):  # a class may promise to have one instance
            later.append(Call("first_result is second_result", "whether the two are one object"))
        pair = _Pair(site, run, second, later, sharing)
        kinds = [
            kind
            for name in site.objects
            if name in second.uses
            for kind in site.things[name]["kinds"]
        ]
        common = [site.things[name] for name in second.uses if name in first.uses]
        if sharing == "nothing":
            pair.promise = "the two calls share nothing"
        elif await only_reads(site, run, [first, second]):
            pair.promise, pair.only_reads = (
                "both calls only read, as far as a caller can tell",
                True,
            )
        elif any(map(self._ledger.catalog.is_promised, kinds)):
            pair.promise = "explore.shared names the type"
        elif told["takes_lock"] and kinds and not any(one["is_iterator"] for one in common):
            # It must let go of that around a callback, where others then see it half done.
            pair.promise = "the code takes a lock of its own"
            pair.compares_values = not told["calls_back"]
        if pair.promise or not told["stops"][0]["spot"]["code"]:
            return pair
        is_open = kinds and kinds[0] not in self._ledger.unsafe_types
        return pair if is_open and self._unpromised[site.subject] < _MOST_UNPROMISED else None

    async def _try(
        self, pair: _Pair, schedules: Sequence[tuple[Point, ...]]
    ) -> list[Race | Misbehaved]:
        site, found = pair.site, list[Race | Misbehaved]()
        vague = set() if pair.compares_values else set(range(2 + len(pair.later)))
        if not (allowed := await pair.orders()):
            return []
        # A call that gives something new each time, such as a serial number, may give any.
        repeats = {0, 1, 2 + pair.later.index(site.call)}
        is_serial = (
            pair.second.name == site.call.name and len({allowed[0][at] for at in repeats}) == 3
        )
        for schedule in schedules:
            spots = [one["spot"] for one in schedule]
            function = spots[0]["code"] or site.call.name
            if {function, site.call.name} & self._settled or not self._ledger.has_time:
                continue
            answer = await pair.play(*spots)
            self._ledger.schedules += 1
            self._unpromised[site.subject] += not pair.promise
            steps = tuple(self._steps(answer))
            races = self._ledger.evidence.races(site, answer, [site.call, pair.second])
            found += [replace(race, schedule=steps, only_reads=pair.only_reads) for race in races]
            results = _results(answer)
            free = repeats if is_serial and results[:1] != results[1:2] else set()
            # Two calls with a data race may do anything, and have their finding.
            evidence, names = self._ledger.evidence, frozenset((site.call.name, pair.second.name))
            is_racy = races or names in evidence.racing or evidence.is_riddled(site)
            if (
                is_racy
                or not steps
                or not await self._always_deviates(pair, spots, answer, allowed, vague, free)
            ):
                continue
            if not pair.promise and (spots[0]["code"] or not answer.fault):
                self._ledger.unsafe_types.update(
                    site.kind_of(name) for name in site.objects if name in pair.second.uses
                )
                break
            self._settled.add(function)
            if answer.outcome.get("fault") == "blocked":  # which the other call shows as well
                self._settled.add(pair.second.name)
            crashes = self._ledger.evidence.races(
                site, answer, [site.call, pair.second], with_faults=True
            )
            found += [
                replace(one, second=pair.second, sharing=pair.sharing, schedule=steps)
                for one in crashes
            ]
            if not answer.faults:
                found.append(
                    self._describe(pair, schedule[0], answer, steps, allowed, vague | free)
                )
        return found

    async def _always_deviates(
        self,
        pair: _Pair,
        spots: Sequence[Spot],
        answer: Answer,
        allowed: list[list[Result]],
        vague: set[int],
        free: set[int],
    ) -> bool:
        """It adds to `vague` the results that differ anyway. Those in `free` may be anything."""

        def deviates(answer: Answer) -> bool:
            if answer.fault:
                return answer.outcome.get("fault") in ("crashed", "blocked", None)
            mask = vague | free
            is_allowed = _masked(_results(answer), mask) in [_masked(one, mask) for one in allowed]
            return not is_allowed and not is_refusal(answer)

        for _ in range(_REPLAYS):
            if not deviates(answer) or not (again := await pair.orders()):
                return False
            repeated = await pair.play(*spots)
            if bool(repeated.fault) != bool(answer.fault):
                return False
            for one, other in zip(
                [*allowed, _results(answer)], [*again, _results(repeated)], strict=True
            ):
                differing = [
                    at
                    for at, both in enumerate(zip(one, other, strict=False))
                    if both[0] != both[1]
                ]
                if any(one[at][0] != other[at][0] for at in differing):
                    return False
                vague.update(differing)
        return deviates(answer)

    def _line(self, places: Sequence[Place]) -> Line | None:
        for place in places:
            if place["file"].endswith(".py"):
                return self._sources.python(place["file"], place["line"], place["function"])
            if line := self._sources.native(place["file"], place["line"], place["function"]):
                return line
        return None

    def _steps(self, answer: Answer) -> Iterator[events.Step]:
        def step(thread: int, line: Line, did: str) -> events.Step:
            file, number = line.file, line.number
            source = self._sources.text(file, number - CONTEXT_LINES, number + CONTEXT_LINES)
            return events.Step(
                thread=thread,
                file=file,
                line=number,
                function=line.function,
                did=did,
                source=source,
            )

        for told in answer.outcome.get("calls", []):
            places, did = told.get("stopped_at"), "stopped here"
            if places is None:
                places, did = told.get("waits_at", []), "waited here for the other"
            if line := self._line(places):
                yield step(told["line"] + 1, line, did)

    def _describe(
        self,
        pair: _Pair,
        point: Point,
        answer: Answer,
        steps: tuple[events.Step, ...],
        orders: Sequence[Sequence[Result]],
        vague: set[int],
    ) -> Misbehaved:
        site, second, later = pair.site, pair.second, list[Call]()
        kind: events.Misbehaviour = (
            "deadlock" if answer.outcome.get("fault") == "blocked" else "crash"
        )
        got = "both calls wait for ever" if kind == "deadlock" else f"the process {answer.fault}"
        allowed: Sequence[str] = ["both calls end"]
        if not answer.fault:
            results, orders = (
                _masked(_results(answer), vague),
                [_masked(one, vague) for one in orders],
            )
            odd = [
                at for at, one in enumerate(results) if all(one != order[at] for order in orders)
            ]
            odd.sort(key=lambda at: not results[at][0])
            # Else each result is one that some order gives, but no order gives them together.
            mixed = [
                next(at for at, one in enumerate(results) if one != order[at]) for order in orders
            ]
            shown = odd[:1] or sorted(set(mixed))
            names = [
                "the first call",
                "the second call",
                *(f"afterwards, {one.name}" for one in pair.later),
            ]
            got = " and ".join(f"{names[at]} {_told(results[at])}" for at in shown)
            allowed = [" and ".join(_told(order[at]) for at in shown) for order in orders]
            later = [pair.later[at - 2] for at in shown if at > 1]
            kind = "unexpected exception" if odd and results[odd[0]][0] else "wrong result"
            if kind == "unexpected exception":
                told = [one for one in answer.outcome["calls"] if "gave" in one]
                got += f": {told[odd[0]]['gave']}"
        if not any(one.thread == 2 for one in steps):
            did = f"then made its call of {second.name or second.label}, to its end"
            where = second.place and self._sources.python(
                second.place.file, second.place.line, second.place.function
            )
            file, line, function = where or (steps[0].file, steps[0].line, steps[0].function)
            steps += (events.Step(thread=2, file=file, line=line, function=function, did=did),)
        stops_in = (
            (posixpath.basename(steps[0].file), steps[0].function)
            if point["spot"]["code"]
            else None
        )
        return Misbehaved(
            site,
            site.call,
            second,
            tuple(later),
            pair.sharing,
            pair.only_reads,
            kind,
            steps,
            got,
            tuple(dict.fromkeys(allowed)),
            pair.promise or "no call from Python may do that",
            point["memory"],
            stops_in,
        )
