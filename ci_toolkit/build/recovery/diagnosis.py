"""Reads a failed build's output once: for the cause, for advice, and for what the remedies ask."""

import contextlib
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ci_toolkit.build.layout import is_native_source
from ci_toolkit.build.recovery.missing_packages import Missing, PackageFinder, missing_in
from ci_toolkit.build.system import how_to_install, installed_versions
from ci_toolkit.cache.trees import walk
from ci_toolkit.conventions import BUILD_FOLDER
from ci_toolkit.events import Record
from ci_toolkit.sources.cython_output import generator_of
from ci_toolkit.wording import listed

OLDEST_CYTHON = "3.1"  # whose code fits free-threaded Python

_LONGEST = 200
_SOURCE_ERRORS = (
    r"^(\S[^:\n]*):(\d+):\d+: (?:fatal )?error: (.*)",
    r"^(\S[^:\n]*\.(?:pyx|pxd|pxi|py)):(\d+):\d+: (.*)",
)
# The most telling first. Of each, the last one is what ended the build.
_OTHER_ERRORS = (
    r"^ld(?:\.lld)?(?:-\d+)?: error: (.*)",
    r"^\S*meson\.build:\d+:\d+: ERROR: (.*)",
    r"^CMake Error.*\n+ +(.*)",
    r"^configure: error: (.*)",
    r"^(?!\S*CalledProcessError)([\w.]*(?:Error|Exception): .*)",
    r"^\W*(?i:error): (.*)",
)
# gcc only warns of these, or the project made its warnings errors with another compiler in mind.
# An undeclared function is not among them: its result would be cut to an int.
_STRICTNESS = re.compile(
    r"\[-Werror,-W(?!implicit-function-declaration)([\w+#=-]+)\]$"
    r"|\[-W(incompatible-(?:function-)?pointer-types|int-conversion|implicit-int|register"
    r"|c\+\+11-narrowing[\w-]*|enum-constexpr-conversion|return-mismatch|return-type"
    r"|missing-template-arg-list-after-template-kw|dynamic-exception-spec)\]$"
)
_COMPLAINT = re.compile(r"error|requires?|needs?|support|upgrade", re.IGNORECASE)
# Not in a path or a file name, such as python3.14/ or pkg-3.14.tar.gz.
_SERIES = re.compile(r"(?<![\w./-])3\.(\d\d)t?\b")
_UP_TO = re.compile(rf"{_SERIES.pattern} (?:and|or) (?:older|earlier|below)")
_ABOUT_PYTHON = re.compile(rf"\b(?:C?Python|free-thread\w*)\b[^/]*?{_SERIES.pattern}", re.I)
_MISSING_API = re.compile(
    r"error: (?:(?:use of undeclared identifier|call to undeclared function|unknown type name"
    r"|implicit declaration of function) '(_?Py\w+)'"
    r"|'(?:internal/|cpython/)?(py\w+\.h)' file not found)"
)
_INTERNAL_HEADER = re.compile(rb"\bpycore_\w+\.h\b")
_LIMITED_API = re.compile(r"limited.API.*(?:free-threaded|Py_GIL_DISABLED)", re.IGNORECASE)
_SECOND_SANITIZER = re.compile(r"argument '-fsanitize=[\w,-]+' not allowed with '-fsanitize=")
_CORRECT_IT = "Correct that line, or give it the flags that it needs with --build-env CFLAGS=…."


class Diagnosis(Record):
    fact: str = ""  # a clause, such as "it needs the header a.h"
    advice: str = ""  # sentences
    packages: tuple[str, ...] = ()  # of the system, that would get it further
    awaited: tuple[str, ...] = ()  # the files that it wants of them
    lenient_flags: tuple[str, ...] = ()  # that turn all of its errors into warnings
    in_written_code: bool = False  # its first error is in a source that a person wrote
    wants_limited_api: bool = False
    doubts_cython: bool = False  # a newer one, or generating its C anew, may get it further
    needs_own_build: bool = False  # of a requirement, which the installer could not build
    may_be_pure: bool = False  # it made a wheel, and perhaps has no extension at all
    has_native_code: bool = False  # it was taken for pure Python, and built with no compiler
    asks_for: str = ""  # a newer series of Python
    missing_api: tuple[str, ...] = ()  # names and headers in CPython's style
    internal_headers: tuple[str, ...] = ()  # of CPython, that its source includes for any series


class _SourceError(NamedTuple):
    file: str
    line: str
    text: str
    generator: str  # of that file, if any
    is_inside: bool  # the source


def diagnose(
    output: str,
    series: str,
    finder: PackageFinder,
    source: Path | None = None,
    unanswered: Sequence[str] = (),
) -> Diagnosis:
    """`unanswered` are the modules that pkg-config was asked for in vain."""
    errors = list(_source_errors(output, source)) if source else []
    newer = _newer_series(output, series)
    api = tuple(dict.fromkeys(name or header for name, header in _MISSING_API.findall(output)))
    advice = f"It asks for a newer Python: add --python {newer}." if newer else ""
    cause = _cause(output, errors, advice or _porting(output, api, series), finder, unanswered)
    strict = [_STRICTNESS.search(error.text) for error in errors]
    flags = {f"-Wno-error={one[1] or one[2]}" for one in strict if one}
    signs = {
        "lenient_flags": tuple(sorted(flags)) if all(strict) else (),
        "in_written_code": any(one.is_inside and not one.generator for one in errors[:1]),
        "wants_limited_api": bool(_LIMITED_API.search(output)),
        "asks_for": newer,
        "missing_api": api,
        "internal_headers": _internal_headers(source) if source and api else (),
    }
    return cause.model_copy(update=signs)


def _cause(
    output: str,
    errors: Sequence[_SourceError],
    advice: str,
    finder: PackageFinder,
    unanswered: Sequence[str],
) -> Diagnosis:
    if _SECOND_SANITIZER.search(output):
        fact = "its flags ask for another sanitizer than the run's"
        return Diagnosis(fact=fact, advice="Take -fsanitize out of them, and use --sanitizer.")
    if errors and not missing_in(f"error: {errors[0].text}"):
        file, line, text, generator, _ = errors[0]
        text = re.sub(r"; ISO C99 and later .*| \[-W[^]]*\]$", "", text)[:_LONGEST].rstrip("?")
        fact = f"{file}:{line} does not compile: {text}"
        if generator:
            advice = (
                f"{generator} generated that file. It must be generated for the libraries here, "
                f"by Cython {OLDEST_CYTHON} or newer."
            )
        return Diagnosis(fact=fact, advice=advice or _CORRECT_IT)
    others = (found[-1] for one in _OTHER_ERRORS if (found := re.findall(one, output, re.M)))
    last_error = next(others, "").strip().rstrip(".")[:_LONGEST]
    missing = missing_in("\n".join(f"error: {error.text}" for error in errors) or output)
    if missing and (errors or not advice):
        lack = _lack_of(finder.locate(missing))
        # A file that no package has may be what any probe looked for, on its way to another error.
        if errors or lack.packages or not last_error:
            return lack
    if unanswered and not advice:
        lack = _lack_of(finder.locate([Missing("pkg-config module", one) for one in unanswered]))
        if lack.packages:
            return lack
    return Diagnosis(fact=last_error, advice=advice)


def _source_errors(output: str, source: Path) -> Iterator[_SourceError]:
    """Those in real sources. A probe's error is an answer, and its file is gone afterwards."""
    for pattern in _SOURCE_ERRORS:
        for file, line, text in dict.fromkeys(re.findall(pattern, output, re.MULTILINE)):
            with contextlib.suppress(OSError, ValueError):  # the log's text need not be a name
                places = (source / file, source / BUILD_FOLDER / file)
                if found := next((path.resolve() for path in places if path.is_file()), None):
                    inside = found.is_relative_to(source.resolve())
                    shown = found.relative_to(source.resolve()) if inside else found.name
                    yield _SourceError(str(shown), line, text, generator_of(found), inside)


def _lack_of(missing: Sequence[Missing]) -> Diagnosis:
    known = {one.package for one in missing if one.package}
    if packages := tuple(sorted(known.difference(installed_versions(known) or ()))):
        missing = [one for one in missing if one.package in packages]
        names = listed([f"{one} (Debian's {one.package})" for one in missing], limit=5)
        return Diagnosis(
            fact=f"it needs {names}",
            advice=how_to_install(packages),
            packages=packages,
            awaited=tuple(one.path for one in missing),
        )
    first = missing[0]
    if first.package and first.kind == "header":
        flag = shlex.quote(f"CPPFLAGS=-I{PurePosixPath(first.path.removesuffix(first.name))}")
        advice = f"{first.package} has installed it, so add --build-env {flag}."
    elif first.package:
        advice = (
            f"{first.package} has installed it as {first.path}: tell the build with --build-env."
        )
    else:
        advice = (
            "No system package is known to hold it. If it is the project's own, fetch its "
            "submodules or generate it; otherwise install it, or name its package with --apt."
        )
    return Diagnosis(fact=f"it did not find {listed(list(map(str, missing)))}", advice=advice)


def _newer_series(output: str, series: str) -> str:
    """The series that a complaint in the output names, if it is newer than ours."""
    ours = int(series.split(".")[1])
    for line in filter(_COMPLAINT.search, _UP_TO.sub("", output).splitlines()):
        named = map(int, _SERIES.findall(line)) if _ABOUT_PYTHON.search(line) else ()
        if newer := [minor for minor in named if minor > ours]:
            return f"3.{min(newer)}"
    return ""


def _porting(output: str, missing_api: Sequence[str], series: str) -> str:
    """Explains the compile errors of code that was written for the GIL, or for an older Python."""
    if "no member named 'ob_refcnt'" in output:
        return (
            "This code is not ported to free-threaded Python, whose objects have no ob_refcnt. "
            "Use Py_REFCNT()."
        )
    if gone := next((name for name in missing_api if not name.endswith(".h")), ""):
        offered = re.search(r"did you mean '(_?Py\w+)'", output.partition(f"'{gone}'")[2][:1000])
        instead = f" (to {offered[1]}, perhaps)" if offered else ""
        return (
            f"Python {series} does not declare {gone}. Port that line{instead}, or take a "
            "release that supports this Python."
        )
    return ""


def _internal_headers(source: Path) -> tuple[str, ...]:
    files = (item for path, item in walk(source) if is_native_source(path) and item.is_file())
    names = {name for file in files for name in _INTERNAL_HEADER.findall(Path(file).read_bytes())}
    return tuple(sorted(map(bytes.decode, names)))
