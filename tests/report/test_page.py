"""report.html in a real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from ci_toolkit.report.merge import build_report
from ci_toolkit.report.outputs import write_outputs
from tests.report.folders import log, write_hostile_run, write_run

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        found = filter(None, map(shutil.which, ("google-chrome", "chromium")))
        program = next((path for path in found if not path.startswith("/snap/")), None)
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    """Opens a run's page, which may neither fail nor ask for anything but itself."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 800})
    page, complaints = context.new_page(), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or complaints.append(sent.url))

    def open_page(run):
        write_outputs(build_report([run]), run)
        page.goto((run / "report.html").as_uri(), timeout=300_000)
        return page

    yield open_page
    context.close()
    assert complaints == []


@pytest.fixture
def page(show, tmp_path):
    tests = {name: log(name) for name in ("race", "race-left", "deadlock", "blind")}
    return show(write_run(tmp_path, tests | {"fine": ""}))


def test_the_two_stacks_are_side_by_side(page):
    left, right = (one.bounding_box() for one in page.locator("[open] > .accesses > .stack").all())
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]
    expect(page.locator("#slowest tr")).to_have_count(5)


def test_search_and_filters(page):
    shown = page.locator(".finding:not([hidden])")
    page.fill("#search", "LOCK_pair")
    expect(shown).to_have_count(1)
    page.fill("#search", "")
    page.select_option("#status", "new")
    expect(shown).to_have_count(3)
    page.select_option("#kind", "data race")
    expect(shown).to_have_count(2)
    page.select_option("#outcome", "passed")
    expect(page.locator("#test-rows tr")).to_have_count(2)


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
