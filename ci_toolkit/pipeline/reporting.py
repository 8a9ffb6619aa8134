"""The last step of every command that runs tests: a report, saved in a folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit.errors import ExitCode
from ci_toolkit.progress import Progress
from ci_toolkit.report.document import Document, load_baseline
from ci_toolkit.report.merge import build_report
from ci_toolkit.report.waiting import wait_for_shards
from ci_toolkit.run import outfolder
from ci_toolkit.spec.model import Spec


@dataclass(frozen=True)
class Reported:
    document: Document
    folder: Path
    exit_code: ExitCode


def in_github_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def get_ready_to_save() -> None:
    """The slow part of saving a small report, for a moment when there is nothing else to do."""
    from ci_toolkit.report.formats.html import page_template

    page_template()


def save(document: Document, out: Path | None, *, interrupted: bool = False) -> Reported:
    from ci_toolkit.report.formats.outputs import write_outputs

    folder = out or outfolder.claim(None)
    write_outputs(document, folder, for_download=in_github_actions())
    return Reported(document, folder, ExitCode.INTERRUPTED if interrupted else document.exit_code)


def merge(
    spec: Spec,
    paths: Sequence[Path],
    uninstrumented: Sequence[str],
    wait: float | None,
    progress: Progress,
) -> Reported:
    """What `report` does. Ctrl-C while it waits still reports what has arrived."""
    known = load_baseline(spec.baseline) if spec.baseline else None
    problems, interrupted = [], False
    if wait is not None:
        try:
            wait_for_shards(paths, wait, progress.note)
        except KeyboardInterrupt:
            interrupted = True
        problems = [f"{path} did not appear in time." for path in paths if not path.exists()]
        paths = [path for path in paths if path.exists()]
    document = build_report(
        paths, baseline=known, uninstrumented=uninstrumented, problems=problems, checkout=Path.cwd()
    )
    return save(document, spec.out, interrupted=interrupted)
