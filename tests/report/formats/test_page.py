"""report.html in a real Chromium, used as a person would."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.report.folders import log, write_hostile_run, write_run
from tests.run.runs import Zoo
from tests.sanitizer.runtimes import DATA

pytestmark = pytest.mark.e2e

CRASH = "tests/test_faults.py::test_segfault"


@pytest.fixture(scope="module")
def zoo(shared_cache, tmp_path_factory):
    """The zoo's report, with two races in the baseline and a log of an uninstrumented library."""
    project = Zoo(shared_cache, tmp_path_factory.mktemp("page"))
    run = project.test("--jobs=2", "--timeout=10")
    known = [run.finding(function) for function in ("clear_left", "clear_right")]
    baseline = run.folder.with_name("baseline.json")
    baseline.write_text(json.dumps({"schema": 1, "findings": known}))
    options = ("--uninstrumented=blind", f"--baseline={baseline}")
    merged = project.report(run.folder, DATA / "clang-blind.log", *options)
    statuses = [finding["status"] for finding in merged.report["findings"]]
    assert statuses == ["new"] * 6 + ["known"] * 2 + ["unverified"]
    return merged


@pytest.fixture
def page(tab, zoo):
    tab.goto((zoo.folder / "report.html").as_uri())
    return tab


def element(page, name):
    return page.locator(f'[id="{name}"]')


def is_open(locator):
    return locator.evaluate("element => element.open")


def expect_findings(page, number):
    """The bar, every heading and the lists agree."""
    expect(page.locator("#findings-shown")).to_have_text(f"{number} of 9 findings")
    expect(page.locator(".finding:not([hidden])")).to_have_count(number)
    for group in page.locator("details.group:visible").all():
        count = group.locator("> summary .count")
        items = group.locator(f"[data-item={count.get_attribute('data-of')}]:not([hidden])")
        expect(count).to_have_text(str(items.count()))


def test_the_two_stacks_are_side_by_side(page, zoo):
    finding = zoo.finding("peek")["id"]
    page.goto(f"{page.url}#{finding}")
    expect(element(page, finding).locator(".accesses")).to_be_visible()
    left, right = (
        one.bounding_box() for one in element(page, finding).locator(".accesses > *").all()
    )
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]


def test_every_count_matches_what_a_search_shows(page):
    expect_findings(page, 9)
    page.fill("#search", "LOCK_both")
    expect_findings(page, 1)
    expect(page.locator(".finding:visible")).to_have_count(1)
    page.fill("#search", "peek")
    expect(page.locator(".finding:visible").first).to_contain_text("peek and publish")
    expect_findings(page, page.locator(".finding:visible").count())


@pytest.mark.parametrize(("status", "number"), [("new", 6), ("known", 2), ("unverified", 1)])
def test_a_filter_shows_its_findings_even_in_a_folded_group(page, status, number):
    page.select_option("#status", status)
    expect_findings(page, number)
    expect(page.locator(f".finding.{status}:visible")).to_have_count(number)


def test_a_link_to_another_kind_drops_the_filter_and_back_restores_it(page, zoo):
    page.select_option("#kind", "data race")
    expect_findings(page, 7)
    crash = zoo.finding("write_to_null")["id"]
    page.locator("#test-rows").get_by_role("link", name=crash).click()
    expect(page.locator("#kind")).to_have_value("")
    expect_findings(page, 9)
    expect(element(page, crash).locator(".accesses")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#kind")).to_have_value("data race")
    expect_findings(page, 7)


def test_the_address_holds_the_filters(page):
    page.fill("#search", "clear_left")
    page.select_option("#status", "known")
    page.select_option("#outcome", "passed")
    shown, address = page.locator(".finding:visible").count(), page.url

    def expect_the_same():
        for name, value in (("search", "clear_left"), ("status", "known"), ("outcome", "passed")):
            expect(element(page, name)).to_have_value(value)
        expect_findings(page, shown)
        expect(page.locator("#tests-shown")).to_have_text("1 of 21 tests")

    page.goto("about:blank")
    page.go_back()
    expect_the_same()
    page.goto("about:blank")
    page.goto(address)
    expect_the_same()


def test_the_headline_and_the_lists_of_failures_say_what_they_count(page):
    expect(page.locator("header")).to_contain_text("9 failed, 2 crashed, 1 timed out")
    expect(page.locator("header")).to_contain_text(
        "12 tests failed, crashed or timed out: 5 by themselves and 7 only through a finding"
    )
    for heading in ("failed by themselves 5", "failed only through a finding 7"):
        expect(page.get_by_role("heading", name=f"Tests that {heading}")).to_be_visible()


def test_a_link_opens_its_finding_every_time(page, zoo):
    finding = zoo.finding("peek")["id"]
    card = element(page, finding)
    for _ in range(2):
        page.locator("#test-rows").get_by_role("link", name=finding).first.click()
        expect(card.locator(".accesses")).to_be_in_viewport()
        card.locator("> summary strong").click()
        expect(card.locator(".accesses")).to_be_hidden()


def test_a_finding_can_be_shared(page, zoo):
    finding = zoo.report["findings"][0]["id"]
    element(page, finding).get_by_role("link", name=finding).click()
    assert page.url.endswith(f"#{finding}")
    unverified = zoo.report["findings"][-1]["id"]
    address = page.url.replace(finding, unverified)
    page.goto("about:blank")
    page.goto(address)
    expect(element(page, unverified).locator(".accesses")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("function", "test"),
    [("write_to_null", CRASH), ("clear_right", "tests/test_races.py::test_clear_right")],
)
def test_a_test_and_its_finding_link_to_each_other(page, zoo, function, test):
    finding = zoo.finding(function)["id"]
    page.goto(f"{page.url}#{finding}")
    element(page, finding).get_by_role("link", name=test).click()
    expect(element(page, f"test:{test}")).to_be_in_viewport()
    element(page, f"test:{test}").locator(f'a[href="#{finding}"]').click()
    expect(element(page, finding).locator(".accesses")).to_be_in_viewport()


@pytest.mark.parametrize("text", ["assert 1 + 1", "memset", "timed out", "function_that_was"])
def test_all_text_is_searched_and_the_match_is_in_view(page, text):
    page.locator("#tests").scroll_into_view_if_needed()
    page.fill("#search", text)
    expect(page.locator("#nothing")).to_be_hidden()
    word = max(text.split(), key=len)
    expect(page.locator("main").get_by_text(word).locator("visible=true").first).to_be_in_viewport()


def test_a_search_without_a_match_says_so(page):
    page.fill("#search", "no_such_text")
    expect(page.get_by_text("Nothing matches")).to_be_in_viewport()
    expect_findings(page, 0)


def test_the_command_is_copied_by_keyboard(page, zoo):
    finding = zoo.report["findings"][0]
    card = element(page, finding["id"])
    card.get_by_role("link", name=finding["tests"][-1], exact=True).focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(card.locator(".copy:focus")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == finding["repro"]


def test_a_cleared_search_folds_again_what_it_unfolded(page):
    group = page.locator("details.group", has_text="Unverified").first
    before = page.locator("details[open]").count()
    page.fill("#search", "libblind")
    assert is_open(group)
    page.click("#clear")
    assert (is_open(group), page.locator("details[open]").count()) == (False, before)
    expect_findings(page, 9)


def test_a_closed_card_shows_that_it_opens(page):
    summary = page.locator(".failure > summary").first
    arrow = "element => getComputedStyle(element, '::before').rotate"
    closed = summary.evaluate(arrow)
    summary.locator("strong").click()
    assert "none" != closed != summary.evaluate(arrow)


def test_the_time_has_a_zone(page):
    expect(page.locator("header")).to_contain_text(re.compile(r"\d\d:\d\d UTC"))


def test_it_follows_the_systems_theme_and_the_button(page):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.click("#theme")
    assert not is_dark()


def test_foreign_text_stays_text(show, tmp_path):
    page = show(write_hostile_run(tmp_path))
    assert (page.locator("img").count(), "owned" in page.title()) == (0, False)
    expect(page.locator("#test-rows tr").first).to_contain_text("</script><img src=x")
    expect(page.locator(".finding strong")).to_contain_text("<img src=x")


def test_a_thousand_findings_and_a_hundred_thousand_tests_can_be_searched(show, tmp_path):
    tests = {f"tests/test_many.py::test_{number}_": "" for number in range(100_000)}
    for number, test in zip(range(1000), tests, strict=False):
        tests[test] = log("race").replace("load_total", f"load_{number}_total")
    page = show(write_run(tmp_path, tests))
    expect(page.locator("#test-rows tr")).to_have_count(200)
    page.fill("#search", "test_777_")
    expect(page.locator("#findings-shown")).to_have_text("1 of 1,000 findings")
    expect(page.locator("#tests-shown")).to_have_text("1 of 100,000 tests")
    page.click("#clear")
    page.click("#more-tests")
    expect(page.locator("#test-rows tr")).to_have_count(400)
    page.goto(f"{page.url}test:tests/test_many.py::test_99999_")
    expect(page.locator("tr.linked")).to_contain_text("tests/test_many.py::test_99999_")
