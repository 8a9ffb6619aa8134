"""Keeps compiled modules by content, because compiling is very slow under the sanitizer.

Tests run in a fresh copy of the project and may not write to the environment, so Python's and
pytest's own caches never hit. What is missing is compiled by the uninstrumented interpreter.
"""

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

from . import internals

# Starting the other interpreter pays only when there is more than this to compile.
_HELPER_WORTH_BYTES = 40_000
# What the helper is asked, by marshal: the release of pytest that rewrites the asserts, if any,
# the source, its file's name, and where the code goes. It answers with one byte.
_Request = tuple[str, bytes, str, str]


def _store(path: str, code: CodeType) -> None:
    partial = f"{path}.{os.getrandom(6).hex()}"  # exploring watches os.urandom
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
    internals.FIX_FILENAME.get()(code, filename)
    return code


def _name_for(pytest: str, source: bytes) -> str:
    # source_hash is keyed by the bytecode's version. Two of them make 128 bits.
    identity = f"{pytest} {sys.flags.optimize}\0".encode() + source
    return b"".join(map(importlib.util.source_hash, (identity, b"." + identity))).hex()


class BytecodeCache:
    def __init__(self, folder: str, built_folder: str, helper_command: list[str] | None) -> None:
        """`built_folder` came with the environment, and is only read."""
        self._folder, self._built_folder = folder, built_folder
        self._helper_command = helper_command
        self._helper: subprocess.Popen[bytes] | None = None
        self._missed_bytes = 0
        self._variables = dict(os.environ)
        self._pid = os.getpid()

    def _code(
        self, pytest: str, source: bytes, file: str, make: Callable[[], CodeType]
    ) -> CodeType:
        name = _name_for(pytest, source)
        path = f"{self._folder}/{name}"
        code = _load(f"{self._built_folder}/{name}", file) or _load(path, file)
        if code is None and self._ask_helper((pytest, source, file, path)):
            code = _load(path, file)
        if code is None:
            code = make()
            _store(path, code)
        return code

    def _ask_helper(self, request: _Request) -> bool:
        self._missed_bytes += len(request[1])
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
            self._helper.stdin.write(marshal.dumps(request))
            self._helper.stdin.flush()
            if not self._helper.stdout.read(1):
                return False
        except OSError:
            return False
        self._helper_command = command
        return True

    def processes(self) -> set[int]:
        return {self._helper.pid} if self._helper else set()

    def stop_helper(self) -> None:
        """Before any test: a test must not find a child process that it did not start."""
        self._helper_command = None
        if self._helper:
            if self._pid == os.getpid():  # a fork only closes its pipes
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
            return self._code("", data, path, make)

        loader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]

    def stop_serving_imports(self) -> None:
        del importlib.machinery.SourceFileLoader.source_to_code  # leaves the inherited one

    def serve_pytest(self) -> None:
        """Only in releases whose result is known."""
        import pytest

        if pytest.version_tuple[:1] > (9,):
            return
        rewrite_test, by_hash = internals.REWRITE_FILE.get(), internals.CACHES_BY_HASH.get()

        def rewrite_cached(file: Any, config: Any) -> Any:
            if config.getini("enable_assertion_pass_hook"):
                return rewrite_test(file, config)
            source = file.read_bytes()
            code = self._code(
                pytest.__version__, source, str(file), lambda: rewrite_test(file, config)[1]
            )
            # The first item only goes into pytest's own cache file, whose form differs by release.
            return importlib.util.source_hash(source) if by_hash else os.stat(file), code

        internals.REWRITE_FILE.set(rewrite_cached)


def _compile(request: _Request) -> None:
    """A file with an error or a warning is left for the process that imports it to report."""
    pytest, source, file, path = request
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("error", SyntaxWarning)
        warnings.simplefilter("error", UserWarning)
        tree = ast.parse(source, file) if pytest else source
        if pytest:
            internals.REWRITE_TREE.get()(tree, source, file)
        _store(path, compile(tree, file, "exec", dont_inherit=True))


def rewrite_ahead(files: list[str], folder: str, jobs: int) -> None:
    """For a build: fills the folder with what `serve_pytest` would make of these files."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import pytest

    release, requests = pytest.__version__, []
    for file in files:
        with open(file, "rb") as opened:
            source = opened.read()
        requests.append((release, source, file, f"{folder}/{_name_for(release, source)}"))
    with ProcessPoolExecutor(min(jobs, len(files)), multiprocessing.get_context("fork")) as pool:
        list(pool.map(_compile, requests))


def serve() -> None:
    """The helper's loop."""
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        _compile(marshal.load(sys.stdin.buffer))
        os.write(1, b".")
