"""The summary fits one screen, and `show` has the rest."""

import json
import re

import pytest
from markdown_it import MarkdownIt

from ci_toolkit import events
from ci_toolkit.spec.model import Request
from tests.findings.test_judge import ENVIRONMENT, race, variable
from tests.report.folders import CASE, explored, log, pair_log, script, write_hostile_run, write_run
from tests.test_stored_formats import EXPLORED_RUN, RUN


def crowded_run(folder, bugs):
    logs = [
        pair_log(
            folder,
            race(f"tsan@memset shop@use_{number}", memory=variable(f"ink_{number}", "shop.so")),
            exposure=events.EXPOSURES[-1 - number % 4],
        )
        for number in range(bugs)
    ]
    traceback = "a line\n" * 40 + "E   FileNotFoundError: meson"
    more = [
        event
        for n in range(30)
        for event in (
            events.Problem(message=f"Collecting tests/test_{n}.py failed.", detail=traceback),
            events.Note(message=f"Note {n}."),
            events.TestFinished(id=f"t{n}", outcome="failed", seconds=1, message=str(n)),
        )
    ]
    return write_run(folder, {CASE: ""}, extra=[*logs, *more], environment=ENVIRONMENT)


@pytest.mark.parametrize(("bugs", "named"), [(16, 16), (200, 40)])
def test_the_summary_fits_a_screen(cold_toolkit, tmp_path, bugs, named):
    run = crowded_run(tmp_path / "run", bugs)
    summary = cold_toolkit("report", run, "--out=out", expect=3).stdout
    ids = [bug["id"] for bug in json.loads((tmp_path / "out/report.json").read_text())["bugs"]]
    assert len(summary.splitlines()) <= 80
    assert re.findall(r"\(bug (\w+)", summary)[:named] == ids[:named]
    assert re.search(r"#\d+ (\w+)", summary)[1].startswith("use_"), "the project's frame leads"
    assert summary.count("FileNotFoundError: meson") == summary.count("and 28 more failed") == 1

    everything = cold_toolkit("show", "out", expect=0).stdout
    assert re.findall(r"\(bug (\w+)", everything) == ids
    assert "Note 29." in everything


@pytest.mark.parametrize(("given", "advised"), [({}, True), ({"explore_time": 30}, False)])
def test_an_option_that_was_given_is_not_advised(cold_toolkit, tmp_path, given, advised):
    request = Request(explore=True, **given)
    run = write_run(tmp_path / "run", {"a": ""}, extra=[explored(ran_out=True)], request=request)
    assert ("--explore" in cold_toolkit("report", run, expect=0).stdout) == advised


@pytest.fixture
def bug(cold_toolkit, tmp_path):
    text = re.sub(r"\S+/threads.cpp", "/home/some one/checkout/threads.cpp", log("race"))
    extra = [pair_log(tmp_path / "run", text, script=script("draw"))]
    run = write_run(tmp_path / "run", {CASE: ""}, extra=extra)
    return cold_toolkit("report", run, "--out=out", "--json", expect=1).json["bugs"][0]


def test_one_bug_in_full(cold_toolkit, bug):
    shown = cold_toolkit("show", "out/report.json", bug["id"][:5].upper(), expect=0).stdout
    for part in ("store_total", "load_total", "pen.draw(1)", bug["advice"], "+static atomic_long"):
        assert part in shown
    assert bug["title"] in cold_toolkit("show", "out", bug["findings"][0], expect=0).stdout
    assert "no bug or finding 'xyz'" in cold_toolkit("show", "out", "xyz", expect=2).stderr
    assert "nowhere" in cold_toolkit("show", "nowhere", expect=2).stderr


def test_markdown_is_ready_for_a_tracker(cold_toolkit, tmp_path, bug):
    text = cold_toolkit("show", tmp_path / "out", bug["id"], "--markdown", expect=0).stdout
    stacks, reproducer = (one.content for one in MarkdownIt().parse(text) if one.type == "fence")
    assert "- shop 1\n" in text
    assert re.search(r"(?s)_total.* threads.cpp:\d+.*Previous.*_total", stacks)
    assert reproducer == bug["reproducer_text"]
    assert [path for path in ("/home", "some one", str(tmp_path)) if path in text] == []


def test_foreign_text_stays_text(cold_toolkit, tmp_path):
    cold_toolkit("report", write_hostile_run(tmp_path / "run"), "--out=out", expect=1)
    page = MarkdownIt("commonmark").render(cold_toolkit("show", "out", "--markdown").stdout)
    assert set(re.findall(r"</?(\w+)", page)) <= {"h2", "h3", "p", "ul", "li", "code", "pre"}
    assert not re.search(r"[\x00\x07\x1b]|^::", cold_toolkit("show", "out", expect=0).stdout, re.M)


@pytest.mark.parametrize(("stored", "words"), [(RUN, "counter"), (EXPLORED_RUN, "def in_turn")])
def test_the_reports_of_earlier_releases(cold_toolkit, stored, words):
    first = re.search(r"\(bug (\w+)", cold_toolkit("show", stored, expect=0).stdout)[1]
    for more in ([], ["--markdown"]):
        assert words in cold_toolkit("show", stored, first, *more, expect=0).stdout
