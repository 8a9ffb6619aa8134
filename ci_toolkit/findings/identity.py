"""Which frames tell one fault from another, and the id that they give it."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import dropwhile

from ci_toolkit.findings.container_code import inside_container
from ci_toolkit.sanitizer.frames import is_interpreter_header, parse_as_printed
from ci_toolkit.sanitizer.model import Frame, Report, Stack
from ci_toolkit.sanitizer.names import (
    KNOWN_CODE,
    base_name,
    demangled,
    function_name,
    is_any_library,
    is_shared_library,
    module_key,
)

ID_LENGTH = 12
UNKNOWN = "<unknown>"

# Reference counts, atomics, allocators and locks: never the fault, whoever calls them.
_PLUMBING = re.compile(
    r"_?Py_(?:X?(?:INC|DEC)REF|X?NewRef|IncRef|DecRef|Dealloc|atomic_|TYPE|SIZE|REFCNT|SET_|IS_TYPE"
    r"|IsImmortal|IsOwnedBy|TryInc|Merge|NewReference)|_?PyMem_|_?PyObject_(?:Mi)?(?:Malloc|Calloc"
    r"|Realloc|Free|GC_Del)|_?PyMutex_|_?PyThread_(?:acquire|release|free)_lock|_?PySemaphore_"
    r"|_?PyParkingLot_|_?mi_"
)
_API = re.compile(r"_?Py(?!Eval_)[A-Z_]")
# Parts of the interpreter that only read, write or free what their caller hands them.
_ON_BEHALF = re.compile(
    r"\w+_dealloc$|\w*(?:ascii|utf8)_decode|unicode_decode_|find_first_nonascii"
    r"|(?:list_resize|app1|ins1|insertdict|insert_to_emptydict|dictresize|set_add_entry)$"
)
_ON_BEHALF_FILES = ("getargs.c", "modsupport.c", "mysnprintf.c")
# Rust writes a trait's method as `<Type as Trait>::method`.
_TOOLBOX = (*KNOWN_CODE["general"], *(f"<{n}" for n in KNOWN_CODE["general"] if "::" in n))
_SYSTEM_HEADER = re.compile(r"/include/(?:[\w-]+/)?(?:c\+\+|bits)/|/lib/(?:clang|gcc)/|^/rustc/")
_NAMELESS_CALLEES = 3
_INTERNING = re.compile(r"intern_common$|immortalize_interned$|_Py_SetImmortal")
# Through these a caller only does what Python code could, so what goes wrong is not its fault.
_PYTHON_OPERATION = re.compile(
    r"_?Py(?:Eval|Run|Import|GC|Iter|Number|Sequence|Mapping|Object|Vectorcall|GILState"
    r"|ThreadState|Type_Lookup)|_Py_(?:Dealloc|HandlePending)|gc_collect"
)


def telling_frame(stack: Stack) -> Frame | None:
    """The first frame that says which fault this is, and not merely how memory was touched.

    A general-purpose function (`PyList_SetItem`, `std::vector::push_back`) stands for the code
    that called it. Where only the interpreter did, the function itself is the best there is.
    """
    frame = _first_specific(stack)
    if frame is None or frame.origin != "code":
        return frame
    frames = stack.frames[stack.frames.index(frame) :]
    while frames and frames[0].origin == "code":
        depth = inside_container(frames) or is_toolbox(frames[0].function)
        if not depth:
            return frames[0]
        frames = tuple(dropwhile(lambda one: _is_plumbing(one) or _is_general(one), frames[depth:]))
    return frame


def _first_specific(stack: Stack) -> Frame | None:
    frames = own_frames(stack)
    first = None
    for depth, frame in enumerate(frames):
        if _is_plumbing(frame):
            continue
        first = first or frame
        nameless = not frame.name and frame.origin == "interpreter" and depth < _NAMELESS_CALLEES
        if not nameless and not _is_general(frame):
            return frame if frame.origin == "code" else first
    return first or next(iter(frames or stack.frames), None)


def own_frames(stack: Stack) -> tuple[Frame, ...]:
    """The stack from its first frame that is neither the runtime's nor a system library's."""
    frames = stack.frames
    for index, frame in enumerate(frames):
        if frame.origin in ("runtime", "system"):
            continue
        if index == 0 and not frame.file and _is_unlisted_interceptor(frame, frames):
            continue
        return frames[index:]
    return ()


def _is_unlisted_interceptor(top: Frame, frames: tuple[Frame, ...]) -> bool:
    """In a program with debug information, what has none was linked in with the runtime."""
    if not top.name or is_shared_library(top.module):
        return False
    return any(frame.line and frame.module == top.module for frame in frames)


@lru_cache(maxsize=8192)
def _is_plumbing(frame: Frame) -> bool:
    if frame.origin in ("runtime", "system") or _PLUMBING.match(frame.name):
        return True
    return is_interpreter_header(frame.file)


@lru_cache(maxsize=8192)
def _is_general(frame: Frame) -> bool:
    if frame.name.startswith(_TOOLBOX) or _SYSTEM_HEADER.search(frame.file):
        return True
    if frame.origin != "interpreter":
        return frame.file.endswith(".h") and _API.match(frame.name) is not None
    if _API.match(frame.name) or _ON_BEHALF.match(frame.name):
        return True
    return frame.file.endswith(_ON_BEHALF_FILES) or "/stringlib/" in frame.file


def is_interning(frame: Frame) -> bool:
    """The interpreter rewrites a string's header then, under no lock that others could take."""
    return frame.origin == "interpreter" and _INTERNING.match(frame.name) is not None


@lru_cache(maxsize=8192)
def is_toolbox(function: str) -> bool:
    """Whether a symbol, even a mangled one, is of a standard library or a binding tool."""
    return function_name(demangled(function)).startswith(_TOOLBOX)


def helped_frame(stack: Stack) -> Frame | None:
    """Where an access is made in one of the interpreter's helpers, the code that called that."""
    callee = None
    for frame in own_frames(stack):
        if frame.origin == "code":
            return frame if callee and _API.match(callee.name) else None
        if _PYTHON_OPERATION.match(frame.name) and not _is_plumbing(frame):
            return None
        callee = frame
    return None


def serves_any_caller(frame: Frame) -> bool:
    """Whether it is a binding tool's, a standard library's or as general as those."""
    return _is_plumbing(frame) or _is_general(frame)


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


def finding_id(report: Report) -> str:
    return identify(report)[0]


def identify(report: Report) -> tuple[str, list[Frame | None]]:
    """The report's id, and the telling frame of each access."""
    return _identify(report.kind, report.accesses, telling_frame, _with_module_key)


def identify_as_formerly(report: Report) -> tuple[str, list[Frame | None]]:
    """What the first release made of it, whose baselines and reports are still in use.

    That one knew no containers, took modules' file names as they came, and mended no frames.
    """
    accesses = [
        stack._replace(frames=tuple(map(_as_printed, stack.frames)))
        if any(frame.printed for frame in stack.frames)
        else stack
        for stack in report.accesses
    ]
    return _identify(report.kind, accesses, _first_specific, lambda frame: frame)


def _as_printed(frame: Frame) -> Frame:
    return parse_as_printed(frame.printed, has_address=True) or frame if frame.printed else frame


@lru_cache(maxsize=8192)
def _with_module_key(frame: Frame) -> Frame:
    key = module_key(frame.module)
    return frame._replace(unit=key, module=f"{key}.so" if is_any_library(frame.module) else key)


def _identify(
    kind: str,
    accesses: Sequence[Stack],
    find: Callable[[Stack], Frame | None],
    spell: Callable[[Frame], Frame],
) -> tuple[str, list[Frame | None]]:
    def pair(stack: Stack, frame: Frame | None) -> tuple[str, str]:
        if frame is None:
            return "", UNKNOWN
        # Without symbols, the top frame of a program may be an interceptor that many faults share.
        is_vague = not frame.name and frame.offset and not is_shared_library(spell(frame).module)
        frames = stack.frames[:2] if is_vague and frame is stack.frames[0] else (frame,)
        return spell(frame).unit, " ".join(label(spell(one)) for one in frames)

    telling = list(map(find, accesses))
    return _digest(kind, tuple(sorted(map(pair, accesses, telling)))), telling


@lru_cache(maxsize=4096)
def _digest(kind: str, pairs: tuple[tuple[str, str], ...]) -> str:
    text = "\n".join([kind, *(f"{unit}\t{name}" for unit, name in pairs)])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:ID_LENGTH]
