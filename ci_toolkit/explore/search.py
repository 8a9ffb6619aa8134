"""Races the pairs of one case, and turns what shows into findings with checked reproducers."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from ci_toolkit.agent.explore.values import Value
from ci_toolkit.agent.messages import Mode
from ci_toolkit.events import PythonStack
from ci_toolkit.explore import reproducers
from ci_toolkit.explore.lab import CHECKING, Answer, Faults, Lab, is_fault, request
from ci_toolkit.explore.pairs import FIRST_PAIRS, FURTHER_PAIRS, OVERLAPS, SECOND_PAIRS, Round
from ci_toolkit.explore.source import HELD, Pair, Source, Writer
from ci_toolkit.findings.identity import finding_id, label
from ci_toolkit.findings.judge import Ruling
from ci_toolkit.findings.stacks import telling_frame
from ci_toolkit.run.catalog import Catalog
from ci_toolkit.sanitizer.known_code import known
from ci_toolkit.sanitizer.matching import rule_type
from ci_toolkit.sanitizer.model import Report

# One missing lock makes every writer race with every reader. Beyond this many findings, a case
# adds only those that name a new function, and no longer pairs calls that have both raced.
ALL_FINDINGS = 12
RACED_OVERLAPS, FIRST_OVERLAPS, LAST_OVERLAPS = 4, 24, 76  # of each case
_SMALLEST_WAVE, _LARGEST_WAVE = 120, 1920
_MOST_CHECKS = 3  # of one finding, each with another pair
_OVERLAP_CHECKS = 3
_CALM = 100_000  # how far a case without a race stands back within the later tiers
NOT_REBUILT = "Its object cannot be rebuilt from source."
NOT_ALONE = "It did not show when its two calls were made in a new process."
NOT_ALWAYS = "It shows only when the calls overlap, and not every time."
NOT_CHECKED = "The time ran out before one could be checked."

ALREADY_RACED = "both calls had already raced"
RIDDLED = "what they share already has many findings"
OUT_OF_TIME = "the time ran out"
FAULT_ALONE = "a call crashes, blocks or does not end, in one thread too"
WAITS = "one call waits for what the other holds"
NOT_BUILT = "its objects could not be made again"

RAW_BUFFER = "explored calls shared a raw buffer, which is for their callers to guard"
MISUSE = "explored calls misused a lock or a thread, as no caller would"
CPYTHONS = "explored calls met a fault of CPython's own"
CUT_OFF = "its trial ended before it was complete"
NO_NEWS = "its explored calls have other findings, fail in one thread too, or did not show it again"


@dataclass(frozen=True)
class Race:
    pair: Pair
    reports: Sequence[Report]
    python: Mapping[int, PythonStack]
    reproducer: str = ""
    no_reproducer: str = ""  # why
    meets_in_own_block: bool = False


@dataclass(frozen=True)
class Mishap:
    """A crash or deadlock of two calls that overlap."""

    pair: Pair
    effect: str
    reproducer: str = ""


@dataclass(frozen=True)
class Tools:
    catalog: Catalog
    writer: Writer
    lab: Lab
    faults: Faults
    seed: int

    def names(self, pair: Pair) -> tuple[str, ...]:
        calls = (pair.first, pair.second)
        return tuple(
            self.catalog.name(one.operation) if one.operation else one.kind for one in calls
        )


def uses_raw_buffer(pair: Pair, answer: Answer) -> bool:
    """Whoever asks for an argument's buffer gets raw memory, which its callers have to guard."""
    if pair.shared and any(map(known("cython", "view-writes").match, pair.operations)):
        return True
    return bool(answer.outcome.get("exported")) and pair.sharing == "argument"


def why_not_followed(report: Report, ruling: Ruling) -> str:
    """Nobody wrote these calls, so only a race or a crash that the project can fix is of use."""
    if ruling.standing == "set aside":
        return ruling.reason
    if not (report.is_crash or rule_type(report.kind) in ("race", "deadlock")):
        return MISUSE
    if not (report.is_crash or report.complete):
        return CUT_OFF
    return CPYTHONS if ruling.role == "interpreter" else ""


def _functions(report: Report) -> set[str]:
    frames = (telling_frame(stack) for stack in report.accesses)
    return {label(frame) for frame in frames if frame and frame.origin == "code"}


@dataclass
class _Cover:
    """The findings that a case has, and so which are news."""

    is_complete: bool
    ids: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)

    @property
    def is_full(self) -> bool:
        return len(self.ids) >= ALL_FINDINGS and not self.is_complete

    def take(self, report: Report) -> bool:
        name, functions = finding_id(report), _functions(report)
        if name in self.ids or (self.is_full and functions <= self.functions):
            return False
        self.ids.add(name)
        self.functions |= functions
        return True


class Search:
    def __init__(
        self,
        tools: Tools,
        rounds: Sequence[Round],
        found: Callable[[Race], None],
        advanced: Callable[[], None],
        *,
        only: frozenset[str] | None = None,
        behind: int = 0,
    ) -> None:
        """With `only`, the pairs of just those operations, and all their findings.

        Within a tier, the case that has tried the fewest pairs goes on. `behind` counts as tried.
        """
        self.planned = sum(one.size for one in rounds)
        self.tried = self.overlapped = 0
        self.left_out: Counter[str] = Counter()
        self.covered: set[str] = set()
        self.met_themselves: set[str] = set()
        self.racing: set[str] = set()  # operations
        self.consequences: list[Mishap] = []  # of pairs that raced
        # What only overlapping showed. It counts if taking turns does not explain it.
        self.overlap_races: list[Race] = []
        self.mishaps: list[Mishap] = []
        self._tools, self._rounds, self._only = tools, rounds, only
        self._found, self._advanced, self._behind = found, advanced, behind
        self._cover = _Cover(is_complete=only is not None)
        self._seen: set[int] = set()
        self._raced_calls: set[Value] = set()
        self._checks: Counter[str] = Counter()
        self._penalties: Counter[str] = Counter()
        self._raced: list[Pair] = []
        self._passed: list[Pair] = []

    @property
    def is_riddled(self) -> bool:
        return self._cover.is_full

    async def run_tier(self, tier: int, is_riddled: Callable[[str], bool]) -> None:
        """More pairs on an object of a riddled type would only show more of the same bug."""
        for one in (one for one in self._rounds if one.tier == tier):
            if is_riddled(one.shared_kind) or (tier == FURTHER_PAIRS and self.is_riddled):
                self.left_out[RIDDLED] += one.size
            else:
                await self._take_turns(one)

    async def finish(self, is_riddled: Callable[[str], bool]) -> None:
        await self._overlap(self._raced[:RACED_OVERLAPS], FIRST_OVERLAPS, OVERLAPS)
        for tier in (SECOND_PAIRS, FURTHER_PAIRS):
            await self.run_tier(tier, is_riddled)
        await self._overlap([], LAST_OVERLAPS, FURTHER_PAIRS + 1)
        if rest := self.planned - self.done:
            self.left_out[OUT_OF_TIME] += rest

    @property
    def done(self) -> int:
        return self.tried + self.left_out.total()

    def _worth_trying(self, round: Round) -> Iterator[Pair]:
        for pair in round.pairs:
            is_wanted = self._only is None or self._only == set(pair.operations)
            if not is_wanted or (key := hash((pair, round.apart))) in self._seen:
                self.planned -= 1
            elif (
                self._cover.is_full
                and {pair.first, pair.second} <= self._raced_calls
                and (pair.first != pair.second)
            ):
                self.left_out[ALREADY_RACED] += 1
            else:
                self._seen.add(key)
                yield pair

    async def _run(
        self, mode: Mode, pairs: Sequence[Pair], rank: tuple[int, int], *, apart: bool = False
    ) -> list[Answer]:
        # The first call has worked alone, so a fault is the second's.
        requests = [request(self._tools.writer.pair(one), one.operations[-1]) for one in pairs]
        penalties = None if rank == CHECKING else self._penalties
        return await self._tools.lab.run(mode, requests, rank, apart=apart, penalties=penalties)

    def _races(self, pair: Pair, answer: Answer) -> list[Report]:
        """The reports to follow up. It counts the others."""
        is_raw = uses_raw_buffer(pair, answer)
        reasons = [RAW_BUFFER if is_raw else why_not_followed(*one) for one in answer.ruled]
        self._tools.lab.set_aside.update(filter(None, reasons))
        return [one for (one, _), why in zip(answer.ruled, reasons, strict=True) if not why]

    def _count_unlisted(self, reports: Iterable[Report], listed: Collection[str]) -> None:
        unlisted = (one for one in reports if finding_id(one) not in listed)
        self._tools.lab.set_aside.update(NO_NEWS for _ in unlisted)

    async def _take_turns(self, round: Round) -> None:
        """In waves, each chosen by what the earlier ones showed, and so alike in every run."""
        pairs, size = self._worth_trying(round), _SMALLEST_WAVE
        while self._tools.lab.has_time and (wave := list(islice(pairs, size))):
            is_calm = round.tier > FIRST_PAIRS and not self.racing
            rank = (round.tier, self._behind + _CALM * is_calm + self.tried)
            answers = await self._run("turns", wave, rank, apart=round.apart)
            promised = _Cover(self._cover.is_complete, {*self._cover.ids}, {*self._cover.functions})
            checks, shown = [], []
            for pair, answer in zip(wave, answers, strict=True):
                reports = self._races(pair, answer)
                shown += reports
                self._count(pair, answer, bool(reports))
                fresh = [one for one in reports if self._checks[finding_id(one)] < _MOST_CHECKS]
                if news := [one for one in fresh if promised.take(one)]:
                    self._checks.update(map(finding_id, news))
                if news or (answer.fault and not reports):
                    checks.append(self._check(pair, answer, news))
            for race in filter(None, await asyncio.gather(*checks)):
                if kept := [one for one in race.reports if self._cover.take(one)]:
                    self._raced.append(race.pair)
                    self._found(replace(race, reports=kept))
            self._count_unlisted(shown, self._cover.ids)
            self._advanced()
            size = _SMALLEST_WAVE if checks else min(size * 2, _LARGEST_WAVE)

    def _count(self, pair: Pair, answer: Answer, has_raced: bool) -> None:
        if not answer.was_tried:
            self.left_out[FAULT_ALONE if self._tools.lab.has_time else OUT_OF_TIME] += 1
        elif "error" in answer.outcome:
            self.left_out[NOT_BUILT] += 1
        elif has_raced or not answer.fault:
            self.tried += 1
            self.covered.update(pair.operations)
            if pair.first.operation == pair.second.operation:
                self.met_themselves.add(pair.first.operation)
            # A crash would lose the word that a raw buffer was used, so those do not overlap.
            if not has_raced and not uses_raw_buffer(pair, answer):
                self._passed.append(pair)
            elif has_raced and not answer.fault:
                self.racing.update(pair.operations)
                self._raced_calls.update((pair.first, pair.second))

    async def _check(self, pair: Pair, answer: Answer, news: Sequence[Report]) -> Race | None:
        if (race := await self._confirm(pair, answer, news)) is None:
            return None
        # What an earlier round left in a lasting object may crash the next, with no thread's help.
        if any(map(is_fault, race.reports)) and await self._fails_alone(race.pair):
            race = replace(race, reports=[one for one in race.reports if not is_fault(one)])
        return replace(race, meets_in_own_block="own_block" in answer.outcome)

    async def _confirm(self, pair: Pair, answer: Answer, news: Sequence[Report]) -> Race | None:
        tools = self._tools
        if answer.fault:
            (alone,) = await self._run("alone", [pair], CHECKING)
            if alone.fault:
                tools.faults.add(pair.operations, alone.fault, tools.writer.pair(pair))
            if not news:
                waits = answer.outcome.get("fault") == "blocked" and not alone.fault
                self.left_out[WAITS if waits else FAULT_ALONE] += 1
            if alone.fault or not alone.was_tried or not news:
                return None
        if any(
            value.text == HELD
            for call in (*pair.shared, pair.first, pair.second)
            for value in call.walk()
        ):
            return Race(pair, news, answer.python, no_reproducer=NOT_REBUILT)
        wanted = set(map(finding_id, news))
        for simpler in _simpler(pair):
            race = await self._reproduce(simpler)
            if race and wanted <= set(map(finding_id, race.reports)):
                return race
        if (race := await self._reproduce(pair)) is None:
            return Race(pair, news, answer.python, no_reproducer=NOT_CHECKED)
        if race.reports:
            return race
        # A crash may be the work of an earlier pair in the same process.
        races = [one for one in news if not one.is_crash]
        return Race(pair, races, answer.python, no_reproducer=NOT_ALONE)

    async def _script(self, pair: Pair, *, at_once: bool) -> tuple[str, Answer]:
        tools, writes_files = self._tools, False
        source, names = tools.writer.pair(pair), tools.names(pair)
        while True:
            text, test = reproducers.write(
                source, names, pair.sharing, at_once=at_once, writes_files=writes_files
            )
            script = request(Source([], [], text, f"{test}()", source.modules), "")
            (answer,) = await tools.lab.run("script", [script], CHECKING)
            if writes_files or "wrote" not in answer.outcome:
                return text, answer
            writes_files = True

    async def _reproduce(self, pair: Pair) -> Race | None:
        """What its reproducer shows in a new process. None if no time is left to run that."""
        text, answer = await self._script(pair, at_once=False)
        reports = [] if "error" in answer.outcome else self._races(pair, answer)
        return Race(pair, reports, answer.python, text) if answer.was_tried else None

    async def _overlap(self, raced: Sequence[Pair], others: int, tier: int) -> None:
        lab, rank = self._tools.lab, (tier, 0)
        calm = [pair for pair in self._passed if self.racing.isdisjoint(pair.operations)]
        # A call with itself, and two objects crosswise, are the likeliest.
        random.Random(self._tools.seed).shuffle(calm)
        calm.sort(key=lambda pair: (len(pair.shared) < 2, len(set(pair.operations))))
        chosen = dict.fromkeys([*calm[: others // 2], *calm[-others // 2 :]])
        calm, self._passed = list(chosen), [pair for pair in self._passed if pair not in chosen]
        if not lab.has_time:
            return
        self._penalties, penalties = Counter(), self._penalties
        answers = await self._run("overlap", raced, rank, apart=True)
        answers += await self._run("overlap", calm, rank)
        self._penalties = penalties
        self.overlapped += sum(answer.was_tried for answer in answers)
        shown = {finding_id(report) for race in self.overlap_races for report in race.reports}
        cover = _Cover(self._cover.is_complete, self._cover.ids | shown)
        for pair, answer in zip([*raced, *calm], answers, strict=True):
            if answer.fault and await self._fails_alone(pair):
                continue
            reports = [one for one in self._races(pair, answer) if not one.is_crash]
            if pair in raced:
                self.consequences += [Mishap(pair, _effect(answer))] * bool(answer.fault)
            elif news := [one for one in reports if cover.take(one)]:
                self.overlap_races.append(
                    await self._reproduce_overlap(Race(pair, news, answer.python))
                )
            elif answer.fault and not reports and not self._has_mishap(pair):
                await self._note_mishap(pair, answer)
            self._count_unlisted(reports, cover.ids)

    def _has_mishap(self, pair: Pair) -> bool:
        races = (race.pair for race in self.overlap_races)
        known = (*races, *(one.pair for one in self.mishaps))
        return any({*one.operations} == {*pair.operations} for one in known)

    async def _fails_alone(self, pair: Pair) -> bool:
        """Repeated in one thread, in either order. A fault is listed apart."""
        tools, orders = self._tools, [pair, pair.swapped()]
        answers = await self._run("repeated", orders, CHECKING, apart=True)
        for order, answer in zip(orders, answers, strict=True):
            if any(map(is_fault, answer.reports)):
                tools.faults.add(order.operations, answer.fault, tools.writer.pair(order))
        return any(answer.fault or not answer.was_tried for answer in answers)

    async def _reproduce_overlap(self, race: Race) -> Race:
        wanted = set(map(finding_id, race.reports))
        for _ in range(_OVERLAP_CHECKS):
            text, answer = await self._script(race.pair, at_once=True)
            shown = [report for report in answer.reports if finding_id(report) in wanted]
            if wanted != set(map(finding_id, shown)):
                return replace(race, no_reproducer=NOT_ALWAYS)
        return Race(race.pair, shown, answer.python, text)

    async def _note_mishap(self, pair: Pair, answer: Answer) -> None:
        """If it happens again in a new process, since an earlier pair may have caused it."""
        for _ in range(_OVERLAP_CHECKS):
            text, again = await self._script(pair, at_once=True)
            if again.outcome.get("fault") == answer.outcome.get("fault") and again.fault:
                break
        else:
            again, text = (await self._run("overlap", [pair], CHECKING))[0], ""
        if crashes := [one for one in self._races(pair, again) if one.is_crash]:
            self.overlap_races.append(
                Race(pair, crashes, again.python, text, "" if text else NOT_ALWAYS)
            )
        elif again.fault and again.outcome.get("fault") in ("blocked", "crashed"):
            self.mishaps.append(Mishap(pair, _effect(again), text))


def _effect(answer: Answer) -> str:
    """Of two calls that overlap, and that do no harm one after the other."""
    return "deadlocked" if answer.outcome.get("fault") == "blocked" else answer.fault


def _simpler(pair: Pair) -> Iterator[Pair]:
    """The same calls with less shared, and with less done beforehand."""
    if pair.shared and all(value.operation or value.parts for value in pair.shared):
        yield pair.unshared()
    if any(value.steps for value in pair.shared):
        yield pair._replace(shared=tuple(value._replace(steps=()) for value in pair.shared))
