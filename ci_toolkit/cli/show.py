"""`ci-toolkit show`."""

import click

from ci_toolkit.cli import console
from ci_toolkit.cli.command import SpecCommand
from ci_toolkit.cli.summary import show_all, show_bug
from ci_toolkit.report.document import REPORT_FILE, read_document
from ci_toolkit.report.formats.entries import entries, find_entry
from ci_toolkit.report.formats.upstream import render_upstream
from ci_toolkit.spec.model import Spec


@click.command(cls=SpecCommand, required="report")
def show(spec: Spec) -> None:
    """Print a report's bugs, or one of them in full.

    PATH is a report.json, its folder, or the zip that GitHub offers. BUG is the id of a bug or of
    a finding, or the start of one.

    \b
    Examples:
      ci-toolkit show out
      ci-toolkit show tsan-report.zip 3a2578
      ci-toolkit show out 3a2578 --markdown > issue.md
    """
    document = read_document(spec.report)
    if spec.markdown:
        wanted = [find_entry(document, spec.bug)] if spec.bug else entries(document)
        if not wanted:
            console.say("The report has no bug.")
        texts = (render_upstream(document, entry) for entry in wanted)
        click.echo(console.plain("\n".join(texts)), nl=False)
    elif spec.bug:
        report = spec.report / REPORT_FILE if spec.report.is_dir() else spec.report
        show_bug(find_entry(document, spec.bug), report, console.out)
    else:
        show_all(document, console.out)
