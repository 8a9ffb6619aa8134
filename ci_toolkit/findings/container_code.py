"""Recognises a container's code, which races for whoever shares the container without a lock.

No library is known by name. A container is told by the words in its name, and by being either a
template or somebody else's code.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from ci_toolkit.sanitizer.known_code import known
from ci_toolkit.sanitizer.model import Frame
from ci_toolkit.sanitizer.names import base_name, demangled, function_name

_WORDS = known("general", "container-words").pattern
_CONTAINER = re.compile(f"(?:{_WORDS}){{1,2}}s?")
_CONTAINER_FILE = re.compile(rf"\w*(?:{_WORDS})s?")  # C has no namespaces: `khash.h`
_CXX_SOURCES = (".cc", ".cpp", ".cxx")  # containers in C++ are in headers
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# The folder of a library that was copied into a project, or of headers that were installed.
_VENDORED = known("general", "vendor-folders").pattern
_LIBRARY_FOLDER = re.compile(rf"(?:.*/)?(?:{_VENDORED})/(?:[^/]+/)?|.*/include/")


def inside_container(frames: Sequence[Frame]) -> int:
    """How many frames at the top are a container's, with the helpers that it called."""
    library, depth = _library(frames[0]), 0
    for index, frame in enumerate(frames):
        if _is_container_template(frame):
            depth = index + 1
        elif not library or _library(frame) not in (library, "std"):
            break
    return depth or _inside_foreign_container(frames)


def _inside_foreign_container(frames: Sequence[Frame]) -> int:
    if folder := _LIBRARY_FOLDER.match(frames[0].file):
        for depth, frame in enumerate(frames):
            if not frame.file.startswith(folder[0]):
                return depth
            if not _is_container_file(frame.file):
                break
    return 0


@lru_cache(maxsize=8192)
def _library(frame: Frame) -> str:
    """The outermost namespace of a function that a header defines."""
    namespace, colons, _ = function_name(demangled(frame.function)).partition("::")
    return namespace if colons and not frame.file.endswith(_CXX_SOURCES) else ""


@lru_cache(maxsize=8192)
def _is_container_template(frame: Frame) -> bool:
    function = demangled(frame.function)
    scope = function_name(function).rpartition("::")[0]
    is_member = ">::" in function and any(f"{part}<" in function for part in scope.split("::"))
    words = (word.lower() for word in _WORD.findall(scope))
    return is_member and any(map(_CONTAINER.fullmatch, words))


@lru_cache(maxsize=4096)
def _is_container_file(file: str) -> bool:
    words = _WORD.findall(base_name(file).partition(".")[0])
    is_named = any(_CONTAINER_FILE.fullmatch(word.lower()) for word in words)
    return is_named and not file.endswith(_CXX_SOURCES)
