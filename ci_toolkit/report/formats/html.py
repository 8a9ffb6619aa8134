"""`report.html`: one file that needs no network.

Findings are written out here, so that the page also works where scripts are forbidden. The table
of all tests is data that the page's script shows a screenful at a time, and reads only if needed.
"""

import base64
import functools
import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from ci_toolkit.report.document import Document, TestResult
from ci_toolkit.report.formats import coverage, entries, headline, overview, remedies
from ci_toolkit.report.phrases import clipped, one_line, visible
from ci_toolkit.wording import counted

MAX_FAILURES_IN_FULL = 300
MAX_ROWS = 300
ROWS_UNFOLDED = 12  # a longer list starts folded
PAGE_OF_TESTS = 200

_PAGE = Path(__file__).parent / "page"
_CHANGED_LINE = re.compile(r"(?:^|(?<=diff\">))[-+].*", re.MULTILINE)


@functools.cache
def page_template() -> jinja2.Template:
    """With all that it includes compiled, which takes longer than rendering most reports."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.filters.update(
        clipped=clipped, counted=counted, fragment=_fragment, our_markdown=_our_markdown
    )
    environment.globals.update(
        coverage=coverage, entries=entries, headline=headline, overview=overview, remedies=remedies
    )
    for name in environment.list_templates(["jinja"]):
        environment.get_template(name)
    return environment.get_template("report.html.jinja")


def render_html(document: Document) -> str:
    style, script = ((_PAGE / name).read_text("utf-8") for name in ("report.css", "report.js"))
    return page_template().render(
        document=document,
        titles={finding.id: overview.finding_title(finding) for finding in document.findings},
        max_failures=MAX_FAILURES_IN_FULL,
        max_rows=MAX_ROWS,
        rows_unfolded=ROWS_UNFOLDED,
        style=Markup(style),
        script=Markup(script),
        # Should any text ever escape its quoting, the browser still runs and loads nothing.
        policy=f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)}",
        first_tests=_data(_first_tests(document)),
        other_tests=_data(_rows(document.tests[PAGE_OF_TESTS:])),
    )


def _source(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


def _our_markdown(text: str) -> Markup:
    """Only for the manual's own text."""
    return Markup(_CHANGED_LINE.sub(_coloured, MarkdownIt().render(text)))


def _coloured(line: re.Match[str]) -> str:
    tag = "ins" if line[0].startswith("+") else "del"
    return f"<{tag}>{line[0]}</{tag}>"


def _fragment(element_id: str) -> str:
    """Never holds a `=`, by which the script knows an address with filters."""
    return quote(visible(element_id), safe=":/")


def _outcome(test: TestResult) -> str:
    return "flaky" if test.flaky else test.outcome


def _first_tests(document: Document) -> dict[str, object]:
    outcomes = sorted(set(map(_outcome, document.tests)))
    return {
        "total": len(document.tests),
        "page": PAGE_OF_TESTS,
        "labels": {outcome: overview.outcome_word(outcome) for outcome in outcomes},
        "rows": _rows(document.tests[:PAGE_OF_TESTS]),
    }


def _rows(tests: Sequence[TestResult]) -> list[list[object]]:
    """Kept short, since their size is most of a large page's time to load.

    An id is the length of what it shares with the one before, and the rest. A test that simply
    passed has only its time after that.
    """
    rows, before = [], ""
    for test in tests:
        name = visible(test.id)
        # JavaScript counts some characters as two.
        shared = len(os.path.commonprefix([before, name])) * name.isascii()  # noqa: RUF071
        more = [_outcome(test), one_line(test.message, 200), test.findings]
        is_plain = more == ["passed", "", ()]
        rows.append([shared, name[shared:], round(test.seconds * 100), *more * (not is_plain)])
        before = name
    return rows


def _data(value: object) -> Markup:
    # Inside a script element, only `<` could end the data.
    return Markup(json.dumps(value, separators=(",", ":")).replace("<", "\\u003c"))
