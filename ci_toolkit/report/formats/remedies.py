"""The examples of docs/fixing.md. The toolkit has no web address, so reports carry them along."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from ci_toolkit import shipped
from ci_toolkit.findings.model import Bug
from ci_toolkit.report.document import HTML_FILE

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
def _examples() -> dict[str | None, Example]:
    _, *parts = re.split(r"^## (.+)\n", PAGE.read_text("utf-8"), flags=re.MULTILINE)
    examples = (
        Example(title.lower().replace(" ", "-"), title, text.strip())
        for title, text in zip(parts[::2], parts[1::2], strict=True)
    )
    return {example.anchor: example for example in examples}


def example_for(bug: Bug) -> Example | None:
    return _examples().get(bug.remedy)


def examples_for(bugs: Iterable[Bug]) -> list[Example]:
    return list(dict.fromkeys(filter(None, map(example_for, bugs))))


def advice_with_address(bug: Bug) -> str:
    """For outputs that hold only text."""
    if example := example_for(bug):
        return f"{bug.advice} See {example.address} of ci-toolkit, which {HTML_FILE} includes."
    return bug.advice
