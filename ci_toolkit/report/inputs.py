"""Sorts the paths given to `report` into run folders and raw logs."""

import contextlib
import os
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_toolkit.errors import InputError
from ci_toolkit.report.document import REPORT_FILE
from ci_toolkit.report.phrases import visible
from ci_toolkit.report.runs import Run
from ci_toolkit.runfolder import (
    EVENTS_FILE,
    LOCK_FILE,
    LOGS_FOLDER,
    OUTPUT_FILES,
    RUN_FILE,
    has_record,
)
from ci_toolkit.sanitizer.logfiles import whole_zip

STANDARD_INPUT = Path("-")
MAX_DEPTH = 12
MAX_FILES = 100_000

_NEVER_ENTERED = (".git", ".ci-toolkit")


@dataclass
class GatheredPaths:
    runs: list[tuple[Path, str]] = field(default_factory=list)  # with the name that people know
    logs: list[Path] = field(default_factory=list)
    beside_runs: list[Path] = field(default_factory=list)  # logs, or a scheduler's output
    empty: list[Path] = field(default_factory=list)  # folders with neither


@contextlib.contextmanager
def gather(paths: Sequence[Path]) -> Iterator[GatheredPaths]:
    """Run folders inside zip archives are unpacked for as long as this lasts."""
    inputs = GatheredPaths()
    with contextlib.ExitStack() as cleanup:
        for path in paths:
            folders, files = _expand(path)
            runs = [(folder, visible(str(folder))) for folder in folders]
            for archive in filter(_holds_runs, files):
                unpacked = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
                with whole_zip(archive) as opened:
                    opened.extractall(unpacked)  # keeps every name inside, and makes no links
                inside, beside = scan(unpacked)
                runs += [(run, str(archive / run.relative_to(unpacked))) for run in inside]
                if inside:
                    files = [file for file in files if file != archive] + beside
            inputs.runs += runs
            (inputs.beside_runs if runs else inputs.logs).extend(files)
            if not runs and not files:
                inputs.empty.append(path)
        yield inputs


def _expand(path: Path) -> tuple[list[Path], list[Path]]:
    if path == STANDARD_INPUT:
        return [], [path]
    if path.is_dir():
        return scan(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if path.name in (RUN_FILE, EVENTS_FILE, REPORT_FILE) and _is_run(path.parent):
        return [path.parent], []
    if path.name == REPORT_FILE:
        raise InputError(
            f"{path} is a finished report, and cannot be merged again.",
            hint="Give run folders or sanitizer logs. To compare with it, use --baseline.",
        )
    return [], [path]


def scan(top: Path) -> tuple[list[Path], list[Path]]:
    """The run folders under a folder, and the files outside them."""
    runs: list[Path] = []
    files: list[Path] = []
    visited = set()
    for name, folders, names in os.walk(top, followlinks=True, onerror=_refuse):
        folder = Path(name)
        entered = sorted(set(folders) - set(_NEVER_ENTERED))
        folders.clear()
        if (real := os.path.realpath(name)) in visited:
            continue
        visited.add(real)
        if (RUN_FILE in names or EVENTS_FILE in names) and _is_run(folder):
            runs.append(folder)
            continue
        if entered and len(folder.parts) - len(top.parts) >= MAX_DEPTH:
            raise InputError(f"{folder}: nested more than the limit of {MAX_DEPTH} folders deep.")
        folders += entered
        # An earlier report quotes the logs, so reading it would count each twice.
        ignored = OUTPUT_FILES if REPORT_FILE in names else ()
        files += [folder / n for n in sorted(names) if n not in ignored and (folder / n).is_file()]
        if len(files) > MAX_FILES:
            raise InputError(f"{top}: holds more than the limit of {MAX_FILES:,} files.")
    return runs, files


def strays_of(run: Run) -> list[Path]:
    """The files in a run folder that the run does not account for."""
    own = {RUN_FILE, EVENTS_FILE, LOCK_FILE, *OUTPUT_FILES, *run.logs}
    files = [path for path in sorted(run.folder.iterdir()) if path.is_file()]
    for folder in sorted(path for path in run.folder.iterdir() if path.is_dir()):
        files += [] if folder.name in _NEVER_ENTERED else scan(folder)[1]
    return [file for file in files if file.relative_to(run.folder).as_posix() not in own]


def _refuse(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):  # a shard's folder may be replaced meanwhile
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.")


def _is_run(folder: Path) -> bool:
    """Also a damaged one, but not a folder where another tool left a `run.json`."""
    if (folder / EVENTS_FILE).is_file():
        return (folder / RUN_FILE).is_file() or (folder / LOGS_FOLDER).is_dir()
    return has_record(folder)


def _holds_runs(path: Path) -> bool:
    if path.suffix.lower() != ".zip" or not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError):
        return False  # the log reader names the damage
    return {RUN_FILE, EVENTS_FILE} <= names
