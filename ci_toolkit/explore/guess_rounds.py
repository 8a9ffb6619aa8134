"""Guesses at functions, and then at the members of each type of which there is an object."""

from collections import deque
from collections.abc import Iterable, Sequence

from ci_toolkit.agent.explore_messages import Surveyed
from ci_toolkit.explore import examples
from ci_toolkit.explore.budget import Budget
from ci_toolkit.explore.guessing import NO_OBJECT, Guesser, State, thing_of
from ci_toolkit.explore.lab import Station
from ci_toolkit.explore.ledger import Ledger
from ci_toolkit.explore.live import Studied, spot_of
from ci_toolkit.explore.repertoire import Repertoire
from ci_toolkit.explore.reproducing import Reproducer

_OPERATIONS_AT_ONCE = 12  # that one fork guesses at
_GENERATIONS = 3  # an iterator over a view of an object is three deep


class GuessRounds:
    def __init__(self, budget: Budget, ledger: Ledger, guesser: Guesser, share: float) -> None:
        self._budget, self._ledger, self._guesser, self._share = budget, ledger, guesser, share
        self._catalog = ledger.catalog
        self.kinds: set[str] = set()  # whose members are guessed at

    async def run(
        self, repertoire: Repertoire, surveyed: Surveyed, tests: Sequence[Studied]
    ) -> None:
        guesser = self._guesser
        for kind, (text, modules) in repertoire.objects().items():
            guesser.natives[kind] = State.made_by(text, modules, thing_of(kind))
        from_tests = set(guesser.natives)
        for name, kind in surveyed["constants"].items():
            guesser.states.append(State.made_by(name, [name.rpartition(".")[0]], thing_of(kind)))
        free = list(filter(self._ledger.wants, self._catalog.free_operations()))
        for _ in range(_GENERATIONS):
            new = await self._take_new_types(from_tests)
            await self._guess_at([(NO_OBJECT, [one for one in free if one not in guesser.working])])
            if not await self._take_new_types(from_tests) and not new:
                break
        await self._take_new_types(from_tests, with_lone_iterators=True)
        docstrings = (
            (text, name) for name, own in sorted(surveyed["examples"].items()) for text in own
        )
        await self._budget.each(deque(docstrings), self._read, self._share)
        self._leave_to_tests(tests)

    async def _take_new_types(
        self, from_tests: set[str], *, with_lone_iterators: bool = False
    ) -> bool:
        """An iterator that its owner gave is better than one that was made with none."""
        guesser = self._guesser
        for state in sorted(guesser.states, key=_plainness):
            is_lone = all(one["is_iterator"] for one in state.site.things.values())
            if with_lone_iterators or not is_lone:
                guesser.natives.setdefault(state.kind, state)
        new = [
            one
            for kind, one in guesser.natives.items()
            if kind not in self.kinds and self._ledger.wants(kind)
        ]
        self.kinds.update(one.kind for one in new)
        await self._guess_at((one, self._catalog.public_members(one.kind)) for one in new)
        filled = list(
            filter(None, (guesser.filled(one) for one in new if one.kind not in from_tests))
        )
        self._ledger.states |= {
            one.kind: one.site for one in (*new, *filled) if one.name == "shared"
        }
        # What an empty object gives, such as its iterator, has little to show.
        emptier = {one.site.setup[0] for one in filled}
        guesser.states = [one for one in guesser.states if one.site.setup[0] not in emptier]
        await self._guess_at((one, self._catalog.public_members(one.kind)) for one in filled)
        return bool(new)

    async def _guess_at(self, work: Iterable[tuple[State, Sequence[str]]]) -> None:
        size = _OPERATIONS_AT_ONCE
        parts = (
            (one, keys[at : at + size]) for one, keys in work for at in range(0, len(keys), size)
        )
        await self._budget.each(deque(parts), self._study, self._share)

    async def _study(self, station: Station, part: tuple[State, Sequence[str]]) -> None:
        await Reproducer(self._ledger, station).record(
            await self._guesser.study(*part, station.run)
        )

    async def _read(self, station: Station, example: tuple[str, str]) -> None:
        sites = await examples.sites_in(*example, station.run)
        self._guesser.sites += sites

    def _leave_to_tests(self, tests: Sequence[Studied]) -> None:
        """A type that only a test can make is guessed at where one has it."""
        for studied in sorted(tests, key=lambda one: one.case.id):
            for site in studied.sites:
                kind = next(
                    (one for one in map(site.kind_of, site.objects) if one not in self.kinds), ""
                )
                if kind and self._catalog.public_members(kind):
                    self.kinds.add(kind)
                    studied.guess_at[str(spot_of(site))] = kind


def _plainness(state: State) -> tuple[int, int, tuple[str, ...]]:
    return len(state.site.things), len(state.site.setup[-1]), state.site.setup
