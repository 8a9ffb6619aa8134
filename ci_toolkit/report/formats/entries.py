"""Each bug with its findings, in the order and under the headings that all outputs share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ci_toolkit.errors import InputError, nearest
from ci_toolkit.findings.model import Bug, Finding
from ci_toolkit.report.document import Document
from ci_toolkit.report.formats.overview import finding_title
from ci_toolkit.wording import counted

_WHAT_IT_TAKES = {
    "any-caller": "that any caller can meet",
    "shared-object": "that take one object in two threads",
    "changed-argument": "that take an argument which changes during the call",
    "private": "in private functions",
    None: "",
}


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
        bug = self.bug
        which = {
            "new": _WHAT_IT_TAKES[bug.exposure],
            "accepted": "(explore.accept)",
            "unverified": bug.owner and f"in {bug.owner}",
        }.get(bug.status, "")
        return f"{bug.status.capitalize()} bugs {which}".rstrip()

    @property
    def whose(self) -> str:
        """Nothing for the project's own."""
        owner = self.bug.owner
        role = next((one.owner_role for one in self.findings if one.owner == owner), "other")
        return {
            "project": "",
            "other": owner and f"in {owner}",
            "dependency": f"in the dependency {owner}",
            "interpreter": "in CPython",
        }[role]

    @property
    def facts(self) -> str:
        """All but what its heading says."""
        exposure = self.bug.exposure if self.bug.status != "new" else None
        size = counted(len(self.findings), "finding")
        return ", ".join(filter(None, (size, self.bug.harm, exposure, self.whose)))

    @property
    def title_with_kind(self) -> str:
        kind, title = self.main.kind, self.bug.title
        return title if kind.lower() in title.lower() else f"{kind}: {title}"

    @property
    def reproducer_text(self) -> str:
        """A run of an earlier release has one for each finding."""
        texts = (self.bug.reproducer_text, *(one.reproducer_text for one in self.findings))
        return next(filter(None, texts), "")


def entries(document: Document, statuses: Collection[str] = ()) -> list[Entry]:
    """The worst first. By default, of every status."""
    findings = {finding.id: finding for finding in document.findings}
    bugs = document.bugs or map(_on_its_own, document.findings)
    # A report that was trimmed to serve as a baseline may lack findings that its bugs name.
    every = (Entry(bug, tuple(findings[f] for f in bug.findings if f in findings)) for bug in bugs)
    return [one for one in every if one.findings and (not statuses or one.bug.status in statuses)]


def _on_its_own(one: Finding) -> Bug:
    """The first release's reports have no bugs."""
    title = finding_title(one)
    return Bug(id=one.id, title=title, owner=one.owner, findings=(one.id,), status=one.status)


def by_heading(document: Document, *statuses: str) -> list[tuple[str, list[Entry]]]:
    groups: dict[str, list[Entry]] = {}
    for entry in (entry for status in statuses for entry in entries(document, [status])):
        groups.setdefault(entry.heading, []).append(entry)
    return list(groups.items())


def find_entry(document: Document, wanted: str) -> Entry:
    """By the start of its id. By a finding's, it has that finding alone."""
    start, every = wanted.strip().lower(), entries(document)
    found: Sequence[Entry] = [entry for entry in every if entry.bug.id.startswith(start)] or [
        Entry(entry.bug, (finding,))
        for entry in every
        for finding in entry.findings
        if any(name.startswith(start) for name in (finding.id, *finding.former_ids))
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{wanted!r} is the start of {len(found)} ids. Give more of it.")
    hint = nearest(start, [entry.bug.id for entry in every[:20]])
    raise InputError(f"The report has no bug or finding {wanted!r}.", hint=hint)
