"""Reads suppression files as people type them, and writes the one file that the runtime takes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit.conventions import SOURCE_ROOT
from ci_toolkit.errors import InputError, nearest
from ci_toolkit.records import RuleRecord
from ci_toolkit.sanitizer.description import PARTS
from ci_toolkit.sanitizer.known_code import KNOWN_CODE
from ci_toolkit.sanitizer.matching import template_matches
from ci_toolkit.textfile import read_text

# One file may serve all sanitizers. Each takes the rules of its own types.
RULE_TYPES = {
    name.replace("-", "_"): name
    for part in PARTS.values()
    for name in (*part.runtime_rules, *part.rules)
}
# Any other type stands for one narrow check, which a project may do without.
_NOT_FOR_EVERYTHING = {
    *(name for part in PARTS.values() for name in part.runtime_rules),
    *(name for part in PARTS.values() for name, kinds in part.rules.items() if not kinds),
}
MAX_RULE_CHARACTERS = 4096
MAX_RULES = 10_000

# gcc names lambdas `{lambda()#1}`, so only a `#` after a space starts a comment.
_COMMENT = re.compile(r"(?:^|\s)(?:#|//(?:\s|$))")
_GLUED_COMMENT = re.compile(r"#(?!\d+\})")
_SECOND_RULE = re.compile(rf"[\s,;](?:{'|'.join(RULE_TYPES.values())})\s*:(?!:)", re.IGNORECASE)
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200c\u200d\u2060")) | {0xA0: " "}
_QUOTES = ('""', "''", "``", "\u201c\u201d", "\u2018\u2019")
_INTERPRETER_FRAMES = (
    *KNOWN_CODE["cpython"]["usual-frames"],
    *(f"{SOURCE_ROOT}/cpython/{file}" for file in KNOWN_CODE["cpython"]["usual-sources"]),
)


@dataclass(frozen=True)
class SuppressionFile:
    path: Path
    label: str  # how reports name it, without this machine's folders
    shipped: bool
    libraries: tuple[str, ...] = ()  # as in `RuleRecord`


@dataclass(frozen=True)
class LoadedRules:
    rules: tuple[RuleRecord, ...]
    warnings: tuple[str, ...]
    corrections: tuple[str, ...] = ()  # lines that the runtime itself would refuse or misread


def load_rules(files: Iterable[SuppressionFile]) -> LoadedRules:
    """All files' rules in order, each once."""
    loaded = [
        read_rules(file.path, file.label, shipped=file.shipped, libraries=file.libraries)
        for file in files
    ]
    rules: dict[str, RuleRecord] = {}
    for rule in (rule for file in loaded for rule in file.rules):
        first = rules.setdefault(rule.rule, rule)
        if first.libraries:  # a rule that two files hold applies wherever either would
            both = tuple(sorted({*first.libraries, *rule.libraries})) if rule.libraries else ()
            rules[rule.rule] = first.model_copy(update={"libraries": both})
    return LoadedRules(
        tuple(rules.values()),
        tuple(warning for file in loaded for warning in file.warnings),
        tuple(correction for file in loaded for correction in file.corrections),
    )


def read_rules(
    path: Path, label: str, *, shipped: bool = False, libraries: tuple[str, ...] = ()
) -> LoadedRules:
    rules: dict[str, RuleRecord] = {}
    warnings, corrections = [], []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        rule = _normalise(line, f"{path}:{number}")
        if rule is None:
            continue
        if len(rules) >= MAX_RULES:
            raise InputError(f"{path}:{number}: more than the limit of {MAX_RULES:,} rules.")
        if rule != line.strip(" \t"):
            corrections.append(f"{label}:{number}: read as {rule}")
        if rule in rules:
            corrections.append(f"{label}:{number}: repeats line {rules[rule].line}")
        elif not shipped and (warning := warning_for(rule)):
            warnings.append(f"{label}:{number}: {warning}")
        # This type decides what the runtime watches, which cannot be made up for afterwards.
        scope = () if rule.startswith("called_from_lib:") else libraries
        record = RuleRecord(rule=rule, file=label, line=number, shipped=shipped, libraries=scope)
        rules.setdefault(rule, record)
    return LoadedRules(tuple(rules.values()), tuple(warnings), tuple(corrections))


def type_of(rule: RuleRecord) -> str:
    return rule.rule.partition(":")[0]


def render_rules(rules: Iterable[RuleRecord]) -> str:
    return "".join(f"{rule.rule}\n" for rule in rules)


def warning_for(rule: str) -> str | None:
    type_name, _, template = rule.partition(":")
    if type_name == "called_from_lib":
        return (
            f"{rule} also ignores that library's locks, which can add false reports. "
            "Reports from code that is not instrumented are already marked unverified."
        )
    if ".*" in template or "\\" in template or re.search(r"\w\|\w", template):
        return f"{rule} looks like a regular expression, but only *, ^ and $ are special."
    if type_name != "race_top" and type_name in _NOT_FOR_EVERYTHING:
        for frame in _INTERPRETER_FRAMES:
            if template_matches(template, frame):
                return (
                    f"{rule} matches the interpreter's own {frame.rpartition('/')[2]}, "
                    "which is in nearly every stack, so it hides nearly everything."
                )
    return None


def _normalise(line: str, place: str) -> str | None:
    """The rule that a line plainly means, or None for a comment or a blank line."""
    text = _unquoted(_COMMENT.split(line.translate(_INVISIBLE), maxsplit=1)[0].strip())
    if not text:
        return None
    if len(text) > MAX_RULE_CHARACTERS:
        raise InputError(f"{place}: longer than the limit of {MAX_RULE_CHARACTERS:,} characters.")
    written_type, colon, template = text.partition(":")
    if not colon or template.startswith(":"):
        raise InputError(
            f"{place}: {text!r} is not a rule.",
            hint="Write TYPE:PATTERN, such as race:my_function. Comments start with #.",
        )
    type_name = written_type.strip().lower().replace("-", "_")
    if type_name not in RULE_TYPES:
        raise InputError(
            f"{place}: {written_type.strip()!r} is not a type of rule.",
            hint=nearest(type_name, RULE_TYPES.values()),
        )
    template = _unquoted(template.strip())
    if template != "*" or RULE_TYPES[type_name] in _NOT_FOR_EVERYTHING:
        _check_template(template, f"{place}: {text!r}")
    return f"{RULE_TYPES[type_name]}:{template}"


def _unquoted(text: str) -> str:
    return text[1:-1].strip() if len(text) > 1 and text[0] + text[-1] in _QUOTES else text


def _check_template(template: str, what: str) -> None:
    if template in ("$", "^$"):
        raise InputError(f"{what} can never match.", hint="Name a function, a file or a module.")
    # Every module's path holds a slash, and nearly every file's a dot.
    if not template.strip("^*$/. "):
        raise InputError(
            f"{what} would hide every report of its type.",
            hint="Name a function, a file or a module.",
        )
    if "$" in template[:-1]:
        raise InputError(
            f"{what} has a $ before its end, and the runtime ignores all that follows.",
            hint="Write * for a $ that is part of a name.",
        )
    if _SECOND_RULE.search(template):
        raise InputError(f"{what} holds more than one rule.", hint="Give each its own line.")
    if _GLUED_COMMENT.search(template):
        raise InputError(
            f"{what} has a # that may be a comment or part of the name.",
            hint="Put a space before a comment; write * for a # in a name.",
        )
