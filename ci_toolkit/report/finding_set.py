"""One race, one finding: gathers reports in any order and gives the same result."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ci_toolkit.events import Exploration, PythonStack, RacedPair, SanitizerLog
from ci_toolkit.findings.bugs import Faces, find_bugs
from ci_toolkit.findings.identity import identify, identify_as_formerly, label, telling_frame
from ci_toolkit.findings.ids_by_file import Named, Namesakes, Sites
from ci_toolkit.findings.known_bugs import KnownBugs, touched
from ci_toolkit.findings.memory import Face, face_of, python_of
from ci_toolkit.findings.model import Bug, Excerpt, Finding, Place, StackTrace, Status
from ci_toolkit.findings.owners import ROLE_ORDER, Ownership
from ci_toolkit.findings.source_lines import CONTEXT_LINES, shown_frames, source_key
from ci_toolkit.redaction import redact, secret_values
from ci_toolkit.report.document import REPORT_FILE
from ci_toolkit.report.exploring import preference, with_pair
from ci_toolkit.report.phrases import clipped, repro_command
from ci_toolkit.report.places import Places, readable_memory, shown_file
from ci_toolkit.report.runs import Run
from ci_toolkit.sanitizer.model import Frame, Report, Stack

MAX_FINDINGS = 5_000
MAX_LOCATIONS = 100
MAX_TEXTS = 200  # findings that also carry a report's own text
MAX_TEXT_CHARACTERS = 64_000
MAX_PRECEDING_TESTS = 5_000

_TESTS_WITH_HISTORY = 3
_LOGS_NAMED = 5
_SIDE_FRAMES = 16  # of a stack that only says where a thread or a block came from
_SHARING_ORDER = ("nothing", None, "object", "argument")  # None: a test's own threads showed it
_STATUS_ORDER = ("new", "known", "unverified")

SourceText = Mapping[str, Mapping[int, str]]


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
    python: Mapping[int, PythonStack]
    face: Face | None
    blind_library: str | None


@dataclass
class _Tally:
    example: _Example
    on_top: set[str]
    locations: set[Frame]
    sightings: list[Sighting]
    cut_off: int
    faces: set[Face]
    former: set[tuple[str, Sites]]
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
        self.locations |= other.locations
        self.former |= other.former
        last = self.sightings[-1]  # all reports of one log share theirs
        self.sightings += [one for one in other.sightings if one is not last]


class FindingSet:
    def __init__(self, ownership: Ownership) -> None:
        self.left_out = 0  # reports beyond MAX_FINDINGS
        self.shown_by = defaultdict[str, list[str]](list)  # findings by run, once finished
        self._ownership = ownership
        self._tallies: dict[tuple[str, Sites], _Tally] = {}
        self._file_keys: dict[Frame, str] = {}
        self._redact = partial(redact, secrets=secret_values())
        self.places = Places(ownership, self._redact)

    @property
    def examples(self) -> list[Report]:
        return [tally.example.report for tally in self._tallies.values()]

    def add(self, report: Report, sighting: Sighting) -> None:
        finding_id, telling = identify(report)
        blind_library = self._ownership.blind_library(report)
        on_top = {stack.frames[0].function for stack in report.accesses if stack.frames}
        # The best report stands for all, and one that is verified makes the finding so.
        python, pair = (event.python, event.pair) if (event := sighting.event) else ({}, None)
        if pair and pair.sharing == "nothing":  # so it is that library's own state, and own locks
            blind_library = blind_library or self._ownership.system_library(report)
        lacks_python = sum(not python_of(one, python).frames for one in report.accesses)
        source = preference(pair) if pair else ()  # a test's own threads come first
        places = [frame or () for frame in telling]
        rank = blind_library or "", not report.complete, source, lacks_python, places, report.lines
        key = finding_id, self._sites(telling)
        face = face_of(report, python, pair)
        former_id, former_telling = identify_as_formerly(report)
        tally = _Tally(
            example=_Example(rank, report, python, face, blind_library),
            on_top=on_top,
            locations=set(filter(None, telling)),
            sightings=[sighting],
            cut_off=int(not report.complete),
            faces={face} if face else set(),
            former={(former_id, self._sites(former_telling))} - {key},
        )
        if key in self._tallies:
            self._tallies[key].absorb(tally)
        elif len(self._tallies) < MAX_FINDINGS:
            self._tallies[key] = tally
        else:
            self.left_out += 1

    def _sites(self, telling: Sequence[Frame | None]) -> Sites:
        sites = set()
        for frame in telling:
            if frame and frame.origin == "code" and frame.name and frame.line:
                if frame not in self._file_keys:
                    self._file_keys[frame] = self._ownership.file_key(shown_file(frame.file))
                sites.add((frame.name, self._file_keys[frame]))
        return tuple(sorted(sites))

    def finish(
        self,
        namesakes: Namesakes,
        known: KnownBugs | None,
        source: SourceText,
        rounds: int,
        explored: Exploration | None,
    ) -> tuple[list[Bug], list[Finding]]:
        """What the user can fix comes first. `known` is of the baseline, if there is one."""
        variants: dict[str, dict[Sites, _Tally]] = {}
        for (shared, sites), tally in self._tallies.items():
            variants.setdefault(shared, {})[sites] = tally
        findings, tallies = [], {}
        for shared, by_sites in variants.items():
            _absorb_vague(by_sites)
            for sites, named in namesakes.name(shared, list(by_sites)).items():
                tally = tallies[named.id] = by_sites[sites]
                for run_id in {one.run.record.id for one in tally.sightings if one.run}:
                    self.shown_by[run_id].append(named.id)
                names = [named, *namesakes.recall(tally.former)]
                earlier = [one.id for one in names if one.in_earlier]
                # Faces go by names alone, which a race in another file may share.
                may_be_known = bool(earlier) or not named.is_elsewhere
                is_known = may_be_known and known is not None and known.knows(earlier, tally.faces)
                finding = self._finding(names, tally, source, rounds, is_known=is_known)
                findings.append(with_pair(finding, tally.pair, explored))
        findings.sort(key=_importance)
        for index, finding in enumerate(findings):
            if index < MAX_TEXTS or not finding.stacks:
                text = clipped(tallies[finding.id].example.report.text, MAX_TEXT_CHARACTERS)
                findings[index] = finding.model_copy(update={"text": self._redact(text)})
        faces = {
            name: Faces(tally.example.face, tally.faces)
            for name, tally in tallies.items()
            if tally.example.face
        }
        return find_bugs(findings, faces)

    def _finding(
        self,
        names: Sequence[Named],
        tally: _Tally,
        source: SourceText,
        rounds: int,
        *,
        is_known: bool,
    ) -> Finding:
        """`names`: its id, and then those that an earlier release gave it."""
        id, (_, report, python, _, blind_library) = names[0].id, tally.example
        telling = identify(report)[1]
        events = [sighting.event for sighting in tally.sightings if sighting.event]
        tests = sorted({event.test for event in events if event.test and not event.uncertain})
        suspects = {test for event in events for test in (event.test, *event.other_tests) if test}
        possible = sorted(suspects.difference(tests))
        seen_in = len(
            {event.round for event in events if event.phase != "collection" and not event.pair}
        )
        status: Status = "known" if is_known else "new"
        owner, role = self._ownership.owner_of_report(report)
        if blind_library:
            status, owner = "unverified", blind_library
            role = self._ownership.role(owner)
        return Finding(
            id=id,
            kind=self._redact(report.kind),
            status=status,
            functions=tuple(map(label, telling)),
            count=tally.count,
            tests=tuple(tests),
            repro=repro_command(Path(REPORT_FILE), id) if events else "",
            former_ids=tuple(one.id for one in names if one.id != id),
            tool=report.tool,
            owner=owner,
            owner_role=role,
            phases=tuple(sorted({event.phase for event in events})),
            uncertain=bool(events) and all(event.uncertain for event in events),
            possible_tests=tuple(possible),
            preceding_tests=_preceding_tests(tally, [*tests, *possible][:_TESTS_WITH_HISTORY]),
            rounds=max(seen_in, 1),
            frequency=f"{seen_in} of {rounds}" if rounds > 1 and seen_in else "",
            cut_off=tally.cut_off,
            locations=self._locations(tally.locations),
            always_on_top=tuple(sorted(tally.on_top - {""})),
            logs=tuple(sorted({sighting.log for sighting in tally.sightings})[:_LOGS_NAMED]),
            touched=touched(tally.faces),
            memory=self._redact(readable_memory(report.memory)),
            variable=report.variable,
            stacks=tuple(
                self._trace(stack, source, python_of(stack, python)) for stack in report.stacks
            ),
        )

    def _locations(self, frames: set[Frame]) -> tuple[Place, ...]:
        """One for each line of source, though a line is many instructions."""
        places: dict[tuple[str, str], Place] = {}
        for place in map(self.places.of, sorted(frames)):
            places.setdefault((place.function, place.where), place)
        return tuple(places.values())[:MAX_LOCATIONS]

    def _trace(self, stack: Stack, source: SourceText, python: PythonStack) -> StackTrace:
        telling = telling_frame(stack)
        excerpts = [
            Excerpt(frame=stack.frames.index(frame), lines=lines)
            for frame in shown_frames(stack)
            if (lines := self._excerpt(self.places.as_written(frame), source))
        ]
        index = stack.frames.index(telling) if telling else None
        needed = max([index or 0, *(excerpt.frame for excerpt in excerpts)]) + _SIDE_FRAMES
        frames = stack.frames if stack.role in ("access", "held") else stack.frames[:needed]
        return StackTrace(
            role=stack.role,
            title=self._redact(stack.title),
            frames=tuple(map(self.places.of, frames)),
            telling=index,
            restored=stack.restored,
            source=tuple(excerpts),
            python=python.frames,
            call=python.call,
        )

    def _excerpt(self, frame: Frame, source: SourceText) -> dict[int, str]:
        lines = source.get(source_key(frame.file), {})
        if frame.line not in lines:
            return {}
        around = range(frame.line - CONTEXT_LINES, frame.line + CONTEXT_LINES + 1)
        return {number: self._redact(lines[number]) for number in around if number in lines}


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
