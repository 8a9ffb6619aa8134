"""Every private name of other people's code that the agent relies on.

Whoever needs a package calls its `check` before any test runs. A name that is missing, then or at
any later use, stops the run. Nothing is imported here until it is checked or used.
"""

import functools
import importlib
import re
import sys
from typing import Any, NoReturn

from .channel import host


class Package:
    def __init__(self, name: str, supported: str, distribution: str | None = None) -> None:
        self._name, self._supported = name, supported
        self._distribution = name if distribution is None else distribution  # empty: Python's own
        self.names: list[Name] = []

    @functools.cached_property
    def version(self) -> str:
        if not self._distribution:
            return sys.version.split()[0]
        metadata = importlib.import_module("importlib.metadata")
        return next((d.version for d in metadata.distributions(name=self._distribution)), "?")

    def check(self, **owners: object) -> None:
        """Looks up the names in modules, and those in these objects."""
        for name in self.names:
            if name.module or name.owner in owners:
                name.get(owners.get(name.owner))

    def lacks(self, name: str) -> NoReturn:
        host.give_up(
            f"{self._name} {self.version} has no {name}, which the runner needs. "
            f"It supports {self._name} {self._supported}."
        )


class Name:
    """`module:a.b` is in a module, and `owner.a.b` in the object that is passed.

    Releases before `since` are known to do without it. There it reads as None, and is not set.
    """

    def __init__(self, package: Package, path: str, since: tuple[int, ...] = ()) -> None:
        self._package, self._path, self._since = package, path.replace(":", "."), since
        self.module, _, attributes = path.rpartition(":")
        *self._steps, self.attribute = attributes.split(".")
        self.owner = "" if self.module else self._steps.pop(0)
        self._imported: object = None  # kept, because tests may change sys.modules
        package.names.append(self)

    def _holder(self, owner: object) -> object:
        """The object that has the attribute, or None."""
        try:
            if self.module:
                owner = self._imported = self._imported or importlib.import_module(self.module)
            holder = functools.reduce(getattr, self._steps, owner)
        except (ImportError, AttributeError):
            return None
        return holder if hasattr(holder, self.attribute) else None

    def _required_holder(self, owner: object) -> object:
        if (holder := self._holder(owner)) is None:
            release = tuple(map(int, re.findall(r"\d+", self._package.version)))
            if not () < release < self._since:
                self._package.lacks(self._path)
        return holder

    def is_in(self, owner: object) -> bool:
        return self._holder(owner) is not None

    def get(self, owner: object = None) -> Any:
        holder = self._required_holder(owner)
        return None if holder is None else getattr(holder, self.attribute)

    def set(self, value: object, owner: object = None) -> None:
        if (holder := self._required_holder(owner)) is not None:
            setattr(holder, self.attribute, value)


_PYTHONS = "3.13 and 3.14"
PYTHON = Package("Python", _PYTHONS, "")
IS_GIL_ENABLED = Name(PYTHON, "sys:_is_gil_enabled")
FIX_FILENAME = Name(PYTHON, "_imp:_fix_co_filename")
RUN_EXIT_HANDLERS = Name(PYTHON, "atexit:_run_exitfuncs")
CLEAR_EXIT_HANDLERS = Name(PYTHON, "atexit:_clear")
SHUT_DOWN_THREADS = Name(PYTHON, "threading:_shutdown")
FOREIGN_THREAD = Name(PYTHON, "threading:_DummyThread")
WARNING_FILTERS = Name(PYTHON, "warnings:_get_filters", since=(3, 14))
THREAD_OBJECTS = Name(PYTHON, "threading:_dangling")

UNITTEST = Package("unittest", _PYTHONS, "")
SUBTEST = Name(UNITTEST, "unittest.case:_SubTest")
METHOD_NAME = Name(UNITTEST, "test._testMethodName")
CLASS_FAILED = Name(UNITTEST, "test._classSetupFailed")
MEMBERS = Name(UNITTEST, "suite._tests")
SET_UP_MODULE = Name(UNITTEST, "suite._handleModuleFixture")
SET_UP_CLASS = Name(UNITTEST, "suite._handleClassSetUp")
TEAR_DOWN_CLASS = Name(UNITTEST, "suite._tearDownPreviousClass")
TEAR_DOWN_MODULE = Name(UNITTEST, "suite._handleModuleTearDown")
PREVIOUS_CLASS = Name(UNITTEST, "result._previousTestClass")
MODULE_FAILED = Name(UNITTEST, "result._moduleSetUpFailed")
FORMAT_ERROR = Name(UNITTEST, "result._exc_info_to_string")

REGRTEST = Package("regrtest", _PYTHONS, "")
PARSE_ARGUMENTS = Name(REGRTEST, "test.libregrtest.main:_parse_args")
MAIN_CLASS = Name(REGRTEST, "test.libregrtest.main:Regrtest")
LOAD_AND_RUN = Name(REGRTEST, "test.libregrtest.single:_load_run_test")
RUN_SUITE = Name(REGRTEST, "test.libregrtest.single:_run_suite")

PYTEST = Package("pytest", "7.0 to 9.2")
REWRITE_FILE = Name(PYTEST, "_pytest.assertion.rewrite:_rewrite_test")
REWRITE_TREE = Name(PYTEST, "_pytest.assertion.rewrite:rewrite_asserts")
CACHES_BY_HASH = Name(PYTEST, "_pytest.assertion.rewrite:_fix_code_filename", since=(9, 2))
BY_KEYWORD = Name(PYTEST, "_pytest.mark:deselect_by_keyword")
BY_MARK = Name(PYTEST, "_pytest.mark:deselect_by_mark")
BY_OPTION = Name(PYTEST, "_pytest.main:pytest_collection_modifyitems")
COLLECTIONS = Name(PYTEST, "_pytest.unraisableexception:gc_collect_iterations_key", since=(9,))
RAISE_UNRAISABLE = Name(PYTEST, "_pytest.unraisableexception:collect_unraisable", since=(8, 4))
UNCONFIGURE = Name(PYTEST, "config._ensure_unconfigure")
TEMPORARY_FOLDERS = Name(PYTEST, "Config._tmp_path_factory")  # unless its plugin is off
BASE_FOLDER = Name(PYTEST, "tmp_path_factory._basetemp")
TEAR_DOWN = Name(PYTEST, "session._setupstate.teardown_exact")
SHOULD_FAIL = Name(PYTEST, "session._shouldfail", since=(8,))
SHOULD_STOP = Name(PYTEST, "session._shouldstop", since=(8,))
FIXTURES = Name(PYTEST, "item._fixtureinfo.name2fixturedefs")
ARGUMENT_NAMES = Name(PYTEST, "item._fixtureinfo.argnames")
NEW_REQUEST = Name(PYTEST, "item._initrequest")
FINALIZERS = Name(PYTEST, "fixture._finalizers")
AUTOUSE = Name(PYTEST, "fixture._autouse", since=(8, 4))

RUN_PARALLEL, PARALLEL_PLUGIN = Package("pytest-run-parallel", "0.5 to 0.10"), "_run-parallel"
WRAP_IN_THREADS = Name(RUN_PARALLEL, "pytest_run_parallel.plugin:wrap_function_parallel")
ITERATIONS = Name(RUN_PARALLEL, "pytest_run_parallel.utils:get_num_iterations")
THREAD_COUNTS = Name(RUN_PARALLEL, "plugin.run_in_parallel")
UNSAFE_REASONS = Name(RUN_PARALLEL, "plugin.thread_unsafe")

PYTEST_COV, COV_PLUGIN = Package("pytest-cov", "4 to 7"), "_cov"
COV_CONTROLLER = Name(PYTEST_COV, "plugin.cov_controller")
COV_PID = Name(PYTEST_COV, "plugin.pid")
COV_LIMIT = Name(PYTEST_COV, "plugin.options.cov_fail_under")
COV_REPORTS = Name(PYTEST_COV, "plugin.options.cov_report")
COV_TOTAL = Name(PYTEST_COV, "plugin.cov_total")
COV_TABLE = Name(PYTEST_COV, "plugin.cov_report")

COVERAGE = Package("coverage", "7")
DATA_SUFFIX = Name(COVERAGE, "coverage._data._suffix")
TRACES_THREADS = Name(COVERAGE, "coverage._collector.threading")
WARN_NO_DATA = Name(COVERAGE, "coverage._warn_no_data")
WARN_UNIMPORTED = Name(COVERAGE, "coverage._warn_unimported_source")

DEFAULT_TIMEOUT = Name(Package("pytest-timeout", "2"), "config._env_timeout")
TEST_SETTINGS = Name(Package("hypothesis", "6"), "test._hypothesis_internal_use_settings")
SNAPSHOT_MERGER = Name(Package("syrupy", "4 to 8"), "syrupy:DeferXDist")
_RERUNS = Package("pytest-rerunfailures", "up to 16")
SERVES_XDIST = Name(_RERUNS, "pytest_rerunfailures:HAS_PYTEST_HANDLECRASHITEM", since=(10, 2))
