"""Restores a report's settings, asks for consent, and reruns the tests behind its findings."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ci_toolkit.errors import ExitCode, InputError, SourceError
from ci_toolkit.pipeline.building import BuildResult, build
from ci_toolkit.pipeline.repro.consent import unexpected_pins, unvouched_options
from ci_toolkit.pipeline.repro.debugging import Debugging
from ci_toolkit.pipeline.repro.restoring import Restored, restore_all
from ci_toolkit.pipeline.repro.runs import Reproduction, reproduce
from ci_toolkit.progress import Progress
from ci_toolkit.report.document import REPORT_FILE
from ci_toolkit.report.formats.outputs import write_outputs
from ci_toolkit.run import outfolder
from ci_toolkit.runfolder import is_run_folder
from ci_toolkit.sources.lock import Lock
from ci_toolkit.spec.model import Spec

Ask = Callable[[Sequence[str]], None]  # raises unless the user agrees to all of these


def repro(given: Spec, progress: Progress, ask: Ask) -> Reproduction | BuildResult | ExitCode:
    """Under `--dry-run`, the steps of the build. Under `--debug`, only whether it showed."""
    groups = restore_all(given, Path.cwd())
    _check_out(given.out, given.report)
    debugging = Debugging(groups[0]) if given.debug else None
    lock_text = groups[0].original.lock
    lock = Lock.parse(lock_text, "The report's lock") if lock_text else Lock()
    named = [text for each in groups for text in unvouched_options(each.spec, given, Path.cwd())]
    if lock.pins and not given.yes and not given.lock_file:
        # What the report names is not even resolved before the user agrees, so then all is listed.
        named += unexpected_pins(lock, Lock() if named else _own_lock(groups[0], progress))
    ask(list(dict.fromkeys([*named, *(debugging.foreign_code if debugging else ())])))
    with _lock_file(given, lock) as lock_file:
        if given.dry_run:
            return build(groups[0].spec.replace(lock_file=lock_file), progress)
        if debugging:
            return debugging.run(groups[0].spec.replace(lock_file=lock_file), progress)
        result = Reproduction(_claim(given.out))
        for each in groups:
            if not result.interrupted:
                reproduce(each, each.spec.replace(lock_file=lock_file), result, progress)
    if result.telling_run:
        write_outputs(result.telling_run, result.out)
    return result


def _own_lock(restored: Restored, progress: Progress) -> Lock:
    """What the user's own checkout would fetch."""
    with contextlib.suppress(SourceError):
        planned = build(restored.spec.replace(dry_run=True), progress)
        return Lock.parse(planned.lock, "The project's lock")
    return Lock()


@contextlib.contextmanager
def _lock_file(given: Spec, reported: Lock) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ci-toolkit-") as folder:
        lock = Path(folder, "lock.json")
        lock.write_text(reported.text(), encoding="utf-8")
        yield given.lock_file or lock


def _check_out(out: Path | None, report: Path) -> None:
    outfolder.check(out)
    read = report / REPORT_FILE if report.is_dir() else report
    if out and (out / REPORT_FILE).resolve() == read.resolve():
        raise InputError(f"--out {out} would replace the report that is being reproduced.")


def _claim(out: Path | None) -> Path:
    folder = outfolder.claim(out)
    for earlier in filter(is_run_folder, folder.glob("run-[0-9]*")):
        shutil.rmtree(earlier)
    return folder
