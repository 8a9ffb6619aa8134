"""Each bug with its findings, in the order and under the headings that all outputs share."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby

from ci_toolkit.findings.model import Bug, Finding
from ci_toolkit.report.document import Document
from ci_toolkit.wording import counted


@dataclass(frozen=True)
class Entry:
    bug: Bug
    findings: tuple[Finding, ...]

    @property
    def main(self) -> Finding:
        """The one to show where there is room for only one."""
        return self.findings[0]

    @property
    def heading(self) -> str:
        owner = self.main.owner
        place = {
            "project": f"in your code ({owner})",
            "other": owner and f"in {owner}",
            "dependency": f"in the dependency {owner}",
            "interpreter": "in CPython",
        }[self.main.owner_role]
        return f"{self.bug.status.capitalize()} bugs {place}".rstrip()

    @property
    def title_with_kind(self) -> str:
        kind, title = self.main.kind, self.bug.title
        return title if kind.lower() in title.lower() else f"{kind}: {title}"

    @property
    def size(self) -> str:
        return counted(len(self.findings), "finding")


def entries(document: Document, statuses: Collection[str] = ()) -> list[Entry]:
    """In the order of their most important findings. By default, of every status."""
    findings = {finding.id: finding for finding in document.findings}
    every = (Entry(bug, tuple(findings[one] for one in bug.findings)) for bug in document.bugs)
    return [entry for entry in every if not statuses or entry.bug.status in statuses]


def by_owner(document: Document, status: str) -> list[tuple[str, list[Entry]]]:
    groups = groupby(entries(document, [status]), lambda entry: entry.heading)
    return [(heading, list(group)) for heading, group in groups]
