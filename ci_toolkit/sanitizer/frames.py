"""Reads one line of a stack, in any runtime's format, and says whose code it is."""

import html
import re
from functools import lru_cache

from ci_toolkit.sanitizer.known_code import known
from ci_toolkit.sanitizer.model import Frame, Origin
from ci_toolkit.sanitizer.names import INTERPRETER_UNIT, function_name, is_shared_library, unit_name

_NO_NAME = ("<null>", "??")
# What addr2line and the kernel say where they do not know a line, or a module's file is gone.
_REMARK = re.compile(r":\?(?= \(|\s*$)| \(discriminator \d+\)| \(deleted\)")
_NO_FILE = re.compile(r" :[?0](?= \(|\s*$)")
_OFFSET = re.compile(r"\+0x([0-9a-fA-F]{1,16})\)")
_ARCHITECTURE = re.compile(r":(?:x86_64h?|arm64e?)$")
_UNKNOWN_MODULE = re.compile(r"\((?:<unknown module>|0x[0-9a-f]{1,16})\)$")
_POSITION = re.compile(r":(\d{1,9})(?::\d{1,9})?$")
_PATH_START = re.compile(r"(?<!lambda at) (?=/|\.\.?/|[A-Za-z]:[\\/])")
_TRIMMED = re.compile(r"\S.* \S+\.[A-Za-z+]{1,4}(?::\d{1,9}){1,2}")
_PLAIN_CALL = re.compile(r"(?!operator )[\w.$]+ [^()<>]+")


@lru_cache(maxsize=32768)
def parse_frame(text: str, *, has_address: bool = False) -> Frame | None:
    """The frame in what follows `#N ` and the address, or None if that is other output."""
    mended = _REMARK.sub("", _NO_FILE.sub(" <null>", text))
    frame = parse_as_printed(mended, has_address=has_address)
    return frame._replace(printed=text) if frame and mended != text else frame


def parse_as_printed(text: str, *, has_address: bool) -> Frame | None:
    text = _tidy(text)
    module = offset = ""
    # What follows the module is a build id, or a remark by whoever pasted the log.
    if found := _OFFSET.match(text, max(text.rfind("+0x"), 0)):
        text, module = _split_module(_ARCHITECTURE.sub("", text[: found.start()]))
        offset = hex(int(found[1], 16))
    elif found := _UNKNOWN_MODULE.search(text, max(len(text) - 40, 0)):
        text = text[: found.start()].rstrip()
    function, file, line = _split_source(text)
    if not found and not (has_address and file):
        return None
    return make_frame(function, file, line, module, offset)


def parse_trimmed_frame(text: str) -> Frame | None:
    """A function and its line, from which a person or a line break has taken the module."""
    text = _tidy(text)
    if len(text) > 2000 or not _TRIMMED.fullmatch(text):
        return None
    return make_frame(*_split_source(text))


def _tidy(text: str) -> str:
    if "&lt;" in text or "&amp;" in text:  # out of a web page or a JUnit file
        text = html.unescape(text)
    return " ".join(text.split())


def make_frame(function: str, file: str, line: int, module: str = "", offset: str = "") -> Frame:
    function = "" if function in _NO_NAME else function
    name, unit = function_name(function), unit_name(module)
    origin = _origin(name, file, module, unit)
    return Frame(function, file, line, module, offset, name, unit, origin)


def split_position(place: str) -> tuple[str, int]:
    """The file and the line of `zoo.c:34:36`."""
    found = _POSITION.search(place, max(len(place) - 20, 0))
    file, line = (place[: found.start()], int(found[1])) if found else (place, 0)
    return ("", 0) if file in _NO_NAME else (file, line)


def _split_module(text: str) -> tuple[str, str]:
    # A folder's name may hold brackets too, so a path's own start is the better sign.
    start = text.rfind("(/")
    if start < 0 or (start > 0 and text[start - 1] != " "):
        start = text.rfind("(")
    return text[: max(start, 0)].rstrip(), text[start + 1 :]


def _split_source(text: str) -> tuple[str, str, int]:
    """Function, file and line. Either name may hold spaces, and the file may be missing."""
    if found := _PATH_START.search(text):
        function, place = text[: found.start()], text[found.end() :]
    elif _PLAIN_CALL.fullmatch(text):
        function, _, place = text.partition(" ")
    else:
        function, _, place = text.rpartition(" ")
        unknown = place.partition(":")[0] in _NO_NAME
        is_file = unknown or ("." in place and place[-1] not in ")>]")
        if not function or not is_file:
            return text, "", 0
    return function, *split_position(place)


def _origin(name: str, file: str, module: str, unit: str) -> Origin:
    if known("runtime", "functions").match(name) or known("runtime", "modules").match(unit):
        return "runtime"
    if known("runtime", "files").search(file):
        return "runtime"
    if known("system", "modules").fullmatch(unit) or name == "_start":
        return "system"
    is_in_program = not file and not is_shared_library(module)
    if is_in_program and known("runtime", "interceptors").fullmatch(name):
        return "runtime"
    if not module and known("system", "files").search(file):
        return "system"
    if unit == INTERPRETER_UNIT or is_interpreter_header(file):
        return "interpreter"
    return "interpreter" if not module and is_interpreter_source(file) else "code"


def is_interpreter_header(file: str) -> bool:
    """Whether a frame is one of `Python.h`'s inline functions, which any module may hold."""
    is_in_source_tree = "Include/" in file and is_interpreter_source(file)
    return is_in_source_tree or known("cpython", "headers").search(file) is not None


def is_interpreter_source(file: str) -> bool:
    """Also true for the standard library's extension modules."""
    return known("cpython", "files").search(file) is not None
