"""Keeps compiled modules by content, because compiling is very slow under the sanitizer.

Tests run in a fresh copy of the project and may not write to the environment, so Python's and
pytest's own caches never hit. What is missing is compiled by the uninstrumented interpreter.
"""

import _imp
import ast
import contextlib
import importlib.machinery
import importlib.util
import marshal
import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from types import CodeType
from typing import Any

# Starting the other interpreter pays only when there is more than this to compile.
_HELPER_WORTH_BYTES = 40_000
_PLAIN = "plain"
_REWRITTEN = "rewritten"


def _store(path: str, code: CodeType) -> None:
    partial = f"{path}.{os.urandom(6).hex()}"
    with contextlib.suppress(OSError, ValueError):
        with open(partial, "wb") as file:
            marshal.dump(code, file)
        os.replace(partial, path)


def _load(path: str, filename: str) -> CodeType | None:
    try:
        with open(path, "rb") as file:
            code = marshal.loads(file.read())
    except (OSError, EOFError, ValueError, TypeError):
        return None
    if not isinstance(code, CodeType):
        return None
    _imp._fix_co_filename(code, filename)  # type: ignore[attr-defined]
    return code


class BytecodeCache:
    def __init__(self, folder: str, helper_command: list[str] | None) -> None:
        self._folder = folder
        self._helper_command = helper_command
        self._helper: subprocess.Popen[bytes] | None = None
        self._missed_bytes = 0
        self._variables = dict(os.environ)
        self._pid = os.getpid()

    def _code(
        self, kind: str, salt: str, source: bytes, filename: str, make: Callable[[], CodeType]
    ) -> CodeType:
        # source_hash is keyed by the bytecode's version. Two of them make 128 bits.
        identity = f"{kind} {salt} {sys.flags.optimize}\0".encode() + source
        digest = importlib.util.source_hash(identity) + importlib.util.source_hash(b"." + identity)
        path = f"{self._folder}/{digest.hex()}"
        code = _load(path, filename)
        if code is None and self._ask_helper(kind, source, filename, path):
            code = _load(path, filename)
        if code is None:
            code = make()
            _store(path, code)
        return code

    def _ask_helper(self, kind: str, source: bytes, filename: str, path: str) -> bool:
        self._missed_bytes += len(source)
        if (
            not self._helper_command
            or self._missed_bytes < _HELPER_WORTH_BYTES
            or sys.flags.optimize
            or self._pid != os.getpid()
        ):
            return False
        # Taken while in use, so that another importing thread compiles for itself.
        command, self._helper_command = self._helper_command, None
        try:
            if self._helper is None:
                self._helper = subprocess.Popen(
                    command,
                    env=self._variables,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
            assert self._helper.stdin and self._helper.stdout
            self._helper.stdin.write(marshal.dumps((kind, source, filename, path)))
            self._helper.stdin.flush()
            if not self._helper.stdout.read(1):
                return False
        except OSError:
            return False
        self._helper_command = command
        return True

    def stop_helper(self) -> None:
        """Before any test: a test must not find a child process that it did not start."""
        self._helper_command = None
        if self._helper:
            self._helper.kill()
            with contextlib.suppress(OSError), self._helper:
                self._helper = None

    def serve_imports(self) -> None:
        loader = importlib.machinery.SourceFileLoader
        compile_source = loader.source_to_code

        def source_to_code(this: Any, data: Any, path: Any, *rest: Any, **named: Any) -> Any:
            def make() -> Any:
                return compile_source(this, data, path, *rest, **named)

            if named or type(data) is not bytes or type(path) is not str:
                return make()
            return self._code(_PLAIN, "", data, path, make)

        loader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]

    def stop_serving_imports(self) -> None:
        del importlib.machinery.SourceFileLoader.source_to_code  # leaves the inherited one

    def serve_pytest(self) -> None:
        """Only `_rewrite_test` is replaced, and only in releases whose result is known."""
        import pytest
        from _pytest.assertion import rewrite

        rewrite_test = getattr(rewrite, "_rewrite_test", None)
        if rewrite_test is None or not (7,) <= pytest.version_tuple[:1] <= (9,):
            return

        def rewrite_cached(file: Any, config: Any) -> Any:
            if config.getini("enable_assertion_pass_hook"):
                return rewrite_test(file, config)
            source = file.read_bytes()
            code = self._code(
                _REWRITTEN,
                pytest.__version__,
                source,
                str(file),
                lambda: rewrite_test(file, config)[1],
            )
            # The first item only goes into pytest's own cache file, whose form differs by release.
            stamped = hasattr(rewrite, "_fix_code_filename")
            return importlib.util.source_hash(source) if stamped else os.stat(file), code

        rewrite._rewrite_test = rewrite_cached  # type: ignore[assignment]


def _compile(kind: str, source: bytes, filename: str) -> CodeType:
    if kind == _PLAIN:
        return compile(source, filename, "exec", dont_inherit=True)
    from _pytest.assertion.rewrite import rewrite_asserts

    tree = ast.parse(source, filename)
    rewrite_asserts(tree, source, filename)
    return compile(tree, filename, "exec", dont_inherit=True)


def serve() -> None:
    """The helper's loop. A file with an error or a warning is left for the asker to report."""
    warnings.simplefilter("error", SyntaxWarning)
    warnings.simplefilter("error", UserWarning)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        kind, source, filename, path = marshal.load(sys.stdin.buffer)
        with contextlib.suppress(Exception):
            _store(path, _compile(kind, source, filename))
        os.write(1, b".")
