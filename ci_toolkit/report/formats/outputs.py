"""Writes every file of a report."""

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
from ci_toolkit.report.formats.html import render_html
from ci_toolkit.report.formats.junit import render_junit
from ci_toolkit.report.formats.markdown import render_markdown
from ci_toolkit.report.formats.plaintext import pointing_at
from ci_toolkit.report.formats.sarif import render_sarif
from ci_toolkit.report.reproducer_files import write_reproducers
from ci_toolkit.run.scheduling.durations import render_durations
from ci_toolkit.textfile import write_atomically


def write_outputs(document: Document, folder: Path, *, for_download: bool = False) -> None:
    """The `repro` commands work from here, or with `for_download` from the report's folder."""
    if not for_download:
        findings = tuple(
            pointing_at(folder / REPORT_FILE, finding) for finding in document.findings
        )
        document = document.model_copy(update={"findings": findings})
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file, and must be a folder.")
    renderers = {
        REPORT_FILE: Document.to_json,
        HTML_FILE: render_html,
        SUMMARY_FILE: render_markdown,
        JUNIT_FILE: render_junit,
        SARIF_FILE: render_sarif,
        DURATIONS_FILE: _durations,
    }
    for name, render in renderers.items():
        write_atomically(folder / name, render(document))
    write_reproducers(document, folder)


def _durations(document: Document) -> str:
    seconds = {test.id: test.seconds for test in document.tests if test.outcome != "not-run"}
    return render_durations(seconds)
