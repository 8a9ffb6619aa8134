"""Writes every file of a report."""

import json
from pathlib import Path

from ci_toolkit.errors import InputError
from ci_toolkit.report.document import REPORT_FILE, Document
from ci_toolkit.textfile import write_atomically

HTML_FILE = "report.html"
SUMMARY_FILE = "summary.md"
DURATIONS_FILE = "durations.json"


def write_outputs(document: Document, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file, and must be a folder.")
    write_atomically(folder / REPORT_FILE, document.to_json())
    write_atomically(folder / DURATIONS_FILE, render_durations(document))


def render_durations(document: Document) -> str:
    seconds = {test.id: test.seconds for test in document.tests if test.outcome != "not-run"}
    return json.dumps({"format": 1, "seconds": seconds}, indent=0) + "\n"
