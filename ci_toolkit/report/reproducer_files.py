"""One pytest file for each bug that exploring can show again, and the frames that lie in it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_toolkit.agent.explore.trial_limits import REPRODUCER_FILE
from ci_toolkit.events import PythonFrame, RacedPair, Script
from ci_toolkit.findings import reproducers
from ci_toolkit.findings.model import Bug, Finding
from ci_toolkit.redaction import redact
from ci_toolkit.report.document import Document
from ci_toolkit.runfolder import REPRODUCERS
from ci_toolkit.textfile import write_atomically

_OUR_FILE = re.compile(r"test_(\w+_)?([0-9a-f]{12})\.py")


def with_reproducers(
    bugs: Sequence[Bug], findings: Sequence[Finding], pairs: Mapping[str, Sequence[RacedPair]]
) -> tuple[list[Bug], list[Finding]]:
    """`pairs` has those of each finding. The first is the one whose stacks it shows."""
    by_id, finished = {one.id: _with_stored_text(one) for one in findings}, []
    for bug in bugs:
        # One pair for each finding is enough to show it.
        scripts = {name: _first_script(pairs.get(name, ())) for name in bug.findings}
        if chosen := [one for one in scripts.values() if one]:
            names = re.findall(r"`([^`]+)`", bug.title)[-1:]
            subject = reproducers.identifier(" ".join([*names, by_id[bug.findings[0]].kind]))
            file = f"{REPRODUCERS}/test_{subject}_{bug.id}.py"
            text, lines = reproducers.write(subject, f"{bug.title} (bug {bug.id}).", chosen)
            bug = bug.model_copy(update={"reproducer": file, "reproducer_text": redact(text)})
            for name, pair in scripts.items():
                if by_id[name].calls and not by_id[name].reproducer_text:
                    own = {side: n for (one, side), n in lines.items() if pair and one == pair[1]}
                    by_id[name] = _pointing_into(by_id[name], file, own)
        finished.append(bug)
    return finished, list(by_id.values())


def _first_script(pairs: Sequence[RacedPair]) -> tuple[Sequence[str], Script] | None:
    return next(((pair.calls, pair.script) for pair in pairs if pair.script), None)


def _with_stored_text(finding: Finding) -> Finding:
    """A run folder of an earlier release holds a finished file for each finding."""
    if not finding.reproducer_text:
        return finding
    return _pointing_into(finding, f"{REPRODUCERS}/test_{finding.id}.py", None)


def _pointing_into(finding: Finding, file: str, lines: Mapping[str, int] | None) -> Finding:
    """The file had no name yet when its calls ran. `lines` are theirs, if they have moved too."""

    def moved(frame: PythonFrame) -> PythonFrame | None:
        if frame.file != REPRODUCER_FILE:
            return frame
        line = frame.line if lines is None else lines.get(frame.function.rpartition(".")[2])
        return frame.model_copy(update={"file": file, "line": line}) if line else None

    stacks = (
        stack.model_copy(update={"python": tuple(filter(None, map(moved, stack.python)))})
        for stack in finding.stacks
    )
    return finding.model_copy(update={"reproducer": file, "stacks": tuple(stacks)})


def write_reproducers(document: Document, folder: Path) -> None:
    """In place of those of an earlier report."""
    for path in filter(_is_ours, (folder / REPRODUCERS).glob("test_*.py")):
        path.unlink()
    holders: tuple[Bug | Finding, ...] = (*document.bugs, *document.findings)
    for one in holders:
        if one.reproducer and one.reproducer_text:
            write_atomically(folder / one.reproducer, one.reproducer_text)


def _is_ours(path: Path) -> bool:
    found = _OUR_FILE.fullmatch(path.name)
    if not found or not path.is_file():
        return False
    return not found[1] or f"{found[2]})".encode() in path.read_bytes()
