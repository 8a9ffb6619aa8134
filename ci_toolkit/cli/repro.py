"""`ci-toolkit repro`."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
from rich.text import Text

from ci_toolkit.cli import console
from ci_toolkit.cli.build import show_steps
from ci_toolkit.cli.command import SpecCommand
from ci_toolkit.cli.progress import progress
from ci_toolkit.errors import ExitCode, ToolkitError
from ci_toolkit.report.document import HTML_FILE
from ci_toolkit.report.formats.overview import finding_title
from ci_toolkit.spec.model import Spec
from ci_toolkit.wording import counted

if TYPE_CHECKING:
    from ci_toolkit.pipeline.repro.runs import Attempted, Reproduction


@click.command(cls=SpecCommand, required="report")
def repro(spec: Spec) -> int:
    """Reproduce a report's finding with the project in this folder.

    PATH is a report.json, its folder, or the zip that GitHub offers. FINDING is an id, the start
    of one, or a bug's or a test's id; the default is every new finding, or else every failed test.
    Exits 1 if it shows, 0 if it does not, and 3 if the tests could not run. The options of the
    build, and the suite, are the report's unless you give others.

    \b
    Examples:
      ci-toolkit repro tsan-report.zip 3f9c1a7e02b4
      ci-toolkit repro report.json 3f9c --repeat 20
      ci-toolkit repro out 3f9c --debug
    """
    from ci_toolkit.pipeline.repro import flow, runs

    result = flow.repro(spec, progress, functools.partial(_ask, agreed=spec.yes))
    if isinstance(result, ExitCode):
        return result
    if not isinstance(result, runs.Reproduction):
        return show_steps(result, spec)
    _show(result, as_json=spec.as_json)
    return result.exit_code


def _ask(named: Sequence[str], *, agreed: bool) -> None:
    if not named:
        return
    console.say("The report names these, and using them can run its author's code:", "bold")
    for item in named:
        # Unshortened, on one line and with its control characters escaped, so that nothing hides.
        console.say("  " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in item))
    try:
        agreed = agreed or click.confirm("Use them?", err=True)
    except click.Abort as abort:
        if not isinstance(abort.__context__, EOFError):
            raise
        console.say("")
    if not agreed:
        raise ToolkitError(
            "No test was run, and none of these was fetched.",
            hint="If you trust the report, answer y or add --yes.",
        )


def _outcome(attempted: "Attempted", result: "Reproduction") -> tuple[str, str]:
    """A sentence and its style."""
    if attempted.shown:
        after = ", after the tests that ran before it" if attempted.needs_replay else ""
        return f"reproduced in {attempted.shown} of {attempted.runs} runs{after}", "bold red"
    if result.problems or result.interrupted:
        return "could not be checked", "bold yellow"
    return f"did not reproduce in {counted(attempted.runs, 'run')}", "bold green"


def _show(result: "Reproduction", *, as_json: bool) -> None:
    def line(text: str, style: str = "") -> None:
        (console.err if as_json else console.out).print(Text(console.plain(text), style))

    line("Differs from the original:" if result.differences else "Same set-up as the original.")
    for difference in result.differences:
        line(f"  {difference}")
    for problem in result.problems:
        line(f"problem: {problem}", "yellow")
    for other in result.others.values():
        line(f"{other.id}  {finding_title(other)}: showed, and is not in the original", "yellow")
    for attempted in result.attempted:
        outcome, style = _outcome(attempted, result)
        line(f"{attempted.subject.id}  {attempted.subject.title}: {outcome}", style)
    if result.telling_run:
        line(f"Report: {result.out / HTML_FILE}", "dim")
    if as_json:
        findings = [
            {"id": a.subject.id, "runs": a.runs, "shown": a.shown, "needs_replay": a.needs_replay}
            for a in result.attempted
        ]
        console.print_json(
            {
                "schema": 1,
                "findings": findings,
                "other_findings": list(result.others),
                "differences": result.differences,
                "problems": result.problems,
                "out": str(result.out),
            }
        )
