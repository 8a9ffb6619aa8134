"""Writes every file of a report."""

import json
from pathlib import Path

from ci_toolkit.errors import InputError
from ci_toolkit.report.document import (
    DURATIONS_FILE,
    HTML_FILE,
    JUNIT_FILE,
    REPORT_FILE,
    SARIF_FILE,
    SUMMARY_FILE,
    Document,
)
from ci_toolkit.report.html import render_html
from ci_toolkit.report.junit import render_junit
from ci_toolkit.report.markdown import render_markdown
from ci_toolkit.report.sarif import render_sarif
from ci_toolkit.textfile import write_atomically


def write_outputs(document: Document, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file, and must be a folder.")
    renderers = {
        REPORT_FILE: Document.to_json,
        HTML_FILE: render_html,
        SUMMARY_FILE: render_markdown,
        JUNIT_FILE: render_junit,
        SARIF_FILE: render_sarif,
        DURATIONS_FILE: render_durations,
    }
    for name, render in renderers.items():
        write_atomically(folder / name, render(document))


def render_durations(document: Document) -> str:
    seconds = {test.id: test.seconds for test in document.tests if test.outcome != "not-run"}
    return json.dumps({"format": 1, "seconds": seconds}, indent=0) + "\n"
