"""Foreign text made fit to show."""

import re
import shlex
from pathlib import Path

from ci_toolkit.wording import counted

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def clipped(text: str, limit: int) -> str:
    """Keeps both ends, since a traceback's point is in its last line."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [...] {text[-(limit // 2) :]}"


def abridged(text: str, limit: int) -> list[str]:
    """About `limit` lines, with the end of each paragraph: a hang has one for every thread."""
    lines = text.strip("\n").split("\n") if text.strip() else []
    if len(lines) <= limit:
        return lines
    paragraphs = [part.split("\n") for part in "\n".join(lines).split("\n\n")]
    share = max(limit // len(paragraphs), 10)
    kept = [line for part in paragraphs for line in (*_ends(part, 2, share - 2), "")]
    return _ends(kept[:-1], limit // 2, limit // 2 + share // 4)


def _ends(lines: list[str], first: int, last: int) -> list[str]:
    left_out = len(lines) - first - last
    if left_out < 2:
        return lines
    return [*lines[:first], f"... {counted(left_out, 'line')} in report.html", *lines[-last:]]


def nearby(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def repro_command(report: Path, finding: str) -> str:
    return command_on("repro", report, finding)


def command_on(command: str, report: Path, subject: str) -> str:
    path = visible(str(nearby(report)))
    return shlex.join(["ci-toolkit", command, f"./{path}" if path[0] == "-" else path, subject])


def visible(text: str) -> str:
    """Without colours, and with what XML forbids or a viewer would obey spelt out."""
    if text.isprintable():
        return text
    plain = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), plain)


def one_line(text: str, limit: int) -> str:
    return clipped(" ".join(visible(text).split("\n")), limit)
