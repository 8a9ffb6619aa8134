"""The types of options, with the ways in which people write them."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from ci_toolkit.conventions import DEFAULT_SANITIZER

MAX_SLICES = 100_000
UNITS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_PART = re.compile(
    rf"({_NUMBER}) *"
    r"(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"
)
_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,4}):([0-5]\d):([0-5]\d)")


def parse_duration(text: str, bare_unit: str = "s") -> float:
    """Seconds, from `90`, `90s`, `5m`, `1h30m` or `1:30:00`."""
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        return float(typed) * UNITS[bare_unit]
    if clock := _CLOCK.fullmatch(typed):
        parts = zip(clock.groups("0"), "dhms", strict=True)
        return float(sum(int(number) * UNITS[unit] for number, unit in parts))
    if typed and not _PART.sub("", typed):
        return sum(float(number) * UNITS[unit[0]] for number, unit in _PART.findall(typed))
    # `1:30` ends here too: it could mean hours or minutes.
    raise ValueError(f"{text!r} is not a duration. Write it like 90s, 5m, 1h30m or 1:30:00.")


class Slice(NamedTuple):
    number: int = 1  # counts from 1
    total: int = 1

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def _slice(text: str) -> Slice:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SLICES:
        raise ValueError(f"{text!r} is not I/N, with I from 1 to N and N at most {MAX_SLICES:,}.")
    return Slice(int(found[1]), int(found[2]))


def _pairs(items: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        name, _equals, value = (part.strip() for part in item.partition("="))
        if not name or not value:
            raise ValueError(f"{item!r} is not of the form NAME=VALUE.")
        if pairs.setdefault(name, value) != value:
            raise ValueError(f"{name!r} is given twice, with different values.")
    return pairs


def _variables(items: tuple[str, ...]) -> dict[str, str | None]:
    parts = (item.partition("=") for item in items)
    return {name.strip(): value if equals else None for name, equals, value in parts}


def _written_as(form: type, read: Callable[[Any], object]) -> BeforeValidator:
    """A stored value has been read already, and is only checked."""
    return BeforeValidator(lambda value: read(value) if type(value) is form else value)


def _sanitizer(text: str) -> str:
    name = ",".join(sorted(set(re.split(r"[\s,+]+", text.strip().lower()))))
    if name not in SANITIZERS:
        cause = "cannot share a process" if {*name.split(",")} <= {*SANITIZERS} else "is not known"
        raise ValueError(f"{text!r} {cause}. Choose from {', '.join(map(repr, SANITIZERS))}.")
    return name


SANITIZERS = (DEFAULT_SANITIZER, "address", "undefined", "address,undefined")
SanitizerName = Annotated[str, AfterValidator(_sanitizer)]
AnyCase = _written_as(str, str.lower)
Duration = Annotated[float, Field(gt=0, allow_inf_nan=False), _written_as(str, parse_duration)]
WrittenSlice = Annotated[Slice, _written_as(str, _slice)]
Pairs = Annotated[dict[str, str], _written_as(tuple, _pairs)]
Variables = Annotated[dict[str, str | None], _written_as(tuple, _variables)]  # None: the caller's
Words = Annotated[tuple[str, ...], _written_as(str, shlex.split)]
AbsolutePath = Annotated[
    Path, AfterValidator(lambda path: Path(os.path.abspath(os.path.expanduser(path))))
]


def written(value: object) -> list[str]:
    """As it would be typed: one text for each time that its option is given."""
    match value:
        case None | False:
            return []
        case dict():
            return [name if text is None else f"{name}={text}" for name, text in value.items()]
        case tuple() if not isinstance(value, Slice):
            return list(map(str, value))
    return [str(value)]


def with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    """`value`, with `change` applied to every text and path in it, but not to names."""
    match value:
        case dict():
            return {name: with_texts_changed(text, change) for name, text in value.items()}
        case tuple() if not isinstance(value, Slice):
            return tuple(with_texts_changed(text, change) for text in value)
        case Path():
            return Path(change(str(value)))
    return change(value) if isinstance(value, str) else value
