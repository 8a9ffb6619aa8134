"""The findings that no sanitizer reports: two calls did what neither of their orders does."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_toolkit.events import Interleaved, RacedPair, Step
from ci_toolkit.findings.exposure import least, of_pair
from ci_toolkit.findings.identity import digest
from ci_toolkit.findings.known_bugs import KnownBugs
from ci_toolkit.findings.model import SCHEDULER, Finding, Place
from ci_toolkit.redaction import redact
from ci_toolkit.report.document import REPORT_FILE
from ci_toolkit.report.exploring import preference, with_pair
from ci_toolkit.report.phrases import repro_command
from ci_toolkit.report.runs import Run


def interleaving_id(event: Interleaved) -> str:
    return digest(event.kind, _stop(event.pair))


def _stop(pair: RacedPair) -> str:
    """Without a line, so that an edit above it changes no id."""
    stops = (f"{step.file}:{step.function}" for step in pair.schedule)
    return next(stops, " ".join(sorted(pair.calls)))


def interleaving_findings(
    runs: Sequence[Run], known: KnownBugs | None
) -> Iterator[tuple[Finding, list[RacedPair]]]:
    """Each with its pairs, the one that it tells of first."""
    by_id = defaultdict[str, list[Interleaved]](list)
    for event in (event for run in runs for event in run.interleaved):
        by_id[interleaving_id(event)].append(event)
    for id, events in by_id.items():
        events.sort(key=lambda one: (preference(one.pair), one.model_dump_json()))
        best, record, touched = events[0], runs[0].record, _touched(events)
        places = (_place(step, record.repository_path) for step in best.pair.schedule)
        finding = Finding(
            id=id,
            kind=best.kind,
            status="known" if known and known.knows_interleaving(id, touched) else "new",
            exposure=least(of_pair(one.pair) for one in events),
            functions=tuple(step.function for step in best.pair.schedule[:1] if step.function)
            or best.pair.calls,
            count=len(events),
            tests=tuple(sorted({one.test for one in events})),
            repro=repro_command(Path(REPORT_FILE), id),
            tool=SCHEDULER,
            owner=record.name,
            owner_role="project",
            reason=redact(best.promise),
            phases=("test",),
            locations=tuple(dict.fromkeys(places)),
            touched=touched,
            memory=redact(best.memory),
            got=redact(best.got),
            allowed=tuple(map(redact, best.allowed)),
            in_python=best.in_python,
        )
        yield with_pair(finding, best.pair, None), [one.pair for one in events]


def _touched(events: Sequence[Interleaved]) -> dict[str, tuple[str, ...]]:
    """Spelt unlike a race's, so that neither sort makes the other known."""
    ways = defaultdict[str, set[str]](set)
    for one in events:
        keys = [f"state {redact(one.memory)}"] * bool(one.memory)
        # Unless they meet on a global, all stops of one call lack the same guard on its object.
        if one.pair.shared and not one.memory.isidentifier():
            keys.append(f"object of {one.pair.calls[0]}")
        for key in keys:
            ways[key].update((_stop(one.pair), *(f"call of {call}" for call in one.pair.calls)))
    return {key: tuple(sorted(ways[key])) for key in sorted(ways)}


def _place(step: Step, repository_path: str) -> Place:
    is_in_project = not step.file.startswith(("/", "<", "../"))
    path = posixpath.join(repository_path, step.file) if is_in_project else ""
    return Place(step.function, step.file, step.line, "", "", "code", path)
