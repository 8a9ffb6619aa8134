"""A runtime's options: those that a run needs, and which of anybody else's it can accept."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit.errors import InputError, nearest
from ci_toolkit.sanitizer.description import DEFAULT, PARTS, Options, Sanitizer

MAX_CHARACTERS = 16 * 1024

# 2 keeps the runtime's handler in place. Behind faulthandler's, which pytest and absl install, it
# fails with "nested bug" and loses the native stack.
CRASH_HANDLERS = dict.fromkeys(("handle_segv", "handle_sigbus", "handle_sigfpe"), "2")
_TRUTH = {"1": "1", "true": "1", "yes": "1", "0": "0", "false": "0", "no": "0"}
_SEPARATORS = " ,:\n\t\r"
_OPTION = re.compile(r"""([^= ,:\n\t\r]+)=(?:"([^"]*)"|'([^']*)'|(?!["'])([^ ,:\n\t\r]*))""")


@dataclass(frozen=True)
class Accepted:
    options: dict[str, str]
    notes: tuple[str, ...] = ()
    suppression_file: Path | None = None


def parse_options(text: str, origin: str = DEFAULT.variables[0]) -> dict[str, str]:
    """Splits as the runtime does. The last value of a name stands."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{origin} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    options = {}
    rest = text.strip(_SEPARATORS)
    while rest:
        found = _OPTION.match(rest)
        if not found:
            raise InputError(f"{origin}: expected NAME=VALUE at {rest[:40]!r}.")
        options[found[1].lower()] = found[2] or found[3] or found[4] or ""
        rest = rest[found.end() :].lstrip(_SEPARATORS)
    return options


def format_options(options: Mapping[str, str], separator: str = " ") -> str:
    return separator.join(f"{name}={_quoted(value)}" for name, value in options.items())


def _quoted(value: str) -> str:
    if not any(character in value for character in _SEPARATORS + "\"'"):
        return value
    for quote in "\"'":
        if quote not in value:
            return f"{quote}{value}{quote}"
    raise InputError(f"The sanitizer cannot take a path with both kinds of quote: {value}")


def accept(given: Mapping[str, str], origin: str, sanitizer: Sanitizer = DEFAULT) -> Accepted:
    """Sorts somebody's options into those that apply, are ignored with a note, or are refused."""
    options, notes, suppression_file, known = {}, [], None, sanitizer.options
    for name, written in given.items():
        value = _TRUTH.get(written.lower(), written)
        if name == "suppressions":
            suppression_file = Path(written) if written else None
        elif name in known.essential:
            if value != known.essential[name]:
                raise InputError(
                    f"{origin}: {name}={written} would keep the sanitizer from reporting "
                    f"{sanitizer.faults}.",
                    hint=f"Remove {name} from {origin}.",
                )
        elif name in known.required or name in known.reserved:
            if value != known.required.get(name):
                notes.append(f"{name} in {origin} was ignored: the runner sets it.")
        else:
            _check_value(name, value, origin, known)
            options[name] = value
            if name in known.kinds_of_report and value == "0":
                notes.append(f"{name}=0 in {origin} switches off one kind of report.")
    return Accepted(options, tuple(notes), suppression_file)


def meant_for(sanitizer: Sanitizer, given: Mapping[str, str]) -> dict[str, str]:
    """Without the options that only other sanitizers have, since one suite serves them all."""
    others = {name for part in PARTS.values() for name in part.options.names}
    others -= {*sanitizer.options.names}
    return {name: value for name, value in given.items() if name not in others}


def _check_value(name: str, value: str, origin: str, known: Options) -> None:
    """The runtime ignores a misspelt name in silence, and dies of a wrong value."""
    if name in known.numbers:
        if not (value.isascii() and value.isdigit()):
            raise InputError(f"{origin}: {name} takes a number, not {value!r}.")
    elif name in known.switches or name in known.kinds_of_report:
        if value not in ("0", "1"):
            raise InputError(f"{origin}: {name} takes 0 or 1, not {value!r}.")
    else:
        names = [*sorted({*known.names} - {*known.reserved}), "suppressions"]
        raise InputError(
            f"{origin}: {name} is not an option that a run accepts.", hint=nearest(name, names)
        )


def run_options(accepted: Mapping[str, str], sanitizer: Sanitizer = DEFAULT) -> dict[str, str]:
    """All of a run's options but those that hold paths."""
    known = sanitizer.options
    return {**known.defaults, **CRASH_HANDLERS, **accepted, **known.required}
