"""Advice on suppression rules: the narrowest for a finding, and those that nothing needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ci_toolkit.errors import InputError, ToolkitError
from ci_toolkit.findings.model import Finding
from ci_toolkit.records import RuleRecord
from ci_toolkit.report.document import Document, RuleHits
from ci_toolkit.report.phrases import visible
from ci_toolkit.sanitizer.frames import make_frame
from ci_toolkit.sanitizer.matching import matching_rule, template_matches
from ci_toolkit.sanitizer.model import Report, Stack
from ci_toolkit.sanitizer.names import base_name, function_name
from ci_toolkit.sanitizer.suppressions import warning_for
from ci_toolkit.wording import listed

_NEVER_COUNTED = ("called_from_lib:", "interceptor_", "odr_violation:")  # by their runtimes


@dataclass(frozen=True)
class Suggestion:
    rules: tuple[str, ...]  # several where one function has several spellings, as templates do
    also_hides: tuple[Finding, ...]
    warnings: tuple[str, ...]


class Adviser:
    def __init__(self, document: Document) -> None:
        self._reports = [(finding, _as_report(finding)) for finding in document.findings]

    def suggest(self, finding: Finding) -> Suggestion:
        """Of the rules that hide it, the one that hides the fewest other findings."""
        type_name = finding.rule_type
        if type_name is None:
            raise InputError(f"No rule can hide {finding.id} ({finding.tool}: {finding.kind}).")
        options = [self._assess(finding, rules) for rules in _by_function(finding, type_name)]
        if not options:
            return self._by_module(finding, type_name)
        return min(options, key=lambda option: (len(option.warnings), len(option.also_hides)))

    def _by_module(self, finding: Finding, type_name: str) -> Suggestion:
        modules = sorted({base_name(place.module) for place in finding.locations} - {""})
        if not modules:
            raise InputError(f"{finding.id} has no frame that a rule could name.")
        warning = f"The log has no symbols, so this hides every such report in {modules[0]}."
        return self._assess(finding, (f"{type_name}:/{_literal(modules[0])}$",), warning)

    def _assess(self, finding: Finding, rules: tuple[str, ...], *warnings: str) -> Suggestion:
        records = [RuleRecord(rule=rule) for rule in rules]
        hidden = tuple(
            other
            for other, report in self._reports
            if other is not finding and matching_rule(report, records)
        )
        return Suggestion(rules, hidden, (*warnings, *filter(None, map(warning_for, rules))))


def _by_function(finding: Finding, type_name: str) -> Iterator[tuple[str, ...]]:
    """Sets of rules that each hide all of the finding's reports, the narrowest first."""
    spellings: dict[str, set[str]] = {}
    # A project's function is a safer thing to name than the interpreter's.
    for place in sorted(finding.locations, key=lambda place: place.origin != "code"):
        if place.function:
            spellings.setdefault(function_name(place.function), set()).add(place.function)
    if type_name == "race":
        for function in (one for group in spellings.values() for one in sorted(group)):
            if function in finding.always_on_top:
                yield (f"race_top:{_exactly(function)}",)
    for group in spellings.values():
        yield tuple(f"{type_name}:{_exactly(function)}" for function in sorted(group))


def _exactly(function: str) -> str:
    template = f"^{_literal(function)}$"
    # After a `*` the runtime takes the first fit, which need not be the one at the end.
    return template if template_matches(template, function) else template[:-1]


def _literal(name: str) -> str:
    """With a wildcard for each character that means something in a file of rules."""
    return "".join("*" if c in "$#" or visible(c) != c else c for c in name)


def _as_report(finding: Finding) -> Report:
    stacks = tuple(
        Stack(
            stack.role,
            stack.title,
            tuple(make_frame(f.function, f.file, f.line, f.module) for f in stack.frames),
        )
        for stack in finding.stacks
        if stack.role in ("access", "held")
    )
    return Report(finding.tool, finding.kind, stacks, variable=finding.variable)


def why_not_complete(document: Document) -> str | None:
    """Why a report cannot show that a rule is unused."""
    if not document.runs:
        return "raw logs do not say which rules were in force."
    if document.own_slice:
        return "it covers one shard of several."
    if document.problems:
        return listed(document.problems, limit=1)
    return None if document.hits_complete else "a process ended before it printed its counts."


def unused_rules(documents: Sequence[Document], *, shipped: bool) -> list[RuleHits]:
    """In force in a complete run, and hit in none, complete or not."""
    complete = [document for document in documents if why_not_complete(document) is None]
    if not complete:
        raise ToolkitError("No run is complete, so no rule can be called unused.")
    used = {rule.rule for document in documents for rule in document.suppressions if rule.hits}
    rules = {rule.rule: rule for document in complete for rule in document.suppressions}
    return [
        rule
        for rule in rules.values()
        if rule.rule not in used and not rule.rule.startswith(_NEVER_COUNTED)
        if shipped or not rule.shipped
    ]
