"""The examples of docs/fixing.md. The toolkit has no web address, so reports carry them along."""

import re
from dataclasses import dataclass
from functools import cache

from ci_toolkit import shipped
from ci_toolkit.findings.model import Bug
from ci_toolkit.report.document import HTML_FILE
from ci_toolkit.wording import listed

PAGE = shipped.DOCS / "fixing.md"


@dataclass(frozen=True)
class Example:
    anchor: str
    title: str
    markdown: str

    @property
    def address(self) -> str:
        return f"docs/{PAGE.name}#{self.anchor}"


@cache
def _examples() -> dict[str, Example]:
    _, *parts = re.split(r"^## (.+)\n", PAGE.read_text("utf-8"), flags=re.MULTILINE)
    examples = (
        Example(title.lower().replace(" ", "-"), title, text.strip())
        for title, text in zip(parts[::2], parts[1::2], strict=True)
    )
    return {example.anchor: example for example in examples}


def examples_for(*bugs: Bug) -> list[Example]:
    # A report of an earlier release has only the one.
    remedies = dict.fromkeys(one for bug in bugs for one in bug.remedies or [bug.remedy] if one)
    return [_examples()[one] for one in remedies]


def advice_with_address(bug: Bug) -> str:
    """For outputs that hold only text."""
    if addresses := listed([example.address for example in examples_for(bug)]):
        return f"{bug.advice} See {addresses} of ci-toolkit, which {HTML_FILE} includes."
    return bug.advice
