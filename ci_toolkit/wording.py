"""Counts and lists in plain English."""

from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str], *, limit: int = 3) -> str:
    """`a, b and c`, or `a, b, c and 4 more`."""
    shown = list(items[:limit])
    if len(items) > limit:
        shown.append(f"{len(items) - limit:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def hours_and_minutes(seconds: float) -> str:
    hours, minutes = divmod(max(round(seconds / 60), 1), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"


def clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))
