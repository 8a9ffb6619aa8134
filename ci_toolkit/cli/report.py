"""`ci-toolkit report`, and the last step of every command that runs tests."""

import os
from pathlib import Path

import click

from ci_toolkit.cli import console
from ci_toolkit.cli.command import SpecCommand
from ci_toolkit.cli.progress import progress
from ci_toolkit.cli.summary import show_summary
from ci_toolkit.pipeline.reporting import Reported, in_github_actions, merge
from ci_toolkit.report.document import REPORT_FILE, SUMMARY_FILE, Document
from ci_toolkit.report.formats.annotations import annotations
from ci_toolkit.report.inputs import STANDARD_INPUT
from ci_toolkit.spec.model import Spec
from ci_toolkit.spec.values import parse_duration


@click.command(cls=SpecCommand)
@click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(allow_dash=True, path_type=Path),
)
@click.option(
    "--uninstrumented",
    multiple=True,
    metavar="MODULE",
    help="A module built without the sanitizer, by name or glob. Its reports are unverified.",
)
@click.option(
    "--wait",
    type=parse_duration,
    metavar="DURATION",
    help="Wait this long for all shards to finish, such as 30m.",
)
def report(
    spec: Spec, paths: tuple[Path, ...], uninstrumented: tuple[str, ...], wait: float | None
) -> int:
    """Merge run folders, or sanitizer logs of any origin, into one report.

    A PATH is a run folder, a folder that holds some, a log, a folder of logs, a gzip, xz or zip
    archive, or - for standard input.

    \b
    Examples:
      ci-toolkit report shard-1 shard-2
      ci-toolkit report /shared/runs --wait 2h
      ci-toolkit report logs.zip --baseline known.json
      gh run view --log | ci-toolkit report -
    """
    if wait is not None and STANDARD_INPUT in paths:
        raise click.UsageError("--wait is for folders, not for standard input.")
    return show_report(merge(spec, paths, uninstrumented, wait, progress), as_json=spec.as_json)


def show_report(reported: Reported, *, as_json: bool = False) -> int:
    """Returns the exit code."""
    console.stop_animation()
    document, out = reported.document, reported.folder
    show_summary(document, out, console.err if as_json else console.out)
    # A shard leaves this to the merged report, or every finding would be announced twice.
    if in_github_actions() and not document.own_slice:
        _tell_github(document, out, as_json)
    if as_json:
        click.echo((out / REPORT_FILE).read_bytes(), nl=False)
    return reported.exit_code


def _tell_github(document: Document, out: Path, as_json: bool) -> None:
    for command in annotations(document):
        click.echo(command, err=as_json)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "ab") as file:
                file.write((out / SUMMARY_FILE).read_bytes())
        except OSError as error:
            console.warn(f"The job summary could not be written: {error.strerror}.")
