"""Reduces the names of functions and modules to what stays the same from build to build."""

import re
from functools import lru_cache

INTERPRETER_UNIT = "python"

_INTERPRETER = re.compile(r"(?:lib)?python(?:\d[\d.]*[tdm]*)?(?:-dbg|-nogil|\.exe)?", re.IGNORECASE)
_LIBRARY_SUFFIX = re.compile(
    r"(?:\.cpython-\d[\w-]{0,80}|\.cp\d[\w-]{0,80}|\.abi\dt?|-[0-9a-f]{8}(?:\.\d{1,6}){0,4})?"
    r"\.(?:so(?:\.[\d.]{1,40})?|dylib|pyd|dll)$"
)
_ANY_LIBRARY = re.compile(r"\.(?:so|dylib|pyd|dll|bundle)(?:\.|$)", re.IGNORECASE)
# `lib`, the path that Bazel writes into a name, and a version or the hash of a repaired wheel.
_DECORATION = re.compile(r"^(?:lib\w+_S(?=lib))?lib(?=.)|(?:-(?:\d+|[0-9a-f]{8,16}))+$")

_MANGLED = re.compile(r"_?_[ZR][\w.$]{1,4000}", re.ASCII)
_CLONE = re.compile(
    r" \[clone [^\]]{1,80}\]| \(\.[\w.]{1,120}\)|\[abi:\w{1,40}\]|\(anonymous namespace\)::"
    r"|\.(?:isra|constprop|part|cold|llvm|lto_priv|__uniq|localalias|specialized)(?:\.\d+)*\b"
    r"|::h[0-9a-f]{16}\b|\[[0-9a-f]{8,16}\]|\+0x[0-9a-f]{1,16}$"
)
_CARGO_HASH = re.compile(r"-[0-9a-f]{16}$")
# Some symbolizers leave Rust's own escapes in a name.
_RUST_ESCAPE = re.compile(r"^_(?=\$)|\$(LT|GT|RF|BP|LP|RP|C|u[0-7][0-9a-f])\$")
_RUST_SIGNS = {"LT": "<", "GT": ">", "RF": "&", "BP": "*", "LP": "(", "RP": ")", "C": ",", "": ""}
_LAMBDA = re.compile(r"\$_(?P<local>\d{1,6})|'lambda(?P<inline>\d{0,6})'")
_OPERATOR = re.compile(r"\boperator(?:\(\)|\[\]| ?[-+*/%^&|~!=<>,]{1,3}| (?:new|delete)(?:\[\])?)")
_BRACKET = re.compile(r"([<>()])")
_QUALIFIER = re.compile(r" (?:const|volatile)\b| &&?(?=::|$)")


def base_name(path: str) -> str:
    return path.rpartition("/")[2].rpartition("\\")[2]


def is_shared_library(module: str) -> bool:
    return _LIBRARY_SUFFIX.search(module) is not None


def is_any_library(module: str) -> bool:
    """Also one with an unusual suffix. Former ids rest on `is_shared_library` as it is."""
    return _ANY_LIBRARY.search(base_name(module)) is not None


@lru_cache(maxsize=4096)
def unit_name(module: str) -> str:
    """`zoo` for `/site/zoo.cpython-313t-x86_64-linux-gnu.so`, `python` for any interpreter."""
    name = _CARGO_HASH.sub("", _LIBRARY_SUFFIX.sub("", base_name(module)))
    return INTERPRETER_UNIT if _INTERPRETER.fullmatch(name) else name


@lru_cache(maxsize=4096)
def module_key(module: str) -> str:
    """`zoo` for `zoo.abi3.so`, `libzoo.so.2`, `libzoo.2.dylib` and whatever else it is saved as."""
    unit = unit_name(module)
    if not is_any_library(module):
        return unit
    stem = unit.partition(".")[0]
    key = _DECORATION.sub("", stem)
    return key.replace("_U", "_") if "_Slib" in stem else key


@lru_cache(maxsize=8192)
def demangled(symbol: str) -> str:
    """A C++ or Rust symbol as its source spells it. Any other text comes back as it is."""
    if not _MANGLED.fullmatch(symbol):
        return symbol
    import pycxxfilt  # few logs need it

    try:
        return pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol


def function_name(function: str) -> str:
    """`shop::Till::add` for `void shop::Till<long>::add(long const&) [clone .isra.0]`.

    gcc prints no parameters for a static function, and the two compilers spell types differently,
    so parameters, template arguments and return types are all left out.
    """
    if function.isidentifier():
        return function
    if "$" in function and _RUST_ESCAPE.search(function):
        function = _RUST_ESCAPE.sub(_rust_sign, function).replace("..", "::")
    name = _LAMBDA.sub(_numbered_lambda, _CLONE.sub("", function))
    if name.startswith("<"):  # Rust's `<Type as Trait>::method` is nothing without its brackets
        return name
    # An operator's own brackets and spaces must survive.
    operators = _OPERATOR.findall(name)
    bare = _QUALIFIER.sub("", _outside_brackets(_OPERATOR.sub("\0", name)))
    words = bare.replace("operator ", "operator\1").split()
    if not words:
        return name
    bare = words[-1].replace("\1", " ")
    return bare.replace("\0", operators[0]) if operators else bare


def _rust_sign(found: re.Match[str]) -> str:
    code = found[1] or ""
    return _RUST_SIGNS[code] if code in _RUST_SIGNS else chr(int(code[1:], 16))


def _numbered_lambda(found: re.Match[str]) -> str:
    """clang counts lambdas in two ways of its own; this is gcc's."""
    if found["local"] is not None:
        return f"{{lambda#{int(found['local']) + 1}}}"
    return f"{{lambda#{int(found['inline']) + 2 if found['inline'] else 1}}}"


def _outside_brackets(text: str) -> str:
    kept = []
    depth = 0
    for piece in _BRACKET.split(text):
        if piece in ("<", "("):
            depth += 1
        elif piece in (">", ")"):
            depth = max(depth - 1, 0)
        elif depth == 0:
            kept.append(piece)
    return "".join(kept)
