"""`report.html`: one file that needs no network.

Findings are written out here, so that the page also works where scripts are forbidden. The table
of all tests is data that the page's script shows a screenful at a time.
"""

import base64
import functools
import hashlib
import json
import re
from pathlib import Path
from urllib.parse import quote

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from ci_toolkit.report.document import Document
from ci_toolkit.report.formats import entries, headline, overview, remedies
from ci_toolkit.report.phrases import clipped, one_line, visible
from ci_toolkit.wording import counted

MAX_FAILURES_IN_FULL = 300
MAX_ROWS = 300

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
        entries=entries, headline=headline, overview=overview, remedies=remedies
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
        style=Markup(style),
        script=Markup(script),
        # Should any text ever escape its quoting, the browser still runs and loads nothing.
        policy=f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)}",
        tests=_test_table(document),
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


def _test_table(document: Document) -> Markup:
    rows = [
        [
            visible(test.id),
            "flaky" if test.flaky else test.outcome,
            "flaky" if test.flaky else overview.outcome_word(test.outcome),
            test.seconds,
            one_line(test.message, 200),
            test.findings,
        ]
        for test in document.tests
    ]
    # Inside a script element, only `<` could end the data.
    return Markup(json.dumps(rows, separators=(",", ":")).replace("<", "\\u003c"))
