"""Shards that ran with different settings."""

import pytest

from ci_toolkit.pipeline.repro.restoring import restore_all
from ci_toolkit.report.formats.outputs import write_outputs
from ci_toolkit.report.merge import build_report
from ci_toolkit.spec.model import Request, Spec
from tests.report.folders import log, write_run


def merged(tmp_path, first, second):
    logs = {1: log("race"), 2: log("race").replace("load_total", "load_other")}
    folders = [
        write_run(tmp_path / str(n), {f"t{n}": logs[n]}, selected=2, shard=n, shards=2, **record)
        for n, record in ((1, first), (2, second))
    ]
    return build_report(folders)


@pytest.mark.parametrize(
    ("record", "said"),
    [
        ({"request": Request(seed=7)}, "--seed: --seed=0 in 1/2; --seed=7 in 2/2"),
        ({"request": Request(env={"A": "b"})}, "--env: none in 1/2; --env=A=b in 2/2"),
        ({"request": Request(timeout=5)}, "--timeout"),
        ({"sanitizer_options": {"history_size": "7"}}, "history_size: none in 1/2; 7 in 2/2"),
    ],
)
def test_they_merge_with_a_note_and_each_finding_keeps_its_own(tmp_path, record, said):
    document = merged(tmp_path, {}, record)
    assert (document.problems, len(document.findings)) == ((), 2)
    assert said in " ".join(document.notes)

    write_outputs(document, tmp_path / "report")
    groups = restore_all(Spec(report=tmp_path / "report"), tmp_path)
    by_test = {group.subjects[0].tests: group.spec for group in groups}
    for test, ran_with in (("t1", {}), ("t2", record)):
        spec, request = by_test[test,], ran_with.get("request", Request())
        assert (spec.seed, spec.env, spec.timeout) == (request.seed, request.env, request.timeout)
        assert spec.replay.sanitizer_options == ran_with.get("sanitizer_options", {})


def test_what_cannot_change_a_finding_is_not_mentioned(tmp_path):
    first = {"request": Request(jobs=1, walltime=9, env={"A": "1", "B": "2"})}
    document = merged(tmp_path, first, {"request": Request(jobs=2, env={"B": "2", "A": "1"})})
    assert "differ" not in " ".join(document.notes)
    assert [run.own_settings for run in document.runs] == [None, None]


def test_other_threads_make_the_report_incomplete(tmp_path):
    (problem,) = merged(tmp_path, {}, {"request": Request(threads=4)}).problems
    assert "has another --threads" in problem
