"""What a release stored must open in every later one. Never change the files in data/."""

import zipfile
from pathlib import Path

import click

from ci_toolkit.cli.main import cli
from ci_toolkit.report.document import read_document
from ci_toolkit.report.merge import build_report
from ci_toolkit.run.scheduling.durations import read_durations
from ci_toolkit.sources.lock import Lock

RUN = Path(__file__).parent / "data/format-1/run"
# `test --explore` on tests/projects/explored/judged, by the second release.
EXPLORED_RUN = Path(__file__).parent / "data/run-e24dbd4.zip"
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


def test_an_explored_run_keeps_its_findings_but_for_those_inside_libcs_lock():
    stored, now = read_document(EXPLORED_RUN), build_report([EXPLORED_RUN])
    real = [one for one in stored.findings if "tzset_internal" not in one.text]
    assert len(stored.findings) > len(real) == len(now.findings) > 10
    for old in real:
        new = now.finding(old.id)
        assert (new.tests, new.calls, new.reproducer_text) == (
            old.tests,
            old.calls,
            old.reproducer_text,
        )
        assert [one.python for one in new.stacks] == [one.python for one in old.stacks]
    assert (now.problems, now.explored, now.lock) == ((), stored.explored, stored.lock)


def test_an_explored_runs_report_serves_as_a_baseline():
    now = build_report([EXPLORED_RUN], baseline=EXPLORED_RUN)
    assert (now.verdict, {one.status for one in now.findings}) == ("clean", {"known"})


def test_an_explored_runs_durations_and_lock(tmp_path):
    with zipfile.ZipFile(EXPLORED_RUN) as archive:
        archive.extractall(tmp_path)
    assert read_durations(tmp_path / "durations.json") == read_durations(tmp_path) != {}
    assert Lock.parse((tmp_path / "lock.json").read_text(), "lock.json").pins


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
