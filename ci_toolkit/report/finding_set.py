"""One race, one finding: gathers reports in any order and gives the same result."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from ci_toolkit.events import EXPOSURES, Exploration, Exposure, RacedPair, SanitizerLog
from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.findings.bugs import find_bugs, importance
from ci_toolkit.findings.exposure import exposure_of, harm_of, least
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
from ci_toolkit.report.interleavings import interleaving_findings
from ci_toolkit.report.phrases import clipped, repro_command
from ci_toolkit.report.places import Places, readable_memory, shown_file
from ci_toolkit.report.reproducer_files import with_reproducers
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
    exposure: Exposure
    cut_off: int
    leaked_bytes: int
    former: set[tuple[str, Sites]] = field(default_factory=set)
    count: int = 1

    @property
    def pairs(self) -> list[RacedPair]:
        """Those with which exploring showed it, the best first."""
        pairs = (one.event.pair for one in self.sightings if one.event and one.event.pair)
        return sorted(pairs, key=preference)

    def absorb(self, other: "_Tally") -> None:
        if other.example.rank < self.example.rank:
            self.example = other.example
        self.faces |= other.faces
        self.exposure = least((self.exposure, other.exposure))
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
        exposure = exposure_of(report, seen, face, self.judge.types)
        # The best report stands for all, and one that is verified makes the finding so.
        rank = (
            ruling.standing == "unverified",
            not report.complete,
            -report.leaked_bytes,
            ROLE_ORDER.index(ruling.role),
            not (seen.pair and seen.pair.meets_in_own_block),
            bool(seen.pair and not seen.pair.in_one_thread and not report.is_race),
            EXPOSURES.index(exposure),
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
            exposure=exposure,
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
        self, runs: Sequence[Run], known: KnownBugs | None, explored: Exploration | None
    ) -> tuple[list[Bug], list[Finding]]:
        """With the runs' interleavings, the worst first. `known` is of the baseline, if any."""
        rounds = max((run.record.request.repeat for run in runs), default=1)
        findings, tallies = self._named(known, rounds, explored)
        faces = {name: one.example.face for name, one in tallies.items() if one.example.face}
        pairs = {
            name: [*filter(None, [one.example.seen.pair]), *one.pairs]
            for name, one in tallies.items()
        }
        for finding, its_pairs in interleaving_findings(runs, known):
            findings.append(finding)
            pairs[finding.id] = its_pairs
        findings = [one.model_copy(update={"harm": harm_of(one)}) for one in findings]
        findings.sort(key=importance)
        accept = [one for one in EXPOSURES if runs and all(one in r.record.accept for r in runs)]
        bugs = find_bugs(findings, faces, accept)
        bug_of = {finding: bug for bug in bugs for finding in bug.findings}
        findings = sorted((_in_bug(one, bug_of[one.id]) for one in findings), key=importance)
        for index, finding in enumerate(findings):
            if finding.id in tallies and (index < MAX_TEXTS or not finding.stacks):
                text = text_without_tokens(tallies[finding.id].example.report)
                text = self._redact(clipped(text, MAX_TEXT_CHARACTERS))
                findings[index] = finding.model_copy(update={"text": text})
        return with_reproducers(bugs, findings, pairs)

    def _named(
        self, known: KnownBugs | None, rounds: int, explored: Exploration | None
    ) -> tuple[list[Finding], dict[str, _Tally]]:
        """The sanitizer's findings, and their tallies by id."""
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
                findings.append(with_pair(finding, next(iter(tally.pairs), None), explored))
        return findings, tallies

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
            exposure=tally.exposure,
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


def _in_bug(finding: Finding, bug: Bug) -> Finding:
    status = "accepted" if bug.status == "accepted" else finding.status
    return finding.model_copy(update={"bug": bug.id, "status": status})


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
