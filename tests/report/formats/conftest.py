import shutil

import pytest
from playwright.sync_api import sync_playwright

from ci_toolkit.report.formats.outputs import write_outputs
from ci_toolkit.report.merge import build_report


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        found = filter(None, map(shutil.which, ("google-chrome", "chromium")))
        program = next((path for path in found if not path.startswith("/snap/")), None)
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def tab(browser):
    """What it opens may neither fail nor ask for anything but itself."""
    context = browser.new_context(
        offline=True,
        viewport={"width": 1280, "height": 800},
        permissions=["clipboard-read", "clipboard-write"],
    )
    page, complaints = context.new_page(), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or complaints.append(sent.url))
    yield page
    context.close()
    assert complaints == []


@pytest.fixture
def show(tab):
    def open_page(run):
        write_outputs(build_report([run]), run)
        tab.goto((run / "report.html").as_uri(), timeout=300_000)
        return tab

    return open_page
