"""Which pairs of calls to race, in each of the three ways of sharing, the likeliest first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from ci_toolkit.agent.explore.values import HOLE, Value
from ci_toolkit.events import Sharing
from ci_toolkit.explore.source import ALSO_SHARED, HELD, SHARED, Pair, replaced
from ci_toolkit.explore.survey import MOST_STATES, Knowledge
from ci_toolkit.run.catalog import Catalog

# A call that writes without a lock races with itself. Other pairs add its readers, first on the
# same object and then anywhere, and at last other paths through the same operations.
SELF_PAIRS, FIRST_PAIRS, OVERLAPS, SECOND_PAIRS, FURTHER_PAIRS = range(1, 6)
_MOST_SHARED_ARGUMENTS = 6  # of one operation


def _change(name: str, text: str) -> Value:
    return Value(text.replace("_", HOLE), (SHARED,) * text.count("_"), name)


# What the other thread does to a container. A write into a bytearray is not among them: that is
# a race on a raw buffer, and the caller's.
CHANGES = {
    "list": (
        _change("list.__setitem__", "_[0] = _[0]"),
        _change("list.extend", "_.extend(_[:4] * 8)"),
        _change("list.clear", "_.clear()"),
    ),
    "dict": (
        _change("dict.update", "_.update({key: None for key in list(_)})"),
        _change("dict.clear", "_.clear()"),
    ),
    "set": (_change("set.clear", "_.clear()"),),
    "bytearray": (_change("bytearray.extend", "_.extend(bytes(1000))"),),
}


@dataclass(frozen=True)
class Round:
    tier: int
    size: int
    pairs: Iterable[Pair]
    apart: bool = False  # each pair in a new process, where nothing has been used yet
    shared_kind: str = ""  # if all its pairs share an object of one type


def _listed(tier: int, pairs: Iterable[Pair], *, apart: bool = False) -> Round:
    distinct = list(dict.fromkeys(pairs))
    return Round(tier, len(distinct), distinct, apart)


def crossed(
    tier: int,
    sharing: Sharing,
    ones: Sequence[Value],
    others: Sequence[Value],
    shared: tuple[Value, ...] = (),
) -> Round:
    """Each with each, in both orders. Every call has had a partner before any has a second."""
    is_square = ones is others

    def pairs() -> Iterator[Pair]:
        for shift in range(is_square, len(others)):
            for place, one in enumerate(ones):
                pair = Pair(sharing, one, others[(place + shift) % len(others)], shared)
                yield from [pair] if is_square else [pair, pair.swapped()]

    size = len(ones) * (len(ones) - 1 if is_square else 2 * len(others))
    return Round(tier, size, pairs(), shared_kind=shared[0].kind if shared else "")


def _on(target: Value, call: Value) -> Value:
    return call._replace(parts=(target, *call.parts[1:]))


def _with_part(call: Value, place: int, part: Value) -> Value:
    return call._replace(parts=(*call.parts[:place], part, *call.parts[place + 1 :]))


def _is_made_anew(state: Value) -> bool:
    return bool(state.operation)


class Planner:
    def __init__(self, catalog: Catalog, known: Knowledge) -> None:
        self._catalog, self._known = catalog, known

    def subjects(self) -> list[str]:
        """Types, and modules for their functions."""
        owners = {self._catalog.operations[key]["owner"] for key in self._known.free}
        return sorted(owners | {kind for kind, states in self._known.states.items() if states})

    def rounds(self, subject: str, sharing: Sharing) -> list[Round]:
        way = {"nothing": self._nothing, "object": self._object, "argument": self._argument}
        return sorted((one for one in way[sharing](subject) if one.size), key=lambda one: one.tier)

    def _states(self, kind: str) -> list[Value]:
        return self._known.states.get(kind, [])

    def _one_of_each(self, state: Value, variant: int = 0) -> list[Value]:
        return [calls[variant % len(calls)] for calls in self._known.on_state[state].values()]

    def _is_inherited(self, call: Value) -> bool:
        """Whether the same code is raced on a base's objects."""
        return bool(self._known.on_base(self._catalog.operations[call.operation]))

    def _each_with_each(
        self, tier: int, sharing: Sharing, calls: Sequence[Value], shared: tuple[Value, ...] = ()
    ) -> Iterator[Round]:
        inherited = [one for one in calls if self._is_inherited(one)]
        own = [one for one in calls if one not in inherited]
        yield crossed(tier, sharing, own, own, shared)
        yield crossed(max(tier, SECOND_PAIRS), sharing, own, inherited, shared)
        yield crossed(FURTHER_PAIRS, sharing, inherited, inherited, shared)

    def _variants(self, subject: str) -> dict[str, list[Value]]:
        """Every call that works, by operation."""
        known, operations = self._known, self._catalog.operations
        found = {key: known.free[key] for key in known.free if operations[key]["owner"] == subject}
        for key in self._catalog.members(subject):
            on_states = [known.on_state[state].get(key, []) for state in self._states(subject)]
            first, *others = on_states or [[]]
            calls = [*first, *known.as_tested.get(key, ()), *(c for o in others for c in o[:2])]
            if calls:
                found[key] = list(dict.fromkeys(calls))
        return found

    def _nothing(self, subject: str) -> Iterator[Round]:
        variants = {
            key: own
            for key, calls in self._variants(subject).items()
            if (own := [one for one in calls if self._has_own_object(one)])
        }
        # For first use. The simplest call comes with the least that was done before it.
        simplest = [
            min(calls, key=lambda one: (not one.kind, one.length())) for calls in variants.values()
        ]
        simplest.sort(key=Value.length)
        firsts = [calls[0] for calls in variants.values()]
        everything = [call for calls in variants.values() for call in calls]
        yield _listed(SELF_PAIRS, (Pair("nothing", one, one) for one in simplest))
        yield _listed(SELF_PAIRS, (Pair("nothing", one, one) for one in everything))
        # One call may set up under a lock what another sets up without.
        uninherited = (one for one in simplest if not self._is_inherited(one))
        yield _listed(FURTHER_PAIRS, (Pair("nothing", one, one) for one in uninherited), apart=True)
        yield from self._each_with_each(FURTHER_PAIRS, "nothing", firsts)
        # A function may set what any other code reads.
        operations = self._catalog.operations
        functions = [
            calls[0]
            for key, calls in self._known.free.items()
            if operations[key]["form"] == "function"
            and (self._catalog.is_native(subject) or operations[key]["owner"] > subject)
        ]
        yield crossed(FURTHER_PAIRS, "nothing", firsts, functions)

    def _has_own_object(self, call: Value) -> bool:
        return not self._catalog.is_on_an_object(call.operation) or _is_made_anew(call.parts[0])

    def _object(self, kind: str) -> Iterator[Round]:
        states = self._states(kind)
        if states and self._catalog.is_shareable(kind):
            yield from self._one_object(kind, states)
        for state in states:
            # An iterator or a view, beside the object that it came from.
            if state.operation and self._catalog.is_on_an_object(state.operation):
                yield from self._family("object", state, state.parts[0], state is states[0])

    def _one_object(self, kind: str, states: Sequence[Value]) -> Iterator[Round]:
        def pair(one: Value, other: Value) -> Pair:
            return Pair("object", _on(SHARED, one), _on(SHARED, other), one.parts[:1])

        known = self._known
        on_objects = [
            calls
            for key, calls in self._variants(kind).items()
            if self._catalog.is_on_an_object(key)
        ]
        yield _listed(SELF_PAIRS, (pair(calls[0], calls[0]) for calls in on_objects))
        yield _listed(SELF_PAIRS, (pair(one, one) for calls in on_objects for one in calls[1:]))
        on_first = known.on_state[states[0]]
        siblings = (both for calls in on_first.values() for both in product(calls[:3], repeat=2))
        own = (both for both in siblings if not self._is_inherited(both[0]))
        yield _listed(FIRST_PAIRS, (pair(one, other) for one, other in own if one != other))
        for number in range(max(MOST_STATES, len(states))):
            state = states[number % len(states)]
            calls = [_on(SHARED, one) for one in self._one_of_each(state, number)]
            tier = FURTHER_PAIRS if number else FIRST_PAIRS
            yield from self._each_with_each(tier, "object", calls, (state,))
        # What works only on the object that a test had for it meets all the rest there.
        partners = [_on(SHARED, one) for one in self._one_of_each(states[0])]
        for key in self._catalog.members(kind):
            works = any(known.on_state[one].get(key, [Value()])[0].kind for one in states)
            for call in known.as_tested.get(key, [])[: not works]:
                tier = SECOND_PAIRS if self._is_inherited(call) else FIRST_PAIRS
                yield crossed(tier, "object", [_on(SHARED, call)], partners, call.parts[:1])

    def _family(
        self, sharing: Sharing, state: Value, parent: Value, is_first: bool
    ) -> Iterator[Round]:
        """`state` was made from `parent`, and may still use it."""
        if not self._can_share(parent):
            return
        tier = SECOND_PAIRS if is_first else FURTHER_PAIRS
        child = replaced(state, parent, SHARED)
        calls = [_on(child, one) for one in self._one_of_each(state)]
        yield _listed(tier, (Pair(sharing, one, one, (parent,)) for one in calls))
        if parent.kind != state.kind or is_first:  # a copy seldom uses its original
            yield crossed(tier, sharing, calls, self._uses(parent), (parent,))

    def _can_share(self, value: Value) -> bool:
        if value.kind in CHANGES:
            return bool(value.parts) and not value.operation
        return bool(self._states(value.kind)) and self._catalog.is_shareable(value.kind)

    def _uses(self, value: Value) -> Sequence[Value]:
        """What another thread may do with it."""
        if value.kind in CHANGES:
            return CHANGES[value.kind]
        state = value if value in self._known.on_state else self._states(value.kind)[0]
        return [_on(SHARED, one) for one in self._one_of_each(state)]

    def _sharings(self, call: Value) -> Iterator[tuple[Value, Value]]:
        """The call with one of its arguments, or of their items, shared. And that one."""
        for place in range(self._catalog.is_on_an_object(call.operation), len(call.parts)):
            argument = call.parts[place]
            if self._can_share(argument):
                yield _with_part(call, place, SHARED), argument
            for inner, item in enumerate(() if argument.operation else argument.parts):
                if self._can_share(item):
                    yield _with_part(call, place, _with_part(argument, inner, SHARED)), item
                    break

    def _argument(self, subject: str) -> Iterator[Round]:
        takers: dict[str, list[tuple[Value, Value]]] = {}  # the first of each operation, by type
        own: list[Pair] = []
        for key, calls in self._variants(subject).items():
            usable = (
                one for one in calls if self._has_own_object(one) or one.parts[0].text == HELD
            )
            by_shape = {
                (taker.shape(1), value.shape(1)): (taker, value)
                for call in reversed(list(usable))
                for taker, value in self._sharings(call)
            }
            ranked = sorted(by_shape.values(), key=lambda both: SHARED not in both[0].parts)
            for kind in dict.fromkeys(value.kind for _, value in ranked):
                of_kind = [both for both in ranked if both[1].kind == kind]
                takers.setdefault(kind, []).append(of_kind[0])
                for taker, value in of_kind[:_MOST_SHARED_ARGUMENTS]:
                    own += self._with_argument(key, taker, value)
        yield _listed(SELF_PAIRS, own)
        for kind, found in takers.items():
            if kind not in CHANGES:
                calls, value = [taker for taker, _ in found], self._states(kind)[0]
                yield crossed(SECOND_PAIRS, "argument", calls, self._uses(value), (value,))
                yield crossed(FURTHER_PAIRS, "argument", calls, calls, (value,))
        for state in self._states(subject):
            # An object may keep what it was given. What it does with a buffer is the caller's.
            given = (
                part
                for call in (state, *state.steps)
                if call.operation
                for _, part in self._sharings(call)
            )
            for part in [one for one in dict.fromkeys(given) if one.kind != "bytearray"][:2]:
                yield from self._family("argument", state, part, state is self._states(subject)[0])

    def _with_argument(self, key: str, taker: Value, value: Value) -> Iterator[Pair]:
        has_own_object = self._has_own_object(taker)
        if value.kind != "bytearray" and has_own_object:
            yield Pair("argument", taker, taker, (value,))
        for change in CHANGES.get(value.kind, ()):
            pair = Pair("argument", taker, change, (value,))
            yield from (pair, pair.swapped())
        if (
            self._catalog.is_on_an_object(key)
            and taker.parts[0].kind == value.kind
            and has_own_object
        ):
            # a.method(b) beside b.method(a), which takes the two locks in both orders.
            forward = _on(ALSO_SHARED, taker)
            backward = _on(SHARED, replaced(taker, SHARED, ALSO_SHARED))
            yield Pair("argument", forward, backward, (value, taker.parts[0]))
