"""Durations files and TSAN_OPTIONS, as users give them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_toolkit.errors import InputError
from ci_toolkit.run.scheduling.durations import read_durations
from ci_toolkit.sanitizer.options import accept, format_options, parse_options


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "document",
    [
        {"format": 1, "seconds": {"é": 1.5}},
        {"tests": [{"id": "é", "seconds": 1.5}, {"id": "b", "outcome": "not-run", "seconds": 0}]},
        {"é": 1.5},
    ],
)
def test_durations_in_each_form(tmp_path, document, encoding):
    (tmp_path / "d.json").write_text(json.dumps(document, ensure_ascii=False), encoding=encoding)
    assert read_durations(tmp_path / "d.json") == {"é": 1.5}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": NaN}', "no number of seconds"),
        ('{"a": -1}', "no number of seconds"),
        ("[1]", "holds no durations"),
        ("\n{", "d.json:2: not JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"format": 2, "seconds": {}}', "format 2"),
    ],
    ids=["nan", "negative", "list", "cut-off", "deep", "newer"],
)
def test_bad_durations_name_the_cause(tmp_path, text, cause):
    (tmp_path / "d.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_durations(tmp_path / "d.json")


@given(st.dictionaries(st.from_regex(r"[a-z_]+", fullmatch=True), st.text("ab /:,='é")))
def test_options_survive_being_written(options):
    assert parse_options(format_options(options)) == options


@pytest.mark.parametrize(
    "text", ["report_bugs=false", "REPORT_BUGS=0", "a=1:die_after_fork=0", "history_sise=7"]
)
def test_options_that_blind_or_do_nothing_are_refused(text):
    with pytest.raises(InputError):
        accept(parse_options(text), "TSAN_OPTIONS")


def test_options_that_the_runner_owns_are_passed_over_with_a_note():
    accepted = accept(parse_options("halt_on_error=1,history_size=5"), "TSAN_OPTIONS")
    assert accepted.options == {"history_size": "5"}
    assert "halt_on_error" in accepted.notes[0]
