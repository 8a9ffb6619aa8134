"""Keeps what exploring has tried and found, and records it in the run."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from ci_toolkit import events
from ci_toolkit.explore.evidence import Evidence, Race
from ci_toolkit.explore.lab import Answer
from ci_toolkit.explore.sites import Call, Site
from ci_toolkit.findings.memory import Circumstances
from ci_toolkit.redaction import redact
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Result
from ci_toolkit.run.recorder import Blame
from ci_toolkit.wording import counted

_RULE = "==================\n"
# Stored reports may name two operations behind it.
_CASE_ID = re.compile(rf"{events.EXPLORED_PREFIX}(.+)::(nothing|object|argument)(?:\[.+\])?")


class CaseName(NamedTuple):
    """Exploring adds a case to the run for each type or module, and each way of sharing."""

    subject: str
    sharing: events.Sharing

    @classmethod
    def parse(cls, text: str) -> "CaseName | None":
        found = _CASE_ID.fullmatch(text)
        return cls(found[1], cast(events.Sharing, found[2])) if found else None

    def __str__(self) -> str:
        return f"{events.EXPLORED_PREFIX}{self.subject}::{self.sharing}"


@dataclass(frozen=True)
class Misbehaved:
    """Two calls that did, by some schedule, what neither of their orders does."""

    site: Site
    first: Call
    second: Call
    later: tuple[Call, ...]  # the call that showed it afterwards, if they did not themselves
    sharing: events.Sharing
    only_reads: bool
    kind: events.Misbehaviour
    schedule: tuple[events.Step, ...]
    got: str
    allowed: tuple[str, ...]
    promise: str
    memory: str
    stops_in: tuple[str, str] | None  # of Python code: its file's base name, and its function


class Ledger:
    def __init__(self, context: Context, end: float, end_of_checks: float) -> None:
        """What has been found by `end` still gets its reproducer until `end_of_checks`."""
        self._recorder, self.end, self._end_of_checks = context.recorder, end, end_of_checks
        self.compares_threads = context.sanitizer.compares_threads
        self.catalog = context.native_calls.catalog
        self._named = [one for one in context.options.replay.only or () if CaseName.parse(one)]
        self.evidence = Evidence(self._recorder.judge, takes_all=bool(self._named))
        self.pairs: Counter[CaseName] = Counter()
        self.pairs_left_out: Counter[str] = Counter()
        self.names: set[str] = set()  # of the calls that were raced
        self.obstacles: dict[str, str] = {}  # by test: why some of its lines were not raced
        self.faults: dict[tuple[str, ...], events.Incident] = {}
        self.consequences: list[events.Incident] = []
        self.states: dict[str, Site] = {}  # by type: lines that make one, as `shared`
        self.unsafe_types: set[str] = set()
        self.schedules = self.python_calls = self.overlapped = 0

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self.end

    @property
    def may_check(self) -> bool:
        return time.monotonic() < self._end_of_checks

    def holds_secret(self, text: str) -> bool:
        return redact(text, self._recorder.secrets) != text

    def wants(self, subject: str) -> bool:
        """Under `repro`, only what the finding's cases are about is guessed at."""
        cases = filter(None, map(CaseName.parse, self._named))
        return not self._named or any(
            one.subject.split(".")[0] == subject.split(".")[0] for one in cases
        )

    def count(
        self, site: Site, partners: Sequence[Call], sharing: events.Sharing | None = None
    ) -> None:
        for partner in partners:
            self.pairs[CaseName(site.subject, sharing or site.sharing(site.call, partner))] += 1
            self.names.update((site.call.name, partner.name))

    def races_of_twins(self, sites: Sequence[Site], answer: Answer) -> Iterator[Race]:
        """Each call was made by two threads on their own objects, as far as the trial got."""
        start = 0
        for told in answer.outcome.get("calls", []):
            site, part, start = (
                sites[told["line"]],
                answer.between(start, told["log_end"]),
                told["log_end"],
            )
            self.count(site, [site.call], "nothing")
            yield from self.evidence.races_apart(site, part, shares=bool(told.get("shared")))

    def errors(
        self,
        site: Site,
        answer: Answer,
        first: Call,
        second: Call,
        sharing: events.Sharing = "nothing",
    ) -> list[Race]:
        """Of two calls that one thread made."""
        self.count(replace(site, call=first), [second], sharing)
        return self.evidence.errors(site, answer, (first, second), sharing)

    def errors_among(self, site: Site, answer: Answer, calls: Sequence[Call]) -> list[Race]:
        """Of calls that were each made for their own sake."""
        self.count(site, calls[: len(answer.outcome.get("calls", []))], "nothing")
        parts = self.evidence.by_call(answer, calls)
        return [race for call, part in parts for race in self.errors(site, part, call, call)]

    def note_obstacle(self, site: Site, reason: str) -> None:
        if site.origin:
            self.obstacles[site.origin.case.id] = reason

    def note_fault(self, site: Site, calls: Sequence[Call], effect: str) -> None:
        """One that shows in one thread, and so is no race. One example for each set of calls."""
        names = tuple(one.name or one.label for one in calls)
        source = "\n".join([*site.setup, *(one.text for one in calls)])
        if site.origin:
            source = f"# live_0 and so on are as in {site.origin.case.id}\n{source}"
        source = redact(source, self._recorder.secrets)
        if names not in self.faults or len(source) < len(self.faults[names].source):
            self.faults[names] = events.Incident(calls=names, effect=effect, source=source)

    def _shared_types(self, site: Site, first: Call, second: Call) -> tuple[str, ...]:
        """An iterator or a hidden view is locked along with what it was made from."""
        used = [one for one in site.objects if one in second.uses] or site.objects[:1]
        names = [one for one in site.objects if one in first.uses and self._is_part(site, one)]
        names += used[:1]
        if not names or self._is_part(site, names[-1]):
            names += [one for one in site.objects if not self._is_part(site, one)][:1]
        return tuple(dict.fromkeys(self.catalog.type_name(site.kind_of(one)) for one in names))

    def _is_part(self, site: Site, name: str) -> bool:
        return site.things[name]["is_iterator"] or self.catalog.is_hidden(site.kind_of(name))

    def _pair(
        self, found: Race | Misbehaved, script: events.Script | None, why_none: str
    ) -> events.RacedPair:
        site, first, second, sharing = found.site, found.first, found.second, found.sharing
        common = [
            site.things[one] for one in second.uses if one in first.uses and one in site.things
        ]
        receiver = site.things.get(second.receiver)
        changes_container = (
            first != second and receiver is not None and receiver["sort"] == "container"
        )
        has_one_iterator = any(one["is_iterator"] for one in common)  # even an empty one is used up
        exposure: events.Exposure = "shared-object"
        if first.is_private or second.is_private:
            exposure = "private"
        elif sharing == "nothing" or (found.only_reads and not has_one_iterator):
            exposure = "any-caller"
        elif sharing == "argument" or has_one_iterator:
            exposure = "changed-argument"
        tests = (self._recorder.public_id(one.test) for one in (first, second) if one.test)
        has_types = sharing != "nothing" and not changes_container
        given = (one for one in site.objects if one in (*first.uses, *second.uses))
        return events.RacedPair(
            calls=(first.name or first.label, second.name or second.label),
            sharing=sharing,
            exposure=exposure,
            shared=self._shared_types(site, first, second) if has_types else (),
            operands=tuple(sorted({self.catalog.type_name(site.kind_of(one)) for one in given})),
            changes_container=changes_container,
            script=script,
            no_reproducer=why_none,
            replay=(*dict.fromkeys(tests), str(CaseName(site.subject, sharing))),
            schedule=found.schedule,
        )

    def _case(self, found: Race | Misbehaved) -> str:
        case = CaseName(found.site.subject, found.sharing)
        self.pairs[case] = self.pairs[case] or 1
        return str(case)

    def record_race(self, race: Race, script: events.Script | None, why_none: str) -> None:
        pair = self._pair(race, script, why_none)
        pair = pair.model_copy(
            update={
                "meets_in_own_block": race.meets_in_own_block,
                "in_one_thread": race.in_one_thread,
            }
        )
        if race.when_overlapping:
            self.consequences.append(
                events.Incident(calls=pair.calls, effect=race.when_overlapping)
            )
        text = "".join(f"{_RULE}{report.text}\n{_RULE}" for report in race.reports)
        seen = Circumstances(race.python, pair)
        self._recorder.sanitizer_log(text, race.reports, Blame((self._case(race),)), "", seen)

    def record_misbehaviour(
        self, found: Misbehaved, script: events.Script | None, why_none: str
    ) -> None:
        self._recorder.interleaved(
            events.Interleaved(
                test=self._case(found),
                kind=found.kind,
                pair=self._pair(found, script, why_none),
                got=found.got,
                allowed=found.allowed,
                promise=found.promise,
                memory=found.memory,
                in_python=bool(found.stops_in),
            )
        )

    def finish(self) -> None:
        cases = {str(case): count for case, count in sorted(self.pairs.items())}
        # Those that `repro` asked for have had their chance, whatever they are called by now.
        for name, count in (dict.fromkeys(self._named if cases else (), 0) | cases).items():
            result = Result("passed", message=counted(count, "pair"), threaded=True)
            self._recorder.result(Case(name), result, round=1, final=False)
        if self.evidence.set_aside:
            self._recorder.emit(events.SetAside(counts=self.evidence.set_aside))
