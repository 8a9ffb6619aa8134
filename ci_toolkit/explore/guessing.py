"""Finds calls that work, for the operations and the paths that no test takes."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ci_toolkit.agent.explore_messages import Called, Thing
from ci_toolkit.explore import guesses
from ci_toolkit.explore.evidence import Race
from ci_toolkit.explore.lab import Try, trial
from ci_toolkit.explore.ledger import Ledger
from ci_toolkit.explore.repertoire import Repertoire
from ci_toolkit.explore.scripts import apart, renamed
from ci_toolkit.explore.sites import SUBJECT, Call, Site

_MOST_NATIVES, _MOST_VARIANTS, _MOST_STEPS, _DEEPEST = 5, 4, 4, 3
# What each fault counts against its operation, and when that is given up.
_PENALTIES = {"crashed": 1, "blocked": 4, "busy": 8, "memory": 8, "crowded": 8}
_MOST_PENALTIES = 8
_NOTHING = Call("")


@dataclass(frozen=True)
class State:
    """An object to call on: the site that has it under that name. With no name, there is none."""

    site: Site
    name: str = ""

    @classmethod
    def made_by(cls, text: str, modules: Sequence[str], thing: Thing) -> "State":
        return cls(
            Site(_NOTHING, {"shared": thing}, (f"shared = {text}",), tuple(modules)), "shared"
        )

    @property
    def kind(self) -> str:
        return self.site.kind_of(self.name) if self.name else ""

    @property
    def expression(self) -> str:
        """Of one that a single call makes."""
        setup = self.site.setup
        return setup[0].partition(" = ")[2] if len(setup) == 1 and not self.site.origin else ""


NO_OBJECT = State(Site(_NOTHING, {}))


class _Guess(NamedTuple):
    key: str
    arguments: guesses.Arguments
    sample: Call
    told: Called

    @property
    def works(self) -> bool:
        return "error" not in self.told and "slow" not in self.told


def thing_of(kind: str, sort: str = "project") -> Thing:
    return {"sort": sort, "kinds": [kind], "is_iterator": False, "is_iterable": False}  # type: ignore[typeddict-item]


class Guesser:
    def __init__(self, ledger: Ledger, repertoire: Repertoire) -> None:
        self._ledger, self._catalog, self._repertoire = ledger, ledger.catalog, repertoire
        self.natives: dict[str, State] = {}  # objects to pass, by type
        self.probed: set[str] = set()
        self.working: set[str] = set()
        self.sites: list[Site] = []
        self.states: list[State] = []  # that calls gave
        self._steps: dict[str, list[_Guess]] = {}  # by type: calls that take values

    def for_one_site(self) -> "Guesser":
        """One that knows the same, and has no sites yet."""
        other = copy.copy(self)
        other.sites = []
        return other

    def _natives(self, owner: str) -> list[State]:
        def distance(kind: str) -> tuple[bool, int, str]:
            return kind != owner, -sum(map(str.__eq__, kind.split("."), owner.split("."))), kind

        nearest = (self.natives[kind] for kind in sorted(self.natives, key=distance))
        return [one for one in nearest if one.expression][:_MOST_NATIVES]

    def _sample(self, key: str, arguments: guesses.Arguments, natives: Sequence[State]) -> Call:
        catalog = self._catalog
        module, callee = catalog.callee(key)
        text = guesses.text_of(catalog.operations[key], callee, arguments)
        modules = {module, *["operator"] * text.startswith("operator.")} - {""}
        modules.update(
            m for one in natives if one.expression in arguments for m in one.site.modules
        )
        uses = () if callee else (SUBJECT,)
        return Call(
            text,
            catalog.name(key),
            uses,
            "".join(uses),
            tuple(sorted(modules)),
            catalog.is_private(key),
        )

    async def _probe(
        self, state: State, run: Try, waiting: list[_Guess], errors: list[Race]
    ) -> list[_Guess]:
        """Those that did no harm. Each gets a new object, where lines make it."""
        site, done, penalties = state.site, [], Counter[str]()
        while waiting and self._ledger.has_time:
            calls = [one.sample.on(state.name) for one in waiting]
            anew = [Call(line) for line in site.setup]
            answer = await site.run(run, "probe", calls, anew, subjects=[state.name])
            told = answer.outcome.get("calls", [])
            done += [one._replace(told=own) for one, own in zip(waiting, told, strict=False)]
            is_reported = bool(answer.ruled) and not self._ledger.compares_threads
            if is_reported:
                keys = {call: one.key for call, one in zip(calls, waiting, strict=True)}
                for call, part in self._ledger.evidence.by_call(answer, calls):
                    if not call.is_private:  # whose callers know what it takes
                        own = replace(site, call=call, key=keys[call])
                        errors += self._ledger.errors(own, part, call, call)
            if "fault" not in answer.outcome or len(told) == len(waiting):
                break
            if not is_reported:
                self._ledger.note_fault(site, [calls[len(told)]], answer.fault)
            penalties[waiting[len(told)].key] += _PENALTIES[answer.outcome["fault"]]
            waiting = [
                one for one in waiting[len(told) + 1 :] if penalties[one.key] < _MOST_PENALTIES
            ]
        return done

    async def _guess(
        self, state: State, keys: Sequence[str], run: Try, errors: list[Race]
    ) -> dict[str, list[_Guess]]:
        operations, own = self._catalog.operations, guesses.own_values(state.site.setup)
        natives = {key: self._natives(operations[key]["owner"]) for key in keys}
        stages = {
            key: guesses.stages(operations[key], own, [one.expression for one in natives[key]])
            for key in keys
        }
        found: dict[str, list[_Guess]] = {key: [] for key in keys}
        while waiting := [
            _Guess(key, arguments, self._sample(key, arguments, natives[key]), {})
            for key in keys
            if not any(one.works for one in found[key])
            for arguments in next(stages[key], ())
        ]:
            before = {key: len(found[key]) for key in keys}
            for guess in await self._probe(state, run, waiting, errors):
                found[guess.key].append(guess)
            keys = [
                key
                for key in keys
                if len(found[key]) > before[key] or key not in {w.key for w in waiting}
            ]
        self.probed.update(found if self._ledger.has_time else ())
        return found

    async def study(self, state: State, keys: Sequence[str], run: Try) -> list[Race]:
        """Adds to `sites` the calls that are worth racing, and races all with nothing shared."""
        errors, pairs = list[Race](), list[_Guess]()
        found = await self._guess(state, keys, run, errors)
        for key, own in found.items():
            working = [one for one in own if one.works]
            answering = (
                working
                or [one for one in own if one.told.get("error") not in (None, "TypeError")][:1]
            )
            if (
                working
                and not any(one.told["changes"] for one in working)
                and "size" in working[0].told
            ):
                self._repertoire.readers.add(self._catalog.name(key))
            if answering:
                self.working.add(key)
            news = [one for one in answering if one.told["news"]][:_MOST_VARIANTS]
            is_tested = self._repertoire.knows(state.kind, self._catalog.name(key))
            taking = [one for one in working if set(one.arguments) & guesses.CONTAINERS.keys()]
            if len(working) == len(own) and not any(one in news for one in taking):
                taking = []  # it takes anything, and looks at nothing
            for guess in _distinct(news if is_tested else [*answering[:1], *news, *taking[:1]]):
                self._take(state, guess)
            pairs += _distinct([*answering[:1], *(one for one in own if one.told["news"])])
            for guess in working:
                self._note_object(state, guess)
        if state.name and not state.site.origin:
            self._fill(state, found)
        return errors + await self._race_apart(state, pairs, run)

    def _take(self, state: State, guess: _Guess) -> None:
        sample = replace(guess.sample, takes_lock=bool(guess.told["locks"]))
        if guess.works and not sample.is_private:
            self._repertoire.add(state.kind, sample)
        # Arguments that another thread could change are made beforehand.
        setup, things, arguments = list(state.site.setup), dict(state.site.things), list[str]()
        natives = {one.expression: one.site.things[one.name] for one in self.natives.values()}
        for text in guess.arguments:
            kind = guesses.CONTAINERS.get(text)
            thing = thing_of(kind, "container") if kind else natives.get(text)
            if thing and not sample.is_private:
                things[name := f"argument_{len(arguments) + 1}"] = thing
                setup.append(f"{name} = {text}")
            arguments.append(name if thing and not sample.is_private else text)
        operation = self._catalog.operations[guess.key]
        text = guesses.text_of(operation, self._catalog.callee(guess.key)[1], tuple(arguments))
        call = replace(
            sample, text=text, uses=(*sample.uses, *(one for one in arguments if one in things))
        )
        self.sites.append(
            replace(
                state.site,
                call=call.on(state.name),
                things=things,
                setup=tuple(setup),
                key=guess.key,
                points=guess.told["points"],
            )
        )

    def _note_object(self, state: State, guess: _Guess) -> None:
        result, site = guess.told["result"], state.site
        if result["sort"] != "project" or guess.sample.is_private or len(site.things) >= _DEEPEST:
            return
        text, modules = guess.sample.on(state.name).text, (*site.modules, *guess.sample.modules)
        if not state.name:
            self.states.append(State.made_by(text, modules, result))
        elif not site.origin:
            name = f"part_{len(site.things)}"
            setup, things = (*site.setup, f"{name} = {text}"), {name: result, **site.things}
            self.states.append(
                State(replace(site, things=things, setup=setup, modules=modules), name)
            )

    def _fill(self, state: State, found: Mapping[str, Sequence[_Guess]]) -> None:
        self._steps.setdefault(state.kind, []).extend(
            one for own in found.values() for one in own if one.works and one.arguments
        )

    def filled(self, state: State) -> State | None:
        """The object after some calls that may fill it, for a type whose tests made none."""
        working = sorted(self._steps.get(state.kind, []), key=lambda one: one.key)
        least = min((one.told.get("size", 0) for one in working), default=0)
        growing = [one for one in working if one.told.get("size", 0) > least]
        if growing:
            steps = [one for one in growing if one.key == growing[0].key]
        else:
            public = (
                one
                for one in working
                if "size" not in one.told and "__" not in one.key.replace("__setitem__", "")
            )
            steps = list({one.key: one for one in reversed(list(public))}.values())[::-1]
        lines = [one.sample.on(state.name) for one in steps[:_MOST_STEPS]]
        modules = (*state.site.modules, *(name for one in lines for name in one.modules))
        setup = (*state.site.setup, *(one.text for one in lines))
        return (
            replace(state, site=replace(state.site, setup=setup, modules=modules))
            if lines
            else None
        )

    async def _race_apart(self, state: State, pairs: Sequence[_Guess], run: Try) -> list[Race]:
        """Each with itself, on new objects."""
        site = state.site
        if site.origin or not (pairs and self._ledger.compares_threads):
            return []
        (left, lefts), (right, rights) = apart(site.setup, "left"), apart(site.setup, "right")
        calls = [one.sample.on(state.name) for one in pairs]
        threads = ([renamed(one.text, names) for one in calls] for names in (lefts, rights))
        modules = (*site.modules, *(name for one in calls for name in one.modules))
        answer = await run(trial("pairs", *threads, left + right, modules=modules))
        sites = [
            replace(site, call=call, key=one.key) for call, one in zip(calls, pairs, strict=True)
        ]
        return list(self._ledger.races_of_twins(sites, answer))


def _distinct(found: Sequence[_Guess]) -> Iterator[_Guess]:
    return iter({one.sample.text: one for one in found}.values())
