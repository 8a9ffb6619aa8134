"""Times Chromium opening report.html, for a run as it is and with 50,000 tests.

    python benchmarks/page_load.py RUN_FOLDER

A time runs from the start of navigation to the first frame after the page's script.
"""

import random
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from ci_toolkit.report.document import TestResult
from ci_toolkit.report.formats.html import render_html
from ci_toolkit.report.merge import build_report

TESTS = 50_000
TURNS = 11
DRAWN = "new Promise((go) => requestAnimationFrame(() => setTimeout(() => go(performance.now()))))"


def made_up_tests(count: int) -> list[TestResult]:
    """Named like NumPy's, and one in twenty is skipped."""
    chance, tests = random.Random(0), []
    for number in range(count):
        place = f"pkg/_core/tests/test_part_{number // 500}.py::TestCase{number // 50}"
        name = f"{place}::test_behaviour_{number // 5}[float{number % 5}-{chance.random():.6f}]"
        skip = {"outcome": "skipped", "message": "needs more memory"} if number % 20 == 0 else {}
        fields = {"id": name, "outcome": "passed", "seconds": chance.random(), "findings": ()}
        tests.append(TestResult.model_validate(fields | skip))
    return sorted(tests, key=lambda test: test.id)


def main() -> None:
    small = build_report([Path(sys.argv[1])])
    tests = (*small.tests, *made_up_tests(TESTS - len(small.tests)))
    documents = (small, small.model_copy(update={"tests": tests}))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        times: dict[Path, list[float]] = {}
        for document in documents:
            file = Path(folder, f"{len(document.tests)}.html")
            file.write_text(render_html(document), encoding="utf-8")
            times[file] = []
        for file in [*times] * TURNS:
            with browser.new_page() as page:
                page.goto(file.as_uri())
                times[file].append(page.evaluate(DRAWN))
        for file, taken in times.items():
            size = file.stat().st_size / 1e6
            print(f"{int(file.stem):,} tests, {size:.1f} MB: {statistics.median(taken):.0f} ms")


main()
