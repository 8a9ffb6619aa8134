"""What `repro` refuses or asks before it builds anything."""

import json

import pytest

FINDING = {
    "id": "3f9c1a7e02b4",
    "kind": "data race",
    "status": "new",
    "functions": ["bump", "bump"],
    "count": 1,
    "tests": ["test_a.py::test_a"],
    "repro": "touch ran",
}


@pytest.fixture
def repro(cold_toolkit):
    def run(*words, input="", expect, **fields):
        report = {"schema": 1, "verdict": "failed", "findings": [FINDING], "request": {}} | fields
        (cold_toolkit.cwd / "report.json").write_text(json.dumps(report))
        return cold_toolkit("repro", "report.json", *words, input=input, expect=expect).stderr

    return run


@pytest.mark.parametrize(
    ("words", "fields", "message"),
    [
        (["ffff"], {}, "no finding 'ffff'"),
        ([], {"findings": []}, "no finding and no failed test"),
        ([], {"request": None}, "made from raw logs"),
        ([], {"schema": 99}, "Upgrade ci-toolkit"),
        ([], {"lock": "{"}, "not a lock"),
        (["--debug", "--json"], {}, "--debug needs this terminal"),
        (["--debug"], {"suite_kind": "bazel"}, "needs a pytest test or a reproducer"),
        (["--debug"], {"findings": [FINDING | {"tool": "ci-toolkit"}]}, "pytest --pdb"),
        (["--out=."], {}, "would replace the report"),
    ],
)
def test_bad_input_is_named(repro, words, fields, message):
    assert message in repro(*words, expect=2, **fields)


@pytest.mark.parametrize("answer", ["", "n\n"], ids=["nobody-there", "no"])
def test_what_a_report_names_is_shown_and_not_used_without_consent(repro, tmp_path, answer):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    python.chmod(0o755)
    request = {"python": str(python), "args": ["-p", "plugin"], "env": {"A": "b\x1b[2K\nc"}}
    said = repro(request=request, input=answer, expect=3)
    for named in (f"--python {python}", "-- -p plugin", "--env A=b\\x1b[2K\\nc", "--yes"):
        assert named in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["python", "report.json"]


def test_a_reports_reproducer_is_not_run_without_consent(repro):
    explored = FINDING | {"calls": ["f", "f"], "reproducer_text": "open('ran', 'w')"}
    assert "the reproducer of 3f9c" in repro("--debug", findings=[explored], expect=3)


def test_a_folder_that_only_the_original_had_is_asked_for(repro):
    said = repro(request={"sources": {"numpy": "../elsewhere"}}, expect=3)
    assert "--source numpy=PATH" in said
