"""What exploring adds to a report: one summary of all shards, its notes, and the reproducers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_toolkit.agent.explore.trial_limits import REPRODUCER_FILE
from ci_toolkit.events import SHARINGS, Exploration, RacedPair
from ci_toolkit.findings.model import Finding, StackTrace
from ci_toolkit.findings.owners import Ownership
from ci_toolkit.report.document import Document, Verdict
from ci_toolkit.runfolder import REPRODUCERS
from ci_toolkit.textfile import write_atomically
from ci_toolkit.wording import counted

_OUR_FILE = re.compile(r"test_[0-9a-f]{12}\.py")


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
    )


def preference(pair: RacedPair) -> tuple[int, bool, int, str]:
    """Of the pairs that showed one finding, the one to tell of comes first."""
    text = pair.reproducer
    return SHARINGS.index(pair.sharing), not text, len(text), text or " ".join(pair.calls)


def with_pair(finding: Finding, pair: RacedPair | None, explored: Exploration | None) -> Finding:
    if pair is None:
        return finding
    incidents = explored.consequences if explored else ()
    file = f"{REPRODUCERS}/test_{finding.id}.py"
    fields = {
        "stacks": tuple(_in_file(stack, file) for stack in finding.stacks),
        "calls": pair.calls,
        "sharing": pair.sharing,
        "reproducer": file if pair.reproducer else None,
        "reproducer_text": pair.reproducer,
        "no_reproducer": pair.no_reproducer,
        "replay": pair.replay,
        "when_overlapping": next((one.effect for one in incidents if one.calls == pair.calls), ""),
    }
    return finding.model_copy(update=fields)


def _in_file(stack: StackTrace, file: str) -> StackTrace:
    """The reproducer had no name yet when it ran."""
    frames = (
        one.model_copy(update={"file": file}) if one.file == REPRODUCER_FILE else one
        for one in stack.python
    )
    return stack.model_copy(update={"python": tuple(frames)})


def notes(explored: Exploration) -> Iterator[str]:
    total = len(explored.operations) + len(explored.operations_left_out)
    yield (
        f"Exploring raced {len(explored.operations):,} of {counted(total, 'native operation')} "
        f"in {counted(explored.pairs, 'pair')}, of which {explored.overlapped:,} also overlapped."
    )
    if explored.ran_out:
        yield (
            f"The time for exploring ran out after {explored.seconds:.0f} s, so not all was tried. "
            "--explore-time gives it more."
        )


def suggestion(owners: Ownership, verdict: Verdict) -> Iterator[str]:
    own = (one for one in owners.modules if owners.role(one.owner) == "project")
    if verdict == "clean" and any(one.import_name and one.instrumented for one in own):
        yield "Tests seldom share an object between threads. Try --explore, which does that."


def write_reproducers(document: Document, folder: Path) -> None:
    """In place of those of an earlier report."""
    for path in (folder / REPRODUCERS).glob("test_*.py"):
        if _OUR_FILE.fullmatch(path.name):
            path.unlink()
    for finding in document.findings:
        if finding.reproducer:
            write_atomically(folder / finding.reproducer, finding.reproducer_text)
