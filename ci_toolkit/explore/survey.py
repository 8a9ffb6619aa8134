"""Finds objects that can be made and calls that work, by trying each in one thread."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from ci_toolkit.agent.explore.values import ITSELF, Samples, Value
from ci_toolkit.agent.messages import Operation
from ci_toolkit.explore import guesses
from ci_toolkit.explore.lab import Faults, Lab, request
from ci_toolkit.explore.source import Source, Writer
from ci_toolkit.run.catalog import Catalog

MOST_STATES = 3  # of one type, on which all its operations meet
MOST_VARIANTS = 8  # of the arguments of one operation
_MOST_CANDIDATES, _MOST_NATIVES, _MOST_STEPS = 40, 6, 4
_GOOD_SIZES = range(3, 200)
_DEEPEST = 4  # an iterator over a view of an object is three deep
_RANK = (0, 0)


class Probe(NamedTuple):
    call: Value  # its kind is that of its result
    error: str  # the name of the exception that it raised
    size: int | None = None  # of its result


@dataclass
class Knowledge:
    states: dict[str, list[Value]] = field(default_factory=dict)  # by type, the most useful first
    # Calls by operation, the best first: on each state, with no object, and as a test made them.
    on_state: dict[Value, dict[str, list[Value]]] = field(default_factory=dict)
    free: dict[str, list[Value]] = field(default_factory=dict)
    as_tested: dict[str, list[Value]] = field(default_factory=dict)

    def on_base(self, operation: Operation) -> list[Value]:
        """For an inherited operation, the calls that work on an object of the type that has it."""
        base, owner = operation["definer"], operation["owner"]
        key = base + operation["key"].removeprefix(owner)
        states = self.states.get(base, ()) if base != owner else ()
        found = (self.on_state.get(state, {}).get(key, []) for state in states)
        return next((calls for calls in found if calls), [])


def call_of(operation: str, *parts: Value, keywords: tuple[str, ...] = ()) -> Value:
    return Value(parts=parts, operation=operation, keywords=keywords)


def _varied(calls: Iterable[Value], most: int) -> list[Value]:
    """One of each shape before a second of any."""
    by_shape: dict[str, list[Value]] = {}
    for call in dict.fromkeys(calls):
        by_shape.setdefault(call.shape(), []).append(call)
    return [one for row in zip_longest(*by_shape.values()) for one in row if one][:most]


def _best(probes: Sequence[Probe]) -> list[Value]:
    """An exception is an answer too, unless it only says that the arguments are wrong."""
    worked = [one.call for one in probes if not one.error]
    worked.sort(key=lambda call: call.kind == "NoneType")  # as when a key was not found
    chosen = _varied(worked, MOST_VARIANTS)
    for kind in ("list", "dict", "bytearray"):  # which another thread could change
        taking = (one for one in worked if any(p.kind == kind and p.parts for p in one.parts))
        chosen += [one for one in list(taking)[:1] if one not in chosen]
    return chosen or [one.call for one in probes if one.error != "TypeError"][:2]


class Survey:
    def __init__(
        self,
        catalog: Catalog,
        samples: Samples,
        writer: Writer,
        lab: Lab,
        faults: Faults,
        *,
        may_guess: bool,
    ) -> None:
        """Unless it `may_guess`, it makes only the calls that tests made."""
        self._may_guess = may_guess
        self.known = Knowledge()
        self.tried: set[str] = set()
        self._catalog, self._samples, self._writer = catalog, samples, writer
        self._lab, self._faults = lab, faults
        self._penalties: Counter[str] = Counter()
        self._from_tests: set[Value] = set()
        self._candidates: dict[str, dict[Value, None]] = {}

    async def run(self, constants: Sequence[Value]) -> Knowledge:
        for sample in self._samples:
            self._note_objects(sample.call.walk())
        self._from_tests = {one for found in self._candidates.values() for one in found}
        self._note_objects(constants)
        catalog = self._catalog
        free = sorted(key for key in catalog.operations if not catalog.is_on_an_object(key))
        free = [key for key in free if catalog.allows(call_of(key))]
        await self._study_free(free)
        # What no call was found for may take an object of a type that has turned up since.
        for _ in range(2):
            for _ in range(_DEEPEST):
                new = sorted(self._candidates.keys() - self.known.states.keys())
                await self._study_types(new)
            await self._study_free([key for key in free if not self._works(key)])
        await asyncio.gather(*map(self._retry_members, self.known.states))
        return self.known

    async def run_on(self, state: Value) -> Knowledge:
        """For one object alone."""
        self.known.states[state.kind] = [state]
        self.known.states[state.kind] = await self._study(state.kind)
        return self.known

    def _works(self, key: str) -> bool:
        return any(call.kind for call in self.known.free.get(key, ()))

    def _note_objects(self, values: Iterable[Value]) -> None:
        for value in values:
            is_whole = not any(one.is_unknown for one in value.walk())
            is_step = value.parts[:1] == (ITSELF,)
            if self._catalog.is_native(value.kind) and is_whole and not is_step:
                self._candidates.setdefault(value.kind, {})[value] = None

    def _completed(self, value: Value) -> Value | None:
        """With another object of its type in place of each whose making was not seen."""
        if value.is_unknown:
            others = self.known.states.get(value.kind) or [*self._candidates.get(value.kind, ())]
            if not others:
                return None
            other = others[0]
            value = other._replace(steps=value.steps or other.steps) if other.operation else other
        parts = [part for part in map(self._completed, value.parts) if part]
        steps = (self._completed(one) for one in value.steps if self._catalog.allows(one))
        if len(parts) < len(value.parts):
            return None
        return value._replace(parts=tuple(parts), steps=tuple(filter(None, steps)))

    def _learned(self, key: str) -> list[Value]:
        calls = (self._completed(sample.call) for sample in self._samples.of(key))
        return [call._replace(kind="") for call in calls if call and self._catalog.allows(call)]

    def _natives(self, owner: str) -> list[Value]:
        """An object of each of a few types, as guesses for this type's or module's calls."""

        def distance(kind: str) -> tuple[bool, int, bool, str]:
            in_common = sum(map(str.__eq__, kind.split("."), owner.split(".")))
            return kind != owner, -in_common, not self._catalog.place(kind), kind

        states = {kind: found[0] for kind, found in self.known.states.items() if found}
        return [states[kind] for kind in sorted(states, key=distance)[:_MOST_NATIVES]]

    async def _probe(self, calls: Iterable[Value], *, whole: bool = False) -> list[Probe]:
        """Those that could be made and did no harm. `whole`: objects, each with its steps."""
        calls = list(dict.fromkeys(calls))
        sources = [self._source(call, whole) for call in calls]
        requests = [request(one, call.operation) for one, call in zip(sources, calls, strict=True)]
        answers = await self._lab.run("probe", requests, _RANK, penalties=self._penalties)
        probes = []
        for call, source, answer in zip(calls, sources, answers, strict=True):
            outcome = answer.outcome
            self._catalog.add(outcome.get("operations", ()))
            if answer.was_tried and not whole:
                self.tried.add(call.operation)
            if answer.fault and not whole:
                self._faults.add([call.operation], answer.fault, source)
            if answer.was_tried and not (answer.fault or outcome.keys() & {"unbuilt", "slow"}):
                result = call._replace(kind=outcome.get("kind", ""))
                error = "" if result.kind else outcome.get("error", "")
                probes.append(Probe(result, error, outcome.get("size")))
        return probes

    def _source(self, call: Value, whole: bool) -> Source:
        if not whole:
            lines = self._writer.call(call, "left")
            return Source([], lines.setup, lines.last, "", lines.modules)
        lines = self._writer.call(Value("\0", (call,)), "left")
        length = f"{call.kind}.__len__"
        is_safe = self._may_guess or bool(self._samples.of(length))
        has_size = is_safe and self._catalog.allows(call_of(length))
        return Source([], lines.setup, lines.last, "len(result)" * has_size, lines.modules)

    def _stages(self, operation: Operation) -> Iterator[list[guesses.Arguments]]:
        """What has been guessed at on a base's object is not guessed at again."""
        if on_base := self.known.on_base(operation):
            return iter([[one.parts[1:] for one in on_base if not one.keywords]])
        if not self._may_guess:
            return iter([])
        return guesses.stages(operation, self._natives(operation["owner"]))

    async def _guess(
        self,
        keys: Sequence[str],
        known: dict[str, list[Value]],
        start: tuple[Value, ...],
    ) -> dict[str, list[Probe]]:
        """Tries the `known` calls of each operation, and guessed arguments after `start`."""
        stages = {key: self._stages(self._catalog.operations[key]) for key in keys}
        found: dict[str, list[Probe]] = {key: [] for key in keys}
        calls, waiting = dict(known), list(keys)
        while waiting:
            for key in waiting:
                guessed = (call_of(key, *start, *one) for one in next(stages[key], ()))
                calls[key] = [*calls.get(key, ()), *guessed]
            waiting = [key for key in waiting if calls[key]]
            for probe in await self._probe(call for key in waiting for call in calls.pop(key)):
                found[probe.call.operation].append(probe)
            waiting = [key for key in waiting if all(one.error for one in found[key])]
        return found

    async def _study_free(self, keys: Sequence[str]) -> None:
        """Functions, constructors and static methods."""
        learned = {key: self._learned(key) for key in keys}
        for key, probes in (await self._guess(keys, learned, ())).items():
            if calls := _best(probes):
                self.known.free[key] = calls
                self._note_objects(calls)

    async def _study_types(self, kinds: Sequence[str]) -> None:
        """In steps that do not depend on which type's answers come first."""
        chosen = await asyncio.gather(*map(self._choose_states, kinds))
        self.known.states.update(zip(kinds, chosen, strict=True))
        lineages = {one: len(self._catalog.lineage(one)) for one in kinds if self.known.states[one]}
        for length in sorted(set(lineages.values())):  # bases first
            studied = [one for one in lineages if lineages[one] == length]
            ranked = await asyncio.gather(*map(self._study, studied))
            self.known.states.update(zip(studied, ranked, strict=True))
        for kind in kinds:
            for state in self.known.states[kind]:
                for calls in self.known.on_state[state].values():
                    self._note_objects(calls)

    async def _choose_states(self, kind: str) -> list[Value]:
        """Neither empty nor large, and made in different ways."""
        candidates = (self._completed(one) for one in self._candidates[kind])
        allowed = [one for one in candidates if one and self._catalog.allows(one)]
        allowed.sort(key=self._awkwardness)
        probes = await self._probe(_varied(allowed, _MOST_CANDIDATES), whole=True)
        probes = [one for one in probes if one.call.kind == kind]
        probes.sort(key=lambda one: (one.size not in (None, *_GOOD_SIZES), one.size == 0))
        ways: dict[tuple[str, tuple[str, ...]], Value] = {}
        for one in probes:
            # Where a type takes any arguments, guessed ones all make the same object.
            parts = tuple(part.kind for part in one.call.parts)
            is_guessed = one.size is None and one.call not in self._from_tests
            ways.setdefault((one.call.operation, () if is_guessed else parts), one.call)
        return list(dict.fromkeys([*ways.values(), *(one.call for one in probes)]))[:MOST_STATES]

    def _awkwardness(self, state: Value) -> tuple[bool, int, bool, int]:
        made = sum(self._catalog.is_native(one.kind) for one in state.walk())
        return state not in self._from_tests, made, not state.operation, abs(state.length() - 40)

    async def _study(self, kind: str) -> list[Value]:
        """Finds the calls that work on a type's objects. Gives those, the most useful first."""
        known, keys = self.known, self._catalog.members(kind)
        states = known.states[kind]
        first = states[0]
        learned = {key: self._learned(key) for key in keys}
        tested = await self._probe(one for key in keys for one in _varied(learned[key], 4))
        found = await self._guess(
            keys, {key: self._moved(key, learned[key], first) for key in keys}, (first,)
        )
        known.on_state[first] = {key: calls for key in keys if (calls := _best(found[key]))}
        # What raised on one object may work on another, so only wrong types are dropped.
        accepted = {
            key: _varied(
                [*_best(found[key]), *(p.call for p in found[key] if p.error != "TypeError")], 6
            )
            for key in keys
        }
        others = [*states[1:], *await self._used(first, found)]
        for state in others:
            probes = await self._probe(
                call for key in keys for call in self._moved(key, accepted[key], state)
            )
            best = {
                key: _best([one for one in probes if one.call.operation == key]) for key in keys
            }
            known.on_state[state] = {key: calls for key, calls in best.items() if calls}
        for probe in tested:
            if not probe.error:
                known.as_tested.setdefault(probe.call.operation, []).append(probe.call)

        def working(state: Value) -> int:
            return sum(bool(calls[0].kind) for calls in known.on_state[state].values())

        return sorted([first, *others], key=working, reverse=True)

    def _moved(self, key: str, calls: Sequence[Value], state: Value) -> list[Value]:
        """The same calls on another object, and some with the values that went into that."""
        values = guesses.own_values(state) if self._may_guess else []
        own = guesses.with_own_values(self._catalog.operations[key], values)
        moved = [call._replace(parts=(state, *call.parts[1:]), kind="") for call in calls]
        moved = _varied(moved, MOST_VARIANTS + 4)
        return [*moved[:1], *(call_of(key, state, *one) for one in own), *moved[1:]]

    async def _used(self, state: Value, found: dict[str, list[Probe]]) -> list[Value]:
        """The object after some calls that may fill it, for a type whose tests leave it empty."""
        if state.steps or not state.operation:
            return []
        steps = []
        for key, probes in found.items():
            member = self._catalog.operations[key]["member"]
            worked = [one.call for one in probes if not one.error]
            takes_values = worked and all(len(call.parts) > 1 for call in worked)
            if takes_values and (member == "__setitem__" or not member.startswith("_")):
                steps.append(
                    [call._replace(parts=(ITSELF, *call.parts[1:])) for call in worked[:3]]
                )
        probes = await self._probe(
            [state, *(state._replace(steps=tuple(s)) for s in steps)], whole=True
        )
        if len(probes) < 2 or probes[0].size in _GOOD_SIZES:
            return []
        if probes[0].size is not None:
            return [max(probes[1:], key=lambda one: one.size or 0).call]
        mixed = tuple(step for one in probes[1:] for step in one.call.steps[:2])
        together = await self._probe([state._replace(steps=mixed[: 2 * _MOST_STEPS])], whole=True)
        return [(together or probes[1:])[0].call]

    async def _retry_members(self, kind: str) -> None:
        for state in self.known.states[kind][:1]:
            calls = self.known.on_state[state]
            missing = [key for key in self._catalog.members(kind) if key not in calls]
            learned = {key: self._moved(key, self._learned(key), state) for key in missing}
            found = await self._guess(missing, learned, (state,))
            calls.update((key, best) for key in missing if (best := _best(found[key])))
