"""One race, one finding: gathers reports in any order and gives the same result."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from ci_toolkit.events import Exploration, RacedPair, SanitizerLog
from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.findings.bugs import find_bugs
from ci_toolkit.findings.former_ids import former_ids
from ci_toolkit.findings.identity import functions, id_of
from ci_toolkit.findings.ids_by_file import IdsByFile, Sites
from ci_toolkit.findings.judge import Judge, Ruling
from ci_toolkit.findings.known_bugs import KnownBugs, touched
from ci_toolkit.findings.memory import Circumstances, Face, face_of
from ci_toolkit.findings.model import Bug, Finding, Status
from ci_toolkit.findings.owners import ROLE_ORDER
from ci_toolkit.findings.stacks import telling_frame
from ci_toolkit.report.document import REPORT_FILE
from ci_toolkit.report.exploring import preference, with_pair
from ci_toolkit.report.phrases import clipped, repro_command
from ci_toolkit.report.places import Places, readable_memory, shown_file
from ci_toolkit.report.runs import Run
from ci_toolkit.sanitizer.model import Frame, Report
from ci_toolkit.sanitizer.tokens import text_without_tokens

MAX_FINDINGS = 5_000
MAX_LOCATIONS = 100
MAX_TEXTS = 200  # findings that also carry a report's own text
MAX_TEXT_CHARACTERS = 64_000
MAX_PRECEDING_TESTS = 5_000

_TESTS_WITH_HISTORY = 3
_LOGS_NAMED = 5
_SHARING_ORDER = ("nothing", None, "object", "argument")  # None: a test's own threads showed it
_STATUS_ORDER = ("new", "known", "unverified")


@dataclass(frozen=True)
class Sighting:
    """Where a report was read. A raw log has only a name."""

    log: str
    run: Run | None = None
    event: SanitizerLog | None = None


class _Example(NamedTuple):
    """The report that stands for all of a finding's: the one with the lowest rank."""

    rank: tuple[Any, ...]
    report: Report
    seen: Circumstances
    face: Face | None
    ruling: Ruling


@dataclass
class _Tally:
    example: _Example
    on_top: set[str]
    locations: set[Frame]
    sightings: list[Sighting]
    faces: set[Face]
    cut_off: int
    leaked_bytes: int
    former: set[tuple[str, Sites]] = field(default_factory=set)
    count: int = 1

    @property
    def pair(self) -> RacedPair | None:
        """The best of those with which exploring showed it."""
        pairs = (one.event.pair for one in self.sightings if one.event and one.event.pair)
        return min(pairs, key=preference, default=None)

    def absorb(self, other: "_Tally") -> None:
        if other.example.rank < self.example.rank:
            self.example = other.example
        self.faces |= other.faces
        self.on_top &= other.on_top
        self.count += other.count
        self.cut_off += other.cut_off
        self.leaked_bytes += other.leaked_bytes
        self.locations |= other.locations
        self.former |= other.former
        last = self.sightings[-1]  # all reports of one log share theirs
        self.sightings += [one for one in other.sightings if one is not last]


class FindingSet:
    def __init__(self, judge: Judge, earlier: Baseline | None) -> None:
        """Findings keep the ids that they have in `earlier`."""
        self.left_out = 0  # reports beyond MAX_FINDINGS
        self.hits: Counter[str] = Counter()  # by suppression rule
        self.set_aside: Counter[str] = Counter()  # by reason
        self.shown_by = defaultdict[str, list[str]](list)  # findings by run, once finished
        self.judge, self._earlier = judge, earlier.by_id if earlier else {}
        self.ids = IdsByFile(self._earlier, judge.owners)
        self._tallies: dict[tuple[str, Sites], _Tally] = {}
        self._file_key = cache(lambda file: judge.owners.file_key(shown_file(file)))
        self.places = Places(judge.owners)
        self._redact = self.places.redact

    @property
    def examples(self) -> list[Report]:
        return [tally.example.report for tally in self._tallies.values()]

    def add(self, report: Report, sighting: Sighting, seen: Circumstances) -> None:
        ruling = self.judge.rule_on(report, seen)
        if ruling.standing in ("suppressed", "set aside"):
            (self.hits if ruling.standing == "suppressed" else self.set_aside)[ruling.reason] += 1
            return
        accesses, face = report.accesses, face_of(report, seen, self.judge.types)
        telling = list(map(telling_frame, accesses))
        # The best report stands for all, and one that is verified makes the finding so.
        rank = (
            ruling.standing == "unverified",
            not report.complete,
            -report.leaked_bytes,
            ROLE_ORDER.index(ruling.role),
            not (seen.pair and seen.pair.meets_in_own_block),
            preference(seen.pair) if seen.pair else (),  # a test's own threads come first
            sum(not seen.python_of(stack).frames for stack in accesses),
            [frame or () for frame in telling],
            report.lines,
        )
        key = id_of(report, accesses, telling), self._sites(telling)
        tally = _Tally(
            example=_Example(rank, report, seen, face, ruling),
            on_top={stack.frames[0].function for stack in accesses if stack.frames},
            locations=set(filter(None, telling)),
            sightings=[sighting],
            faces={face} if face else set(),
            cut_off=int(not report.complete),
            leaked_bytes=report.leaked_bytes,
        )
        if self._earlier:
            tally.former = {(one, self._sites(at)) for one, at in former_ids(report)} - {key}
        if key in self._tallies:
            self._tallies[key].absorb(tally)
        elif len(self._tallies) < MAX_FINDINGS:
            self._tallies[key] = tally
        else:
            self.left_out += 1

    def _sites(self, telling: Sequence[Frame | None]) -> Sites:
        own = (one for one in telling if one and one.origin == "code" and one.name and one.line)
        return tuple(sorted({(frame.name, self._file_key(frame.file)) for frame in own}))

    def finish(
        self, known: KnownBugs | None, rounds: int, explored: Exploration | None
    ) -> tuple[list[Bug], list[Finding]]:
        """What the user can fix comes first. `known` is of the baseline, if there is one."""
        variants: dict[str, dict[Sites, _Tally]] = {}
        for (shared, sites), tally in self._tallies.items():
            variants.setdefault(shared, {})[sites] = tally
        findings, tallies = [], {}
        for shared, by_sites in variants.items():
            _absorb_vague(by_sites)
            for sites, name in self.ids.name(shared, by_sites).items():
                tally = tallies[name] = by_sites[sites]
                for run_id in {one.run.record.id for one in tally.sightings if one.run}:
                    self.shown_by[run_id].append(name)
                former = {*filter(None, starmap(self.ids.earlier_id, tally.former))}
                earlier = [name] * bool(self.ids.earlier_id(shared, sites)) + sorted(former)
                # Faces go by names alone, which a race in another file may share.
                is_elsewhere = not earlier and shared in self._earlier
                is_known = not is_elsewhere and known and known.knows(earlier, tally.faces)
                finding = self._finding(name, tally, rounds, "known" if is_known else "new")
                finding = finding.model_copy(update={"former_ids": tuple(sorted(former - {name}))})
                findings.append(with_pair(finding, tally.pair, explored))
        findings.sort(key=_importance)
        faces = {name: one.example.face for name, one in tallies.items() if one.example.face}
        bugs = find_bugs(findings, faces)
        bug_of = {finding: bug.id for bug in bugs for finding in bug.findings}
        for index, finding in enumerate(findings):
            has_text = index < MAX_TEXTS or not finding.stacks
            text = text_without_tokens(tallies[finding.id].example.report) if has_text else ""
            text = self._redact(clipped(text, MAX_TEXT_CHARACTERS))
            findings[index] = finding.model_copy(update={"bug": bug_of[finding.id], "text": text})
        return bugs, findings

    def _finding(self, id: str, tally: _Tally, rounds: int, status: Status) -> Finding:
        _, report, seen, _, ruling = tally.example
        events = [sighting.event for sighting in tally.sightings if sighting.event]
        tests = sorted({event.test for event in events if event.test and not event.uncertain})
        suspects = {test for event in events for test in (event.test, *event.other_tests) if test}
        possible = sorted(suspects.difference(tests))
        seen_in = len(
            {event.round for event in events if event.phase != "collection" and not event.pair}
        )
        return Finding(
            id=id,
            kind=self._redact(report.kind),
            status="unverified" if ruling.standing == "unverified" else status,
            functions=functions(report),
            count=tally.count,
            tests=tuple(tests),
            repro=repro_command(Path(REPORT_FILE), id) if events else "",
            tool=report.tool,
            owner=ruling.owner,
            owner_role=ruling.role,
            reason=ruling.reason,
            leaked_bytes=tally.leaked_bytes,
            phases=tuple(sorted({event.phase for event in events})),
            uncertain=bool(events) and all(event.uncertain for event in events),
            possible_tests=tuple(possible),
            preceding_tests=_preceding_tests(tally, [*tests, *possible][:_TESTS_WITH_HISTORY]),
            rounds=max(seen_in, 1),
            frequency=f"{seen_in} of {rounds}" if rounds > 1 and seen_in else "",
            cut_off=tally.cut_off,
            locations=self.places.by_line(tally.locations)[:MAX_LOCATIONS],
            always_on_top=tuple(sorted(tally.on_top - {""})),
            logs=tuple(sorted({sighting.log for sighting in tally.sightings})[:_LOGS_NAMED]),
            touched=touched(tally.faces),
            memory=self._redact(readable_memory(report.memory)),
            variable=report.variable,
            stacks=tuple(self.places.trace(one, seen.python_of(one)) for one in report.stacks),
        )


def _absorb_vague(variants: dict[Sites, _Tally]) -> None:
    """A report that lacks a function's file is taken for the same race as one that has it."""
    for vague in sorted(variants, key=len):
        functions = {function for function, _ in vague}
        fuller = (one for one in sorted(variants) if set(vague) < set(one))
        if home := next((one for one in fuller if {f for f, _ in one} > functions), None):
            variants[home].absorb(variants.pop(vague))


def _preceding_tests(tally: _Tally, tests: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For each test, what its worker had run when the finding first showed."""
    preceding: dict[str, tuple[str, ...]] = {}
    for sighting in tally.sightings:
        run, event = sighting.run, sighting.event
        if run and event and event.test and event.test in tests and event.test not in preceding:
            preceding[event.test] = tuple(run.ran_before(event)[-MAX_PRECEDING_TESTS:])
    return dict(sorted(preceding.items()))


def _importance(finding: Finding) -> tuple[int, int, str, int, int, list[str], str]:
    return (
        _STATUS_ORDER.index(finding.status),
        ROLE_ORDER.index(finding.owner_role),
        finding.owner,
        _SHARING_ORDER.index(finding.sharing),
        -finding.count,
        sorted(finding.functions),
        finding.id,
    )
