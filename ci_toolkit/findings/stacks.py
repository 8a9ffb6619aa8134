"""Reads a stack: which of its frames tells the fault, and who asked for the access."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import dropwhile, takewhile

from ci_toolkit.findings.container_code import inside_container
from ci_toolkit.sanitizer.frames import is_interpreter_header, is_interpreter_source
from ci_toolkit.sanitizer.known_code import known
from ci_toolkit.sanitizer.model import Frame, Stack
from ci_toolkit.sanitizer.names import INTERPRETER_UNIT, demangled, function_name, is_shared_library
from ci_toolkit.sanitizer.tokens import EVALUATOR

_API = known("cpython", "api")
_NAMELESS_CALLEES = 3


def passes_through(frames: Iterable[Frame], functions: re.Pattern[str]) -> bool:
    return any(functions.match(frame.name) for frame in frames)


def telling_frame(stack: Stack) -> Frame | None:
    """The first frame that says which fault this is, and not merely how memory was touched.

    A general-purpose function (`PyList_SetItem`, `std::vector::push_back`) stands for the code
    that called it. Where only the interpreter did, the function itself is the best there is.
    """
    frame = past_containers(stack)
    if frame is None or frame.origin == "runtime":
        return next((one for one in stack.frames if one.origin != "runtime"), frame)
    # A module that got here through the interpreter, as by dropping an object, is no caller.
    callee = None
    for one in takewhile(lambda one: one != frame, own_frames(stack)):
        if callee and one.unit == INTERPRETER_UNIT:
            return callee
        if one.origin == "code" and one.unit != frame.unit:
            callee = callee or one
    return frame


def past_containers(stack: Stack) -> Frame | None:
    frame = first_specific(stack)
    if frame is None or frame.origin != "code":
        return frame
    frames = stack.frames[stack.frames.index(frame) :]
    while frames and frames[0].origin == "code":
        depth = inside_container(frames) or is_toolbox(frames[0].function)
        if not depth:
            return frames[0]
        frames = tuple(dropwhile(_serves_any_caller, frames[depth:]))
    return frame


def first_specific(stack: Stack) -> Frame | None:
    frames = own_frames(stack)
    first = None
    for depth, frame in enumerate(frames):
        if _is_plumbing(frame):
            continue
        first = first or frame
        nameless = not frame.name and frame.origin == "interpreter" and depth < _NAMELESS_CALLEES
        if not nameless and not _serves_any_caller(frame):
            return frame if frame.origin == "code" else first
    return first or next(iter(frames or stack.frames), None)


def own_frames(stack: Stack) -> tuple[Frame, ...]:
    """The stack from its first frame that is neither the runtime's nor a system library's."""
    frames = stack.frames
    for index, frame in enumerate(frames):
        is_interceptor = index == 0 and _is_unlisted_interceptor(frame, frames)
        if frame.origin not in ("runtime", "system") and not is_interceptor:
            return frames[index:]
    return ()


def _is_unlisted_interceptor(top: Frame, frames: tuple[Frame, ...]) -> bool:
    """In a program with debug information, what has none was linked in with the runtime."""
    if top.file or not top.name or is_shared_library(top.module):
        return False
    return any(frame.line and frame.module == top.module for frame in frames)


def above_python(stack: Stack) -> list[Frame]:
    """All that the innermost Python code called."""
    return list(takewhile(lambda frame: frame.function != EVALUATOR, own_frames(stack)))


def written_frames(stack: Stack) -> list[Frame]:
    """Those of `above_python` that the authors of an extension or of a library wrote."""
    frames = [
        frame
        for frame in above_python(stack)
        if frame.origin == "code"
        and not _serves_any_caller(frame)
        and not is_interpreter_source(frame.file)
    ]
    return [frame for frame in frames if frame.line] or frames


def _in_interpreter(stack: Stack) -> list[Frame]:
    return list(takewhile(lambda frame: frame.origin != "code", above_python(stack)))


def is_promised_safe(stack: Stack) -> bool:
    return passes_through(_in_interpreter(stack), known("cpython", "promised-safe"))


def readies_static_type(stack: Stack) -> bool:
    frames = _in_interpreter(stack)
    is_made_now = passes_through(frames, known("cpython", "making-types"))
    return passes_through(frames, known("cpython", "readying")) and not is_made_now


def helped_frame(stack: Stack) -> Frame | None:
    """Where an access is made in one of the interpreter's helpers, the code that called that."""
    callee = None
    for frame in own_frames(stack):
        if frame.origin == "code":
            return frame if callee and _API.match(callee.name) else None
        if known("cpython", "python-operations").match(frame.name) and not _is_plumbing(frame):
            return None
        callee = frame
    return None


@lru_cache(maxsize=8192)
def _is_plumbing(frame: Frame) -> bool:
    if frame.origin in ("runtime", "system") or known("cpython", "plumbing").match(frame.name):
        return True
    return is_interpreter_header(frame.file)


@lru_cache(maxsize=8192)
def _serves_any_caller(frame: Frame) -> bool:
    """Whether it is a binding tool's, a standard library's or as general as those."""
    if _is_plumbing(frame) or known("general", "toolbox").match(frame.name):
        return True
    if known("general", "system-headers").search(frame.file):
        return True
    if frame.origin != "interpreter":
        return frame.file.endswith(".h") and _API.match(frame.name) is not None
    if _API.match(frame.name) or known("cpython", "on-behalf").match(frame.name):
        return True
    return known("cpython", "on-behalf-files").search(frame.file) is not None


@lru_cache(maxsize=8192)
def is_toolbox(function: str) -> bool:
    """Whether a symbol, even a mangled one, is of a standard library or a binding tool."""
    return known("general", "toolbox").match(function_name(demangled(function))) is not None
