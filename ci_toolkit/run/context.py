"""What all the parts of one run share."""

import fnmatch
import itertools
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit.environment.child_hook import JOURNAL_VARIABLE
from ci_toolkit.environment.model import Environment
from ci_toolkit.environment.workspace import Workspace
from ci_toolkit.run.catalog import Catalog
from ci_toolkit.run.inputs import CallerInputs
from ci_toolkit.run.lines.coverage import Coverage
from ci_toolkit.run.livelogs import LiveLogs
from ci_toolkit.run.model import Case
from ci_toolkit.run.native_calls import NativeCalls
from ci_toolkit.run.python_stacks import PythonStacks
from ci_toolkit.run.recorder import Recorder
from ci_toolkit.run.sanitizing import Sanitizing
from ci_toolkit.run.variables import inherited_variables
from ci_toolkit.run.walltime import Deadlines
from ci_toolkit.sanitizer.variables import RuntimeVariables
from ci_toolkit.spec.model import Spec

DEFAULT_TIMEOUT = 600.0
# A project's own limits are for an interpreter that is many times faster.
SLOWDOWN = 20
SHORTEST_STRETCHED_TIMEOUT = 30.0
# One import can take this long, however quick the tests are.
SHORTEST_COLLECTION_TIMEOUT = 30.0
LIVE_FOLDER = "live"


def matches(name: str, glob: str) -> bool:
    """A test's id may hold brackets, which a glob would take for a choice."""
    return name == glob or fnmatch.fnmatchcase(name, glob)


@dataclass
class Context:
    environment: Environment
    workspace: Workspace
    options: Spec
    inputs: CallerInputs
    sanitizing: Sanitizing
    recorder: Recorder
    temporary: Path
    deadlines: Deadlines

    def __post_init__(self) -> None:
        temporary, logs = self.temporary, self.recorder.logs
        self.suite = self.environment.suite
        self.id = uuid.uuid4().hex
        self.budget = self.options.cores
        self.memory_growth_limit = 0  # bytes by which a worker may grow before it is replaced
        self.sanitizer = sanitizer = self.environment.sanitizer
        unscoped = (rule for rule in self.sanitizing.rules if not rule.libraries)
        self._runtime = RuntimeVariables(
            sanitizer, unscoped, temporary, self.environment.symbolizer
        )
        self.journal = temporary / "journal"
        self.journal.touch()
        self.python_stacks = PythonStacks(self.journal)
        self.native_calls = NativeCalls(
            temporary / "calls", Catalog(self.environment.recipe.explore)
        )
        self.coverage = Coverage(
            self.environment, self.workspace.cwd, Path(f"{self.python_stacks.prefix}lines")
        )
        # CPython's own tests are about imports and the GIL, and must find both untouched.
        self._journal_setting = "" if self.suite.kind == "regrtest" else str(self.journal)
        self._numbers = itertools.count(1)
        # Reports are written straight into the run folder, to be there even after SIGKILL. The
        # link spares the runtime whatever characters that folder's path holds.
        (logs / LIVE_FOLDER).mkdir()
        (temporary / LIVE_FOLDER).symlink_to(logs.absolute() / LIVE_FOLDER)

    def new_worker_name(self) -> str:
        return f"w{next(self._numbers)}"

    def live_logs(self, name: str) -> LiveLogs:
        return LiveLogs(self.temporary / LIVE_FOLDER / name, self._journal_setting)

    def variables(self, extra: Mapping[str, str], **sanitizer_options: str) -> dict[str, str]:
        variables = self.environment.variables(inherited_variables())
        # Ids that come from sets must agree between the processes of a run, and between shards.
        variables["PYTHONHASHSEED"] = str(self.options.seed)
        variables[JOURNAL_VARIABLE] = self._journal_setting
        variables |= {**self.suite.env, **self.inputs.passed, **extra}
        paths = [*map(str, self.workspace.python_path), variables.get("PYTHONPATH", "")]
        if any(paths):
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        variables["PWD"] = str(self.workspace.cwd)
        variables["DEBUGINFOD_URLS"] = ""  # or the symbolizer asks the network about each library
        return variables | self.sanitizer_variables(sanitizer_options)

    def sanitizer_variables(self, more: Mapping[str, str], separator: str = " ") -> dict[str, str]:
        return self._runtime.with_options({**self.sanitizing.options, **more}, separator)

    def arguments(self) -> list[str]:
        """The caller's ARGS, with paths into the project pointing at its copy."""
        project = self.environment.project
        if project is None:
            return list(self.options.args)
        return [self._in_copy(word, project) for word in self.options.args]

    def _in_copy(self, word: str, project: Path) -> str:
        path, separator, rest = word.partition("::")
        if not os.path.isabs(path) or not os.path.exists(path):
            return word
        real, root = Path(path).resolve(), project.resolve()
        if real.is_relative_to(root) and (self.workspace.cwd / real.relative_to(root)).exists():
            return f"{real.relative_to(root)}{separator}{rest}"
        return word

    def timeout(self, case: Case) -> float:
        if given := self.options.timeout or self.suite.timeout:
            return given
        if case.declared_timeout > 0:
            return max(case.declared_timeout * SLOWDOWN, SHORTEST_STRETCHED_TIMEOUT)
        return DEFAULT_TIMEOUT

    @property
    def collection_timeout(self) -> float:
        """For each step of collecting, and for a worker's start and exit."""
        return max(self.timeout(Case("")), SHORTEST_COLLECTION_TIMEOUT)

    def weight(self, case: Case) -> int:
        declared = [weight for glob, weight in self.suite.weights.items() if matches(case.id, glob)]
        return case.weight * max(declared, default=1)
