"""Races in two files' functions of one name are two findings, and old ids keep their meaning."""

import pytest

from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.report.merge import build_report
from tests.report.folders import ENVIRONMENT, log, write_run

SOURCES = ("threads.cpp", "other.cpp", "sub/threads.cpp")


@pytest.fixture
def report(tmp_path_factory):
    def of(*files, sources=SOURCES, baseline=None):
        library = ENVIRONMENT.libraries[0].model_copy(update={"sources": sources})
        environment = ENVIRONMENT.model_copy(update={"libraries": (library,)})
        tests = {file: log("race").replace("threads.cpp", file) for file in files}
        run = write_run(tmp_path_factory.mktemp("run"), tests, environment=environment)
        known = baseline and Baseline.model_validate(baseline, from_attributes=True)
        return build_report([run], baseline=known)

    return of


def statuses(document):
    return {test: finding.status for finding in document.findings for test in finding.tests}


@pytest.mark.parametrize("old", SOURCES)
def test_only_the_known_file_is_known_and_it_keeps_its_id(report, old):
    first = report(old)
    second = report(*SOURCES, baseline=first)
    assert statuses(second) == {file: "known" if file == old else "new" for file in SOURCES}
    assert len({finding.id for finding in second.findings}) == 3
    assert second.finding(first.findings[0].id).tests == (old,)
    for file in SOURCES:
        assert statuses(report(file, baseline=second)) == {file: "known"}


def test_a_file_that_is_gone_was_renamed(report):
    first = report("threads.cpp")
    assert report("other.cpp", baseline=first).verdict == "failed"
    assert report("other.cpp", sources=("other.cpp",), baseline=first).verdict == "clean"


def test_an_old_baseline_that_merged_two_files_knows_both(report):
    one, other = (report(file).findings[0] for file in SOURCES[:2])
    merged = {"findings": [{"id": one.id, "locations": [*one.locations, *other.locations]}]}
    assert list(statuses(report(*SOURCES, baseline=merged)).items()).count((SOURCES[2], "new"))
    assert report(*SOURCES[:2], baseline=merged).verdict == "clean"


def test_a_baseline_of_bare_ids_cannot_tell_and_says_so(report):
    trimmed = {"findings": [{"id": report("threads.cpp").findings[0].id}]}
    both = report(*SOURCES, baseline=trimmed)
    assert both.verdict == "clean"
    assert any("no `locations`" in note for note in both.notes)
