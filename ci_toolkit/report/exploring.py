"""What exploring adds to a report: one summary of all shards, its notes, and findings' pairs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ci_toolkit.events import EXPOSURES, SHARINGS, Exploration, RacedPair, Step
from ci_toolkit.findings.model import Finding
from ci_toolkit.findings.owners import Ownership
from ci_toolkit.redaction import redact
from ci_toolkit.report.document import Verdict
from ci_toolkit.spec.model import Request
from ci_toolkit.wording import listed

_TYPES_NAMED = 10


def merge(parts: Sequence[Exploration]) -> Exploration | None:
    if not parts:
        return None
    covered = {name for part in parts for name in part.operations}
    left_out = {name: why for part in parts for name, why in part.operations_left_out.items()}
    return Exploration(
        budget=max(part.budget for part in parts),
        seconds=round(max(part.seconds for part in parts), 1),
        ran_out=any(part.ran_out for part in parts),
        operations=tuple(sorted(covered)),
        operations_left_out={name: left_out[name] for name in sorted(left_out.keys() - covered)},
        pairs=sum(part.pairs for part in parts),
        overlapped=sum(part.overlapped for part in parts),
        pairs_left_out=sum((Counter(part.pairs_left_out) for part in parts), Counter[str]()),
        faults=tuple({one.calls: one for part in parts for one in part.faults}.values()),
        consequences=tuple({one.calls: one for p in parts for one in p.consequences}.values()),
        schedules=sum(part.schedules for part in parts),
        python_calls=sum(part.python_calls for part in parts),
        unsafe_to_share=tuple(sorted({name for part in parts for name in part.unsafe_to_share})),
    )


def preference(pair: RacedPair) -> tuple[bool, int, int, bool, int, str]:
    """Of the pairs that showed one finding, the one to tell of comes first."""
    text = pair.script.model_dump_json() if pair.script else pair.reproducer
    exposure = EXPOSURES.index(pair.exposure) if pair.exposure else 0
    needs = not pair.in_one_thread, exposure, SHARINGS.index(pair.sharing)
    return *needs, not text, len(text), text or " ".join(pair.calls)


def with_pair(finding: Finding, pair: RacedPair | None, explored: Exploration | None) -> Finding:
    if pair is None:
        return finding
    incidents = explored.consequences if explored else ()
    fields = {
        "calls": pair.calls,
        "sharing": pair.sharing,
        "in_one_thread": pair.in_one_thread,
        "reproducer_text": pair.reproducer,
        "no_reproducer": pair.no_reproducer,
        "replay": pair.replay,
        "when_overlapping": next((one.effect for one in incidents if one.calls == pair.calls), ""),
        "schedule": tuple(map(_without_secrets, pair.schedule)),
    }
    return finding.model_copy(update=fields)


def _without_secrets(step: Step) -> Step:
    source = {number: redact(line) for number, line in step.source.items()}
    return step.model_copy(update={"did": redact(step.did), "source": source})


def notes(explored: Exploration, request: Request) -> Iterator[str]:
    if types := explored.unsafe_to_share:
        yield (
            f"Not safe to share between threads: {listed(types, limit=_TYPES_NAMED)}. That fails "
            "the run only for a type that `explore.shared` names."
        )
    if explored.ran_out:
        is_default = request.explore_time == Request().explore_time
        yield (
            f"The time for exploring ran out after {explored.seconds:.0f} s, so not all was tried."
            + " --explore-time gives it more." * is_default
        )


def suggestion(owners: Ownership, verdict: Verdict) -> Iterator[str]:
    own = (one for one in owners.modules if owners.role(one.owner) == "project")
    if verdict == "clean" and any(one.import_name and one.instrumented for one in own):
        yield "Tests seldom share an object between threads. Try --explore, which does that."
