"""The id that a report's telling frames give it."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from ci_toolkit.findings.stacks import telling_frame
from ci_toolkit.sanitizer.model import UB_SANITIZER, Frame, Report, Stack
from ci_toolkit.sanitizer.names import base_name, is_any_library, is_shared_library, module_key

UNKNOWN = "<unknown>"

_VALUES = re.compile(r" ?\(aka '[^']*'\)|'[^']*'|(?<!\w)-?(?:0x[0-9a-f]+|\d[\d.e+]*)")


def digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:12]


def label(frame: Frame | None) -> str:
    """A frame's function, or the best that a log without symbols gives."""
    if frame is None:
        return UNKNOWN
    if frame.name:
        return frame.name
    if frame.offset:
        return f"{base_name(frame.module)}+{frame.offset}"
    return f"{base_name(frame.file)}:{frame.line}" if frame.file else UNKNOWN


def functions(report: Report) -> tuple[str, ...]:
    return tuple(label(telling_frame(stack)) for stack in report.accesses)


def general_kind(tool: str, kind: str) -> str:
    """UBSan's words hold the values and types of one occurrence."""

    def placeholder(found: re.Match[str]) -> str:
        return "" if "(aka" in found[0] else "T" if found[0].startswith("'") else "N"

    return _VALUES.sub(placeholder, kind).strip() if tool == UB_SANITIZER else kind


@lru_cache(maxsize=8192)
def _with_module_key(frame: Frame) -> Frame:
    key = module_key(frame.module)
    return frame._replace(unit=key, module=f"{key}.so" if is_any_library(frame.module) else key)


def finding_id(report: Report) -> str:
    return id_of(report, report.accesses, list(map(telling_frame, report.accesses)))


def id_of(
    report: Report,
    accesses: Sequence[Stack],
    telling: Sequence[Frame | None],
    spell: Callable[[Frame], Frame] = _with_module_key,
) -> str:
    def site(stack: Stack, frame: Frame | None) -> tuple[str, str]:
        if frame is None:
            return "", UNKNOWN
        # Without symbols, the top frame of a program may be an interceptor that many faults share.
        is_vague = not frame.name and frame.offset and not is_shared_library(spell(frame).module)
        frames = stack.frames[:2] if is_vague and frame is stack.frames[0] else (frame,)
        return spell(frame).unit, " ".join(label(spell(one)) for one in frames)

    sites = sorted(map(site, accesses, telling))
    return digest(general_kind(report.tool, report.kind), *map("\t".join, sites))
