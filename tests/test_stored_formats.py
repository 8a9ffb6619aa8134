"""What a release stored must open in every later one. Never change the files in data/format-1."""

from pathlib import Path

import click

from ci_toolkit.cli.main import cli
from ci_toolkit.report.document import read_document
from ci_toolkit.report.merge import build_report
from ci_toolkit.run.scheduling.durations import read_durations
from ci_toolkit.sources.lock import Lock

RUN = Path(__file__).parent / "data/format-1/run"
RACY_TEST = "tests/test_counter.py::test_shared_between_threads"


def test_a_run_folder_gives_the_findings_of_its_own_report():
    stored, now = read_document(RUN), build_report([RUN])
    for report in (stored, now):
        (finding,) = report.findings
        assert (finding.id, finding.tests) == ("ab077da81ce5", (RACY_TEST,))
        assert "++counter->value" in finding.stacks[0].source[0].lines[13]
    assert (now.problems, now.tests) == ((), stored.tests)


def test_a_report_serves_as_a_baseline():
    assert build_report([RUN], baseline=RUN / "report.json").verdict == "clean"


def test_durations_and_the_lock():
    assert read_durations(RUN / "durations.json")[RACY_TEST] == read_durations(RUN)[RACY_TEST] > 0
    lock = Lock.parse((RUN / "lock.json").read_text(), "lock.json")
    assert any(
        one["name"] == "pytest"
        for pin in lock.pins.values()
        if pin.kind == "requirements"
        for one in pin.value
    )


def test_every_released_command_keeps_its_flags():
    for line in RUN.with_name("flags.txt").read_text().splitlines():
        name, flags = line.split(": ")
        command = cli
        for word in name.split():
            command = command.get_command(click.Context(cli), word)
        assert set(flags.split()) <= {flag for one in command.params for flag in one.opts}, name
