"""Finds the functions that a source exempts from the sanitizer, as with `no_sanitize("thread")`.

The compiler leaves no mark on them. So the source says which functions may be exempt, and the
library says which of those were compiled and tell the sanitizer of no access.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.build.toolchain import Toolchain
from ci_toolkit.cache.trees import walk

# Also as a part of a macro's name, such as CPython's _Py_NO_SANITIZE_THREAD.
_ATTRIBUTE = (
    r"(?i:no_sanitize_(?:{0})|disable_sanitizer_instrumentation"
    r'|no_sanitize_*\s*\((?:[^()]*(?:{0}|"all")|[^()"]*\)))'
)
_COMMENT_OR_TEXT = re.compile(r"""/\*(?s:.*?)\*/|//.*|("(?:[^"\\\n]++|\\.)*+"|'\\?.')""")
_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(.*)", re.MULTILINE)
_DIRECTIVE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_REGION = re.compile(r"clang attribute\W+(?:\w+\.)?push(.*)((?s:.*?))(?:clang attribute.*pop|\Z)")
# A function's name, or the first argument of a macro that defines one.
_NAME = re.compile(r"(\w+)\s*(?=\()|(?<=[A-Z]\()\s*(\w+)")
_CYTHONS_OWN = "__Pyx_"
_SYMBOL = re.compile(r"^(\w+) (\w+) [tTW] (.+)$", re.MULTILINE)
_DECORATION = re.compile(r"<[^<>]*>|\[abi:\w+\]|\(anonymous namespace\)::")


def exempt_functions(
    sources: Path, libraries: Sequence[Path], toolchain: Toolchain
) -> tuple[str, ...]:
    found: set[str] = set()
    for part in toolchain.sanitizer.parts if libraries and sources.is_dir() else ():
        if names := _marked_names(sources, _ATTRIBUTE.format(part.exemption)):
            for library in libraries:
                found.update(_unwatched(library, names, part.access_symbols, toolchain))
    return tuple(sorted(found))


def _marked_names(sources: Path, attribute: str) -> set[str]:
    files = (Path(item.path) for _, item in walk(sources) if item.is_file())
    texts = [file.read_text(encoding="latin-1") for file in files]
    # Searching for the pattern itself would take seconds in a large library.
    words = {"no_sanitize", "disable_sanitizer"}
    macros: set[str] = set()
    while True:
        mark = re.compile("|".join([attribute, *(rf"\b{name}\b" for name in macros)]))
        codes = [_code_of(text) for text in texts if any(map(text.lower().__contains__, words))]
        defined = (macro for code in codes for macro in _MACRO.findall(code))
        if not (new := {name for name, body in defined if mark.search(body)} - macros):
            break
        macros |= new
        words |= {name.lower() for name in new}
    heads = (head for code in codes for head in _marked_declarations(code, mark))
    names = {"".join(name) for head in heads for name in _NAME.findall(head)}
    return {name for name in names if not name.startswith(_CYTHONS_OWN)}


def _code_of(text: str) -> str:
    """Without comments, and with each directive on one line."""
    return _COMMENT_OR_TEXT.sub(lambda found: found[1] or " ", text.replace("\\\n", ""))


def _marked_declarations(code: str, mark: re.Pattern[str]) -> Iterator[str]:
    yield from filter(mark.search, re.split(r"[;{}]", _DIRECTIVE.sub("", code)))
    for attribute, region in _REGION.findall(code):
        if mark.search(attribute):
            yield from re.findall(r"(?:^|(?<=[;{}]))([^;{}]*)\{", region)


def _unwatched(library: Path, names: set[str], access: str, toolchain: Toolchain) -> Iterator[str]:
    nm, objdump = map(toolchain.program, ("nm", "objdump"))
    symbols = process.capture([nm, "--defined-only", "--print-size", "--demangle", library])
    for address, size, symbol in _SYMBOL.findall(symbols.stdout):
        name = _bare_name(symbol)
        if name.rpartition("::")[2] in names:
            start = int(address, 16)
            span = (f"--start-address={start}", f"--stop-address={start + int(size, 16)}")
            code = process.capture([objdump, "--disassemble", *span, library])
            if not re.search(access, code.stdout):
                yield name


def _bare_name(symbol: str) -> str:
    """`ns::Box::get` for `long ns::Box<int>::get() const`."""
    while (shorter := _DECORATION.sub("", symbol)) != symbol:
        symbol = shorter
    return re.split(r"[(.]", symbol)[0].rpartition(" ")[2]
