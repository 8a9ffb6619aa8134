"""Decides, as the sanitizers' runtimes do, whether a rule hides a report."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from ci_toolkit.records import RuleRecord
from ci_toolkit.sanitizer.description import rule_type
from ci_toolkit.sanitizer.model import UB_SANITIZER, Frame, Report


def template_matches(template: str, text: str) -> bool:
    """The runtime takes the first place where each piece fits and never tries a later one."""
    if not text:
        return False
    anchored = template.startswith("^")
    body, dollar, _ = template.removeprefix("^").partition("$")
    position = 0
    for index, piece in enumerate(body.split("*")):
        found = text.find(piece, position)
        if found < 0 or (anchored and index == 0 and found != 0):
            return False
        position = found + len(piece)
    return not dollar or body.endswith("*") or position == len(text)


def matching_rule(report: Report, rules: Sequence[RuleRecord]) -> RuleRecord | None:
    """The rule that the runtime would credit with hiding the report."""
    wanted = rule_type(report.kind, report.tool)
    if wanted is None:
        return None
    written = tuple(rule.rule for rule in rules)
    for type_name, text in dict.fromkeys(_candidates(report, wanted)):
        if (index := _first_match(written, type_name, text)) is not None:
            return rules[index]
    return None


# A stock library's thousands of reports name the same functions and files.
@lru_cache(maxsize=32768)
def _first_match(rules: tuple[str, ...], type_name: str, text: str) -> int | None:
    for index, rule in enumerate(rules):
        written_type, _, template = rule.partition(":")
        if written_type == type_name and template_matches(template, text):
            return index
    return None


def _candidates(report: Report, type_name: str) -> Iterator[tuple[str, str]]:
    """What the runtime holds against the rules, in its order.

    Where a thread, a mutex or a heap block came from is printed, but never matched.
    """
    for stack in report.stacks:
        if stack.role not in ("access", "held"):
            continue
        for frame in stack.frames[: 1 if report.tool == UB_SANITIZER else None]:
            yield from ((type_name, text) for text in _texts(frame))
        if type_name == "race" and stack.frames:
            yield from (("race_top", text) for text in _texts(stack.frames[0]))
    if report.variable:
        name, module = report.variable
        yield type_name, name
        yield type_name, _as_path(module)


def _texts(frame: Frame) -> tuple[str, str, str]:
    return frame.function, frame.file, _as_path(frame.module)


def _as_path(module: str) -> str:
    """The runtime matches a module's whole path, and prints only its last part."""
    return f"/{module}" if module and "/" not in module else module
