"""Which of the caller's variables reach the tests."""

import os
import re
from collections.abc import Mapping

from ci_toolkit.errors import InputError
from ci_toolkit.redaction import CACHE_TOKEN_VARIABLE
from ci_toolkit.secrecy import is_secret

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# What a test runner around the toolkit says to its own tests.
_OUTER_RUNNER = re.compile(
    r"PYTEST_(CURRENT_TEST|VERSION|XDIST_.*)|COV_CORE_.*|COVERAGE_PROCESS_.*"
    r"|TEST_(TOTAL_SHARDS|SHARD_INDEX)|TESTBRIDGE_.*|XML_OUTPUT_FILE"
)


def passed_variables(given: Mapping[str, str | None]) -> tuple[dict[str, str], list[str]]:
    passed, notes = {}, []
    for name, value in given.items():
        if not _NAME.fullmatch(name) or "\0" in (value or ""):
            raise InputError(f"--env: {name!r} is not the name of a variable.")
        if name == CACHE_TOKEN_VARIABLE:
            raise InputError(f"--env: {name} is never given to tests.")
        if value is not None or name in os.environ:
            passed[name] = os.environ[name] if value is None else value
        else:
            notes.append(f"--env {name} passed nothing: the variable is not set.")
    return passed, notes


def inherited_variables() -> dict[str, str]:
    """The caller's variables that tests get without being named by --env."""
    return {
        name: value
        for name, value in os.environ.items()
        if not is_secret(name, value) and not _OUTER_RUNNER.fullmatch(name)
        # The other sanitizers read these too, and let them override our options.
        if name not in ("UBSAN_OPTIONS", "LSAN_OPTIONS")
    }
