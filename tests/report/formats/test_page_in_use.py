"""What a maintainer asks of report.html, on a real run with bugs of every status."""

import json

import pytest
from playwright.sync_api import expect

from ci_toolkit import events
from ci_toolkit.run.walltime import RAN_OUT
from tests.report.folders import CASE, interleaved, log, write_run
from tests.report.formats.test_page import element
from tests.sanitizer.runtimes import DATA
from tests.test_fixing import native_project

pytestmark = pytest.mark.e2e

UNCALLED = [f"numpy.ndarray.method_{number}" for number in range(400)] + ["numpy.ndarray.sort"]
# What only a large project or exploring adds to a run.
MORE_EVENTS = [
    events.Problem(message=RAN_OUT),
    *(events.Note(message=f"Note {number} is about `some.key`.") for number in range(12)),
    events.NativeCalls(not_concurrent=UNCALLED, reached=UNCALLED[:1]),
    events.NativeLines(
        raced={"trie.c": [87]},
        not_raced=[
            events.NotRaced(file="trie.c", function="load", lines=[88], reason="it is slow")
        ],
        source={"trie.c": {87: "if (file)", 88: "    read(file);", 89: "}"}},
    ),
    interleaved(),
    events.TestFinished(id=CASE, outcome="passed", seconds=1),
]


@pytest.fixture(scope="module")
def report(shared_cache, tmp_path_factory):
    trap = native_project(shared_cache, tmp_path_factory.mktemp("page"), fixed=False)
    trap.lay({f"tests/test_built_{number}.py": "import mesonbuild" for number in range(30)})
    run = trap.lay({"ci-toolkit.yaml": "explore: {accept: [changed-argument]}"}).test("-j1")
    with (run.folder / "events.jsonl").open("a") as file:
        file.writelines(f"{event.model_dump_json()}\n" for event in MORE_EVENTS)
    baseline, out = trap.folder / "baseline.json", trap.folder / "merged"
    baseline.write_text(json.dumps({"schema": 1, "findings": [run.finding("next_ticket")]}))
    logs = (DATA / "clang-blind.log", DATA / "clang-race.log", "--uninstrumented=blind")
    trap.toolkit("report", run.folder, *logs, "--baseline", baseline, "--out", out, expect=3)
    document = json.loads((out / "report.json").read_text())
    assert {bug["status"] for bug in document["bugs"]} == {"new", "known", "accepted", "unverified"}
    assert len({bug["owner"] for bug in document["bugs"]}) == 3
    return out, document


@pytest.fixture
def page(tab, report):
    tab.goto((report[0] / "report.html").as_uri())
    return tab


def bug_titled(report, words):
    (bug,) = (one for one in report[1]["bugs"] if words in one["title"])
    return bug


def test_both_causes_and_the_first_bug_are_on_the_first_screen(page):
    problems = page.locator("[data-item=problem]")
    expect(problems).to_have_count(2)
    for words in ("--walltime ran out", "and 28 more failed. ModuleNotFoundError: No module named"):
        expect(problems.get_by_text(words)).to_be_in_viewport(ratio=1)
    expect(page.locator(".bug > summary").first).to_be_in_viewport(ratio=1)
    problems.locator("summary").click()
    expect(problems.locator("pre")).to_contain_text("tests/test_built_29.py")


def test_notes_follow_the_bugs_and_show_code_as_code(page):
    note = page.locator("[data-item=note]", has_text="Note 11")
    expect(note).to_have_text("Note 11 is about some.key.")
    assert note.bounding_box()["y"] > page.locator(".bug:visible").last.bounding_box()["y"]


def test_bugs_are_under_their_exposures_and_statuses(page):
    headings = page.locator("details.group:has(.bug) > summary h2").all_inner_texts()
    assert [heading.rpartition(" ")[0] for heading in headings] == [
        "New bugs that any caller can meet",
        "New bugs that take one object in two threads",
        "Known bugs",
        "Accepted bugs (explore.accept)",
        "Unverified bugs in blind",
    ]
    page.select_option("#exposure", "changed-argument")
    expect(page.locator(".bug:visible > summary .badge.accepted")).to_have_count(2)
    expect(page.locator(".bug:visible")).to_have_count(2)


def test_every_function_that_was_not_raced_is_found_with_its_reason(page):
    page.fill("#search", "numpy.ndarray.sort")
    row = page.locator("[data-item=row]:visible")
    expect(row).to_have_text("numpy.ndarray.sortno test called it")
    expect(row).to_be_in_viewport()
    page.fill("#search", "numpy.ndarray")
    expect(row).to_have_count(len(UNCALLED))


def test_the_source_of_a_function_shows_which_lines_were_raced(page):
    row = page.locator("[data-item=row]", has_text="it is slow")
    row.get_by_text("load trie.c:88").click()
    expect(row.locator("mark.raced")).to_contain_text("if (file)")
    expect(row.locator("mark.not-raced:visible")).to_contain_text("read(file);")


def test_a_search_shows_only_the_findings_of_a_bug_that_match(show, tmp_path):
    other = interleaved(function="Till.clear", calls=["shop.Till.empty"] * 2)
    page = show(write_run(tmp_path, {CASE: ""}, extra=[interleaved(), interleaved(), other]))
    expect(page.locator(".bug > summary")).to_contain_text("Till.empty")
    page.fill("#search", "Till.empty")
    expect(page.locator(".finding:visible > summary")).to_contain_text(["Till.clear"])
    expect(page.locator(".finding:visible")).to_have_count(1)
    expect(page.locator(".schedule:visible")).to_contain_text("Thread 1 stopped here")
    page.fill("#search", "two threads meet")
    expect(page.locator(".finding:visible")).to_have_count(2)


@pytest.mark.parametrize("width", [500, 850, 1280])
def test_the_bar_does_not_cover_a_linked_finding(page, report, width):
    finding = bug_titled(report, "`Account`")["findings"][0]
    page.set_viewport_size({"width": width, "height": 600})
    page.goto(f"{page.url}#{finding}")
    for _ in ("followed", "opened anew"):
        title = element(page, finding).locator("> summary")
        expect(title).to_be_in_viewport(ratio=0.9)
        bar = page.locator(".bar").bounding_box()
        assert title.bounding_box()["y"] >= bar["y"] + bar["height"]
        page.reload()


def test_a_link_to_what_is_not_there_gets_a_message(page):
    page.goto(f"{page.url}#0123456789ab")
    expect(page.get_by_text("This report has no 0123456789ab")).to_be_in_viewport()


def test_the_reproducer_is_copied(page, report):
    bug = bug_titled(report, "Till.total")
    page.goto(f"{page.url}#{bug['id']}")
    card = element(page, f"bug:{bug['id']}")
    card.get_by_text("The reproducer").click()
    card.get_by_label("Copy the reproducer").click()
    expect(card.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == bug["reproducer_text"]


def test_the_theme_outlasts_a_reload(page):
    page.click("#theme")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_only_links_have_their_colour(page):
    others = page.evaluate("""() => {
        const colour = (element) => getComputedStyle(element).color;
        const link = colour(document.querySelector("a"));
        const all = [...document.querySelectorAll("body *")];
        return all.filter((one) => colour(one) === link && !one.closest("a")).length;
    }""")
    assert others == 0


def test_logs_get_no_green_badge(tab, cold_toolkit, tmp_path):
    (tmp_path / "ci.log").write_text(log("blind"))
    cold_toolkit("report", "ci.log", "--uninstrumented=blind", "--out=out", expect=0)
    tab.goto((tmp_path / "out/report.html").as_uri())
    expect(tab.locator("h1 .badge.hollow")).to_have_text("no new findings")
    expect(tab.locator(".badge.clean")).to_have_count(0)
