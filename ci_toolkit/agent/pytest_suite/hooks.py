"""What the hooks of a project and of its plugins need, as far as their code tells.

A run spreads one pytest session over many processes. Most hooks cannot notice that. These
functions find the ones that can.
"""

import ast
import dis
import inspect
import os
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import pytest

# The runner does the work of these, or they only print.
_ACCOUNTED_FOR = frozenset(
    ("_pytest", "xdist", "pytest_cov", "pytest_run_parallel", "_hypothesis_pytestplugin")
) | {__name__.partition(".")[0]}
# Their code is too roundabout to tell, but they only reorder tests or treat each by itself.
_TEST_BY_TEST = frozenset(("anyio", "pytest_django", "pytest_randomly", "pytest_sugar"))
_FAILING_NAMES = frozenset(("exit", "exitstatus", "fail", "shouldfail", "testsfailed"))
_COUNTING_NAMES = frozenset(("stats", "getreports"))
_HARMLESS_METHODS = ("append", "remove", "reverse", "sort")
SESSION_END = ("pytest_sessionfinish", "pytest_terminal_summary")
# Only a process with a session of its own gets to these.
_OWN_SESSION_END = ("pytest_runtestloop", "pytest_unconfigure")


def package_of(function: Any) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def foreign(config: pytest.Config, *hooks: str) -> list[Any]:
    """The implementations of these hooks that are neither pytest's own nor ours."""
    callers = (getattr(config.hook, hook) for hook in hooks if hasattr(config.hook, hook))
    found = (one for caller in callers for one in caller.get_hookimpls())
    return [one for one in found if package_of(one.function) not in _ACCOUNTED_FOR]


def _code_below(function: Any) -> Iterator[CodeType]:
    """Of a hook, and of the functions of its package that it calls by name."""
    waiting, seen = [getattr(function, "__func__", function)], set()
    while waiting:
        if isinstance(one := waiting.pop(), FunctionType) and one not in seen:
            seen.add(one)
            yield one.__code__
            called = map(one.__globals__.get, one.__code__.co_names)
            waiting += (other for other in called if package_of(other) == package_of(one))


def _can_fail(function: Any) -> bool:
    return any(
        not _FAILING_NAMES.isdisjoint(code.co_names)
        or any(one.opname == "RAISE_VARARGS" for one in dis.get_instructions(code))
        for code in _code_below(function)
    )


def _is_the_projects(function: Any, project: str) -> bool:
    file = getattr(getattr(function, "__code__", None), "co_filename", "")
    return file.startswith(os.path.join(project, "")) or file.endswith("/conftest.py")


def hook_for_own_session(config: pytest.Config, project: str) -> str:
    """In words, a hook that a forked worker could not run, or only by harming its siblings."""
    for one in foreign(config, "pytest_sessionfinish"):
        if _is_the_projects(one.function, project):  # these tend to clean up
            return "the project's pytest_sessionfinish"
    for hook in _OWN_SESSION_END:
        for one in foreign(config, hook):
            if _can_fail(one.function):
                is_own = _is_the_projects(one.function, project)
                return f"{'the project' if is_own else package_of(one.function)}'s {hook}"
    return ""


def judges_by_reports(config: pytest.Config) -> bool:
    """Whether a hook may fail the session over the results of all tests together."""
    judges = [one.function for one in foreign(config, *SESSION_END, *_OWN_SESSION_END)]
    listeners = {package_of(one.function) for one in foreign(config, "pytest_runtest_logreport")}
    return any(
        package_of(judge) in listeners
        or any(not _COUNTING_NAMES.isdisjoint(code.co_names) for code in _code_below(judge))
        for judge in judges
    )


def _is_the_list(node: ast.AST) -> bool:
    """`items`, or `session.items`, as opposed to the method of a dict."""
    if isinstance(node, ast.Attribute):
        return node.attr == "items" and ast.unparse(node.value).endswith("session")
    return isinstance(node, ast.Name) and node.id == "items"


def _goes_test_by_test(function: Any) -> bool:
    """True if it loops over the tests once at most, and otherwise only rearranges their list."""
    if package_of(function) in _TEST_BY_TEST:
        return True
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return False
    loops = 0
    for parent in nodes:
        for node in ast.iter_child_nodes(parent):
            is_session = isinstance(node, ast.Name) and node.id == "session"
            if is_session and not isinstance(parent, ast.Attribute):
                return False  # whoever gets it can reach the list
            if not _is_the_list(node):
                continue
            if isinstance(parent, ast.For | ast.comprehension) and parent.iter is node:
                loops += 1
            elif isinstance(parent, ast.Subscript):
                if ast.unparse(parent.slice) != ":" or not isinstance(parent.ctx, ast.Store):
                    return False
            elif not (isinstance(parent, ast.Attribute) and parent.attr in _HARMLESS_METHODS):
                return False
    # A counter or a `break` makes a test's fate depend on those before it.
    has_memory = any(isinstance(node, ast.AugAssign | ast.Break) for node in nodes)
    return loops <= 1 and not has_memory and not _can_fail(function)


def hook_for_all_tests(config: pytest.Config) -> str:
    """In words, a hook that might select other tests if it saw only some of the files."""
    for hook in ("pytest_collection_modifyitems", "pytest_collection_finish"):
        for one in foreign(config, hook):
            if not _goes_test_by_test(one.function):
                return f"{package_of(one.function)}'s {hook} looks at all tests together"
    return ""
