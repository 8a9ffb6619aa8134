"""`report.sarif`: SARIF 2.1.0, within the limits of GitHub's code scanning."""

import json
import posixpath
import re
import zlib
from collections import defaultdict
from typing import Any
from urllib.parse import quote

from ci_toolkit.findings.identity import general_kind
from ci_toolkit.findings.model import SCHEDULER, Bug, Finding, Place, StackTrace
from ci_toolkit.report.document import Document
from ci_toolkit.report.formats import overview
from ci_toolkit.report.formats.entries import entries
from ci_toolkit.report.formats.headline import headline
from ci_toolkit.report.formats.remedies import advice_with_address
from ci_toolkit.report.phrases import one_line
from ci_toolkit.wording import listed

MAX_RESULTS = 5_000  # GitHub keeps no more of one run
MAX_PACKED_BYTES = 10_000_000  # of an upload, after gzip

_FRAMES = 20
_LEVELS = {"new": "error", "known": "warning", "accepted": "note"}
_MARKUP = re.compile(r"[\\\[\]]")

Json = dict[str, Any]


def render_sarif(document: Document) -> str:
    """A result for each finding, so that its alert stays the same whichever bug it is put with.

    Unverified findings are left out: they would be alerts that nobody can close.
    """
    findings = [
        (entry.bug, finding)
        for entry in entries(document)
        for finding in entry.findings
        if finding.status in _LEVELS
    ]
    room = min(len(findings), MAX_RESULTS)
    while True:
        text = json.dumps(_log(document, findings[:room], len(findings) - room)) + "\n"
        fits = len(text) < MAX_PACKED_BYTES
        if fits or not room or len(zlib.compress(text.encode(), 1)) < MAX_PACKED_BYTES:
            return text
        room //= 2


def _log(document: Document, findings: list[tuple[Bug, Finding]], left_out: int) -> Json:
    rules = {_rule_id(finding): _rule(finding) for _, finding in findings}
    notes = [overview.sentence(headline(document)), *document.notes]
    notes += [f"{g.reports:,} unverified reports from {g.library}." for g in document.unverified]
    notes += [f"{left_out:,} more findings are only in report.json."] * bool(left_out)
    notifications = [
        {"level": level, "message": _message(text)}
        for level, texts in (("error", document.problems), ("note", notes))
        for text in texts[:100]
    ]
    driver = {"name": "ci-toolkit", "version": document.toolkit, "rules": list(rules.values())}
    invocation = {
        # Code scanning rejects a failed run. Taken, it would close each alert that it lacks.
        "executionSuccessful": document.verdict != "incomplete",
        "toolExecutionNotifications": notifications,
    }
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [
            {
                "tool": {"driver": driver},
                "invocations": [invocation],
                "results": [_result(bug, one, document.repository_path) for bug, one in findings],
                "properties": {"verdict": document.verdict},
            }
        ],
    }


def _message(text: str) -> Json:
    """Square brackets would make a link, and braces a placeholder."""
    escaped = _MARKUP.sub(r"\\\g<0>", one_line(text, 2000))
    return {"text": escaped.replace("{", "{{").replace("}", "}}") or "-"}


def _rule_id(finding: Finding) -> str:
    kind = re.sub(r"[^a-z0-9]+", "-", general_kind(finding.tool, finding.kind).lower()).strip("-")
    return f"{finding.tool}/{kind or 'unknown'}"


def _rule(finding: Finding) -> Json:
    return {
        "id": _rule_id(finding),
        "shortDescription": _message(finding.kind),
        "fullDescription": _message(f"Reported by {finding.tool}: {finding.kind}."),
        "help": _message("The evidence and the tests are in report.html, beside this file."),
        "defaultConfiguration": {"level": "error"},
        "properties": {"tags": ["reliability", "sanitizer"]},
    }


def _result(bug: Bug, finding: Finding, project: str) -> Json:
    """`project` is the project's folder in its repository."""
    text = f"{bug.title}. " + overview.sentence(f"{overview.finding_title(finding)} ({finding.id})")
    text += f" {advice_with_address(bug)}".rstrip()
    if tests := overview.finding_tests(finding):
        text += f" Tests: {listed(tests)}."
    rows = overview.memory_and_calls(finding)
    told = (row for row in rows if row.name in ("Got", "Allowed", "Calls"))
    text += "".join(f" {row.name}: {row.remark}." for row in told)
    if finding.repro:
        text += f" Reproduce: {finding.repro}"
    stacks = [stack for stack in finding.stacks if stack.role == "access" and stack.frames]
    related = [
        {"id": number, **_location(stack.frames[stack.telling or 0]), "message": _title(stack)}
        for number, stack in enumerate(stacks, start=1)
    ]
    result = {
        "ruleId": _rule_id(finding),
        "level": _LEVELS[finding.status],
        "baselineState": "new" if finding.status == "new" else "unchanged",
        "message": _message(text),
        "locations": [_main_location(finding, project)],
        "relatedLocations": related,
        # GitHub reads only the first name. The id keeps an alert open while its lines move.
        "partialFingerprints": {"primaryLocationLineHash": finding.id, "findingId/v1": finding.id},
        "occurrenceCount": finding.count,
        "properties": {"bug": bug.id, "exposure": bug.exposure},
    }
    if finding.status == "accepted":
        result["suppressions"] = [{"kind": "external", "justification": "explore.accept"}]
    flows = [[_flow(stack, project) for stack in stacks], _schedule(finding, project)]
    if any(flows):
        result["codeFlows"] = [{"threadFlows": threads} for threads in flows if threads]
    return result


def _schedule(finding: Finding, project: str) -> list[Json]:
    threads = defaultdict[int, list[Json]](list)
    for order, step in enumerate(finding.schedule, start=1):
        place = _physical(posixpath.join(project, step.file), step.line)
        location = {**place, "message": _message(overview.step_words(step))}
        threads[step.thread].append({"location": location, "executionOrder": order})
    return [{"message": _message(f"Thread {n}"), "locations": threads[n]} for n in threads]


def _title(stack: StackTrace) -> Json:
    return _message(stack.title or "Here")


def _flow(stack: StackTrace, project: str) -> Json:
    """From the outermost call to the access."""
    frames = [frame for fold in overview.folds(stack) if not fold.folded for frame in fold.frames]
    places = [(_location(one), one.name or one.function or one.where) for one in frames[:_FRAMES]]
    for one in stack.python[:_FRAMES]:
        places.append((_physical(posixpath.join(project, one.file), one.line), one.function))
    steps = [{"location": {**place, "message": _message(name)}} for place, name in reversed(places)]
    return {"message": _title(stack), "locations": steps}


def _main_location(finding: Finding, project: str) -> Json:
    """GitHub needs one, and opens an alert anew when its path changes.

    So it depends neither on which access came first, nor on which tests or callers reached it.
    """
    places = [one for one in finding.locations if one.file or one.module]
    if finding.tool == SCHEDULER:  # its id rests on the stop
        del places[1:]
    place = min(
        places, key=lambda one: (not one.path, one.path, one.file, one.module), default=None
    )
    if place and place.path:
        return _location(place)
    name = (place.file or place.module) if place else "unknown"
    return _physical(f"{project}/{name}", place.line if place else 1)


def _location(place: Place) -> Json:
    return _physical(place.path or place.file or place.module, place.line)


def _physical(path: str, line: int) -> Json:
    """Always relative, also for a file that is not in the repository."""
    parts = [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")]
    artifact = {"uri": quote("/".join(parts) or "unknown"), "uriBaseId": "%SRCROOT%"}
    return {"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": line or 1}}}
