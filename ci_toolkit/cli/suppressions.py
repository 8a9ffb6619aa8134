"""`ci-toolkit suppressions`: keeps suppression files right."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from ci_toolkit.cli.console import plain, say, warn
from ci_toolkit.errors import InputError
from ci_toolkit.findings.model import Finding
from ci_toolkit.report.document import REPORT_FILE, Document, read_document
from ci_toolkit.report.formats.overview import finding_title
from ci_toolkit.report.inputs import scan
from ci_toolkit.report.merge import build_report
from ci_toolkit.report.phrases import one_line
from ci_toolkit.report.suppression_advice import Adviser, unused_rules, why_not_complete
from ci_toolkit.runfolder import read_record
from ci_toolkit.sanitizer.suppressions import read_rules
from ci_toolkit.wording import counted

_RUNS = Path(".ci-toolkit", "runs")
_PATH = click.Path(path_type=Path, allow_dash=True)


@click.group()
def suppressions() -> None:
    """Check suppression files, write rules for findings, and find rules that nothing needs.

    \b
    Examples:
      ci-toolkit suppressions check suppressions.txt
      ci-toolkit suppressions suggest report.json 3f9c1a >> suppressions.txt
      ci-toolkit suppressions unused shard-1 shard-2
    """


@suppressions.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=_PATH)
def check(files: tuple[Path, ...]) -> None:
    """Print a file's rules as they are understood, or say which line is wrong."""
    for file in files:
        loaded = read_rules(file, str(file))
        for rule in loaded.rules:
            click.echo(plain(rule.rule))
        for correction in loaded.corrections:
            say(correction)
        for warning in loaded.warnings:
            warn(warning)
        say(f"{file}: {counted(len(loaded.rules), 'rule')}.")


@suppressions.command()
@click.argument("path", required=False, type=_PATH)
@click.argument("ids", metavar="[FINDING]...", nargs=-1)
def suggest(path: Path | None, ids: tuple[str, ...]) -> None:
    """Print the narrowest rule for each FINDING, by default for every new one.

    PATH is a report.json, a run folder or a log. The default is the latest run here.
    """
    if path and not path.exists() and set(str(path).lower()) <= set("0123456789abcdef"):
        path, ids = None, (str(path), *ids)
    document = _open(path or _latest_run())
    new = [finding for finding in document.findings if finding.status == "new"]
    findings = [document.finding(wanted) for wanted in ids] or new
    if not findings:
        say("The report has no new finding.")
    adviser = Adviser(document)
    for finding in findings:
        try:
            _show_suggestion(adviser, finding)
        except InputError as error:
            if ids:
                raise
            warn(error.message)


def _show_suggestion(adviser: Adviser, finding: Finding) -> None:
    suggestion = adviser.suggest(finding)
    click.echo(plain(f"# {one_line(finding_title(finding), 200)} ({finding.id})"))
    for rule in suggestion.rules:
        click.echo(plain(rule))
    for warning in suggestion.warnings:
        warn(warning)
    for other in suggestion.also_hides:
        warn(f"The rule for {finding.id} also hides {other.id}, {finding_title(other)}.")


@suppressions.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=_PATH)
@click.option("--shipped", is_flag=True, help="Also list rules of the toolkit and of CPython.")
def unused(paths: tuple[Path, ...], shipped: bool) -> None:
    """List the rules with no hit in complete runs.

    A PATH is a report.json, a run folder or a folder that holds some. The default is every run
    made here. A rule for a rare race may need many runs to get a hit.
    """
    documents = dict(_reports(paths or (_runs_here(),)))
    for name, document in documents.items():
        if reason := why_not_complete(document):
            warn(f"{name} is not a complete run: {reason}")
    rules = unused_rules(list(documents.values()), shipped=shipped)
    for rule in rules:
        click.echo(plain(f"{rule.file}:{rule.line}: {rule.rule}"))
    complete = [document for document in documents.values() if not why_not_complete(document)]
    most = max(len(document.tests) for document in complete)
    say(
        f"{counted(len(rules), 'rule')} with no hit in {counted(len(complete), 'complete run')} "
        f"of up to {counted(most, 'test')}."
    )


def _reports(paths: Sequence[Path]) -> Iterator[tuple[str, Document]]:
    """One for each run, the shards of a run together."""
    groups: dict[object, list[Path]] = {}
    for path in paths:
        folders = scan(path)[0] if path.is_dir() else []
        if not folders:
            yield str(path), _open(path)
        for folder in folders:
            record = read_record(folder)
            # An executor keeps the shards of one run in one folder.
            run = (
                record.shards,
                record.request.args,
                folder.parent.name == "shards" and folder.parent,
            )
            groups.setdefault(run if record.shards > 1 else folder, []).append(folder)
    for folders in groups.values():
        yield " + ".join(map(str, folders)), build_report(folders)


def _open(path: Path) -> Document:
    is_report = path.suffix.lower() == ".json" or (path / REPORT_FILE).is_file()
    return read_document(path) if is_report else build_report([path])


def _runs_here() -> Path:
    if not any(_RUNS.glob(f"*/{REPORT_FILE}")):
        raise InputError(
            f"There is no run in {_RUNS}.", hint="Give the path of a report.json or a run folder."
        )
    return _RUNS


def _latest_run() -> Path:
    latest = max(_runs_here().glob(f"*/{REPORT_FILE}"), key=lambda file: file.stat().st_mtime)
    say(f"Reading {latest}")
    return latest
