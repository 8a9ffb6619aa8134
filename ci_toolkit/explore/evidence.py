"""Decides which of a trial's reports are findings, and names the two calls behind each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ci_toolkit import events
from ci_toolkit.agent.explore.trial_limits import TRIAL_FILE, name_in_frames
from ci_toolkit.explore.lab import Answer
from ci_toolkit.explore.sites import Call, Site
from ci_toolkit.findings import stacks
from ci_toolkit.findings.identity import finding_id, label
from ci_toolkit.findings.judge import Judge, Ruling
from ci_toolkit.findings.memory import Circumstances
from ci_toolkit.run.catalog import Catalog
from ci_toolkit.sanitizer.description import rule_type
from ci_toolkit.sanitizer.model import Report, Stack

# One missing lock makes every writer race with every reader. Beyond this many findings, a type
# adds only those that name a new function.
ALL_FINDINGS = 12

RAW_BUFFER = "explored calls shared a raw buffer, which is for their callers to guard"
FOREIGN = "explored calls shared another library's object, which is for their callers to guard"
MISUSE = "explored calls misused a lock or a thread, as no caller would"
CPYTHONS = "explored calls met a fault of CPython's own"
CUT_OFF = "its trial ended before it was complete"
NO_NEWS = "its explored calls have other findings, or fail in one thread too"

_OF_MISUSE = (None, "mutex", "signal", "thread")  # types of rule
_ADDRESS = re.compile(r" at (0x[0-9a-f]+)")


@dataclass
class Race:
    """Two calls, and what the sanitizer said of them."""

    site: Site
    first: Call
    second: Call
    sharing: events.Sharing
    reports: list[Report]
    python: Mapping[int, events.PythonStack]
    meets_in_own_block: bool = False
    only_reads: bool = False
    in_one_thread: bool = False
    when_overlapping: str = ""  # what the calls then did, if they did harm
    schedule: tuple[events.Step, ...] = ()


def _address(report: Report) -> int:
    found = _ADDRESS.search(report.accesses[0].title) if report.accesses else None
    return int(found[1], 16) if found else 0


def _functions(report: Report) -> set[str]:
    frames = map(stacks.telling_frame, report.accesses)
    return {label(frame) for frame in frames if frame and frame.origin == "code"}


def _raw_memory(
    answer: Answer, calls: Sequence[Call], first: Call, second: Call
) -> Iterator[list[int]]:
    """The extents that no lock of the project's could guard between these two calls."""
    outcome = answer.outcome
    yield from outcome.get("buffers", ())
    asking = (calls[one["line"]] for one in outcome.get("calls", ()) if one.get("exported"))
    if {first, second}.intersection(asking):
        yield from outcome.get("watched", ())
    if not set(first.uses) & set(second.uses):
        yield from outcome.get("overlaps", ())


def why_not_followed(report: Report, ruling: Ruling) -> str:
    """Nobody wrote these pairs, so only a fault that the project can fix is of use."""
    if ruling.standing == "set aside":
        return ruling.reason
    if not report.is_crash and rule_type(report.kind, report.tool) in _OF_MISUSE:
        return MISUSE
    if not (report.is_crash or report.complete):
        return CUT_OFF
    return CPYTHONS if ruling.role == "interpreter" else ""


class Evidence:
    def __init__(self, judge: Judge, *, takes_all: bool) -> None:
        self._judge, self._takes_all = judge, takes_all
        self.set_aside: Counter[str] = Counter()
        self.racing: set[frozenset[str]] = set()  # the names of two calls
        self.leading: set[str] = set()  # of those, the ones that went first
        self._sharings: dict[str, float] = {}  # the least that each finding has needed
        self._findings = defaultdict[str, set[str]](set)  # by subject
        self._functions = defaultdict[str, set[str]](set)

    def is_riddled(self, site: Site) -> bool:
        """Never of an iterator, which has few operations, and whose fix is easy to miss."""
        is_full = len(self._findings[site.subject]) >= ALL_FINDINGS
        return is_full and not (self._takes_all or site.is_walk)

    def followed(self, answer: Answer) -> Iterator[Report]:
        """The reports that may be findings. It counts the others."""
        for report, ruling in answer.ruled:
            if reason := why_not_followed(report, ruling):
                self.set_aside[reason] += 1
            else:
                yield report

    def _is_the_callers(
        self, report: Report, raw: Iterable[list[int]], site: Site, second: Call
    ) -> str:
        """Whether the memory is that of an operand which is not the project's."""
        address = _address(report)
        if any(start <= address < end for start, end in raw):
            return RAW_BUFFER
        sorts = {site.things[name]["sort"] for name in second.uses if name in site.things}
        if "other" not in sorts:
            return ""
        owners = self._judge.owners
        frames = stacks.written_frames(report.allocation) if report.allocation else []
        is_made_elsewhere = report.allocation and owners.role(owners.nearest(frames)) != "project"
        is_in_it = report.holder.rpartition(".")[2] in (
            one["kinds"][0] for one in site.things.values() if one["sort"] == "other"
        )
        is_iterator = any(one["is_iterator"] for one in site.things.values())
        return FOREIGN if not is_iterator and (is_made_elsewhere or is_in_it) else ""

    def partners_in(self, answer: Answer, calls: Iterable[Call]) -> set[Call]:
        """Those behind any report, with news or without."""
        by_frame = {name_in_frames(one.text): one for one in calls}
        accesses = (stack for report, _ in answer.ruled for stack in report.accesses)
        return {call for one in accesses if (call := _call_behind(one, answer, by_frame))}

    def by_call(self, answer: Answer, calls: Sequence[Call]) -> Iterator[tuple[Call, Answer]]:
        """Each report with the call that gave it. One that has no Python frame ended the last."""
        by_frame = {name_in_frames(one.text): one for one in calls}
        last = calls[min(len(answer.outcome.get("calls", [])), len(calls) - 1)]
        for ruled in answer.ruled:
            own = (_call_behind(stack, answer, by_frame) for stack in ruled[0].accesses[:1])
            yield next(own, None) or last, replace(answer, ruled=[ruled])

    def races(
        self, site: Site, answer: Answer, calls: Sequence[Call], *, with_faults: bool = False
    ) -> list[Race]:
        """Those with news, among the `calls` that were made."""
        by_frame = {name_in_frames(one.text): one for one in calls}
        found: dict[tuple[Call, Call], Race] = {}
        for report in self.followed(answer):
            both = [_call_behind(one, answer, by_frame) or site.call for one in report.accesses]
            first, second = sorted(
                [*both, site.call, site.call][:2], key=lambda one: one != site.call
            )
            raw = _raw_memory(answer, calls, first, second)
            if report in answer.faults and not with_faults:
                self.set_aside[NO_NEWS] += 1
            elif reason := self._is_the_callers(report, raw, site, second):
                self.set_aside[reason] += 1
            elif self.is_news(site, report, sharing := site.sharing(first, second), first, second):
                python = _with_tests_frames(answer.python, by_frame)
                race = found.setdefault(
                    (first, second), Race(site, first, second, sharing, [], python)
                )
                race.reports.append(report)
                race.meets_in_own_block |= _address(report) in answer.outcome.get("own_blocks", ())
        return list(found.values())

    def races_apart(self, site: Site, answer: Answer, *, shares: bool) -> list[Race]:
        """Of the call with itself, on separate objects. If it `shares` some, globals count."""
        reports = []
        for report in self.followed(answer):
            if report in answer.faults or (shares and not report.variable):
                self.set_aside[NO_NEWS] += 1
            elif self.is_news(site, report, "nothing", site.call):
                reports.append(report)
        python = _with_tests_frames(answer.python, {})
        is_own = any(_address(one) in answer.outcome.get("own_blocks", ()) for one in reports)
        return [Race(site, site.call, site.call, "nothing", reports, python, is_own)] * bool(
            reports
        )

    def errors(
        self,
        site: Site,
        answer: Answer,
        pair: tuple[Call, Call],
        sharing: events.Sharing,
        *,
        at_once: bool = False,
    ) -> list[Race]:
        """Of a sanitizer that needs no second thread."""
        reports = self.followed(answer)
        news = [one for one in reports if self.is_news(site, one, sharing, *pair, by_luck=at_once)]
        python = _with_tests_frames(answer.python, {name_in_frames(c.text): c for c in pair})
        return [
            Race(site, *pair, sharing, [one], python, in_one_thread=not at_once) for one in news
        ]

    def is_news(
        self,
        site: Site,
        report: Report,
        sharing: events.Sharing,
        *calls: Call,
        by_luck: bool = False,
    ) -> bool:
        """A known finding is news with less shared, from public calls, or without luck."""
        self.racing.add(frozenset(one.name for one in calls))
        self.leading.add(site.call.name)
        name, functions, subject = finding_id(report), _functions(report), site.subject
        needs: float = events.SHARINGS.index(sharing) + 3 * any(one.is_private for one in calls)
        needs += 3 * by_luck
        if needs and all(site.things[one]["is_iterator"] for one in site.objects):
            needs += 0.5  # the same with its owner at hand tells whose bug it is
        is_more_of_it = self.is_riddled(site) and functions <= self._functions[subject]
        if needs >= self._sharings.get(name, 0 if is_more_of_it and needs else 9):
            self.set_aside[NO_NEWS] += 1
            return False
        self._sharings[name] = needs
        self._findings[subject].add(name)
        self._functions[subject] |= functions
        return True


def _call_behind(stack: Stack, answer: Answer, by_frame: Mapping[str, Call]) -> Call | None:
    listed = (answer.python[token] for token in stack.tokens if token in answer.python)
    frames = (frame for one in listed for frame in one.frames if frame.file == TRIAL_FILE)
    return next((by_frame[one.function] for one in frames if one.function in by_frame), None)


def _with_tests_frames(
    python: Mapping[int, events.PythonStack], by_frame: Mapping[str, Call]
) -> dict[int, events.PythonStack]:
    """A trial's line stands for the line of the test that it was taken from."""

    def mended(frames: Sequence[events.PythonFrame]) -> Iterator[events.PythonFrame]:
        for frame in frames:
            if frame.file == TRIAL_FILE:
                call = by_frame.get(frame.function)
                yield from [call.place] if call and call.place else []
                return
            yield frame

    return {
        t: one.model_copy(update={"frames": tuple(mended(one.frames))}) for t, one in python.items()
    }


def named_by_stacks(race: Race, catalog: Catalog) -> Race:
    """A call that reaches the project through other code is named for where it got to."""
    # A report has the later access first, and the site's call is made first.
    keys = [Circumstances(race.python).python_of(one).call for one in race.reports[0].accesses]
    first, second = (
        call if call.name or not key else replace(call, name=catalog.name(key))
        for call, key in (
            (race.first, keys[-1] if keys else ""),
            (race.second, next(iter(keys), "")),
        )
    )
    return replace(race, first=first, second=second)
