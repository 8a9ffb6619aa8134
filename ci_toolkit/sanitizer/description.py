"""A sanitizer is one description, in descriptions.toml. All other code asks that."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from operator import or_
from typing import Any

from ci_toolkit.agent.messages import Plant
from ci_toolkit.conventions import DEFAULT_SANITIZER
from ci_toolkit.textfile import read_data


@dataclass(frozen=True)
class Options:
    defaults: Mapping[str, str] = field(default_factory=dict)
    required: Mapping[str, str] = field(default_factory=dict)  # the runner relies on these values
    essential: Mapping[str, str] = field(default_factory=dict)  # any other value hides faults
    reserved: Sequence[str] = ()  # the runner decides where reports go and what they look like
    kinds_of_report: Sequence[str] = ()  # each, when off, drops one
    switches: Sequence[str] = ()
    numbers: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return [name for names in vars(self).values() for name in names]

    def __or__(self, other: "Options") -> "Options":
        joined: dict[str, Any] = {
            name: own | vars(other)[name] if isinstance(own, dict) else [*own, *vars(other)[name]]
            for name, own in vars(self).items()
        }
        return Options(**joined)


@dataclass(frozen=True)
class Part:
    """One of clang's sanitizers."""

    title: str  # as its reports give it
    faults: str  # what it finds
    insisting_flags: Sequence[str]  # they come last of all, and undo what would hide a fault
    start_symbol: str  # which every instrumented library imports
    unit_symbols: Sequence[str]  # the starts of local names, of which each such object has one
    exemption: str  # its word in `no_sanitize`
    access_symbols: str  # a pattern for what a function calls unless it is exempt
    sources: Sequence[str]  # those of native/interpreter that are linked into the interpreter
    plants: Sequence[Plant]
    on_report: str  # a function that the runtime calls when it has written a report
    variable: str
    options: Options
    rules: Mapping[str, str]  # each type of suppression, with a pattern for its kinds of report
    runtime_rules: Sequence[str] = ()  # the types that the runtime applies. The judge has the rest.
    other_titles: Sequence[str] = ()
    flags: Sequence[str] = ()
    interpreter_flags: Sequence[str] = ()  # in place of all others, where it has its own
    quiet: str = ""  # options for programs that only help with a build
    needs_mark: bool = False  # the compiler leaves no sign of it in an object
    ends_process: bool = False  # with its first report
    # It judges threads by their order. Only such a runtime has a thread of its own, tells which
    # lines were raced, and can be replaced by one that does nothing.
    compares_threads: bool = False
    takes_all_rules: bool = False  # although it counts none

    @property
    def uncounted_rules(self) -> Sequence[str]:
        return list(self.rules) * self.takes_all_rules


_DATA = read_data(__file__, "descriptions.toml")
_COMMON = Options(**_DATA.pop("common"))
PARTS = {
    name: Part(**{**keys, "options": _COMMON | Options(**keys["options"])})
    for name, keys in _DATA.items()
}
QUIET_VARIABLES = {part.variable: part.quiet for part in PARTS.values() if part.quiet}


class Sanitizer:
    """What `--sanitizer` names: one part, or several that share a process."""

    def __init__(self, name: str) -> None:
        self.name, self.parts = name, [PARTS[one] for one in name.split(",")]
        parts, first = self.parts, self.parts[0]
        self.title = " and ".join(part.title for part in parts)
        self.faults = " and ".join(part.faults for part in parts)
        self.compares_threads = first.compares_threads
        self.options = reduce(or_, (part.options for part in parts))
        self.variables = [part.variable for part in parts]
        self.plants = [plant for part in parts for plant in part.plants]
        self.sources = sorted({source for part in parts for source in part.sources})
        self.rule_types = {one for part in parts for one in (*part.rules, *part.runtime_rules)}
        self.insisting_flags = [flag for part in parts for flag in part.insisting_flags]

    def flags(self, *, for_interpreter: bool = False) -> Iterator[str]:
        for part in self.parts:
            own = part.interpreter_flags if for_interpreter else ()
            yield from ("-Qunused-arguments", *own) if own else (*part.flags, *part.insisting_flags)


sanitizer_named = cache(Sanitizer)
DEFAULT = sanitizer_named(DEFAULT_SANITIZER)


def part_behind(tool: str) -> Part | None:
    """The one whose reports have this title."""
    return next((one for one in PARTS.values() if tool in (one.title, *one.other_titles)), None)


@cache
def rule_type(kind: str, tool: str) -> str | None:
    """The type of suppression that applies to a report, if any does."""
    rules = part.rules if (part := part_behind(tool)) else {}
    return next((name for name, kinds in rules.items() if re.match(kinds, kind)), None)
