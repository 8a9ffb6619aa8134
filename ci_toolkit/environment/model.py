"""What the runner is given: a ready environment, held in the cache for as long as it is used."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit.recipe.schema import Recipe, Suite
from ci_toolkit.records import EnvironmentRecord, NativeModule
from ci_toolkit.sanitizer.description import DEFAULT, Sanitizer
from ci_toolkit.sanitizer.suppressions import SuppressionFile

NATIVE_MODULE = "_ci_toolkit_native"
# In site-packages. Without `.so`, it is not listed among the native modules that tests may load.
PRELOADED_LIBRARY = "_ci_toolkit.preload"
PLUGIN_BYTECODE = "share/ci-toolkit/bytecode"  # in the prefix
_CERTIFICATES = "ssl/cacert.pem"
_TERMINFO_FOLDERS = "/etc/terminfo:/lib/terminfo:/usr/share/terminfo"


@dataclass(frozen=True)
class Environment:
    record: EnvironmentRecord
    lock: str  # JSON, as `--lock` reads it
    recipe: Recipe  # the target's
    suite_name: str
    suite: Suite

    # A whole installation, no virtual environment. It is a cache entry: never write into it.
    prefix: Path
    site_packages: Path
    python: Path
    # The same interpreter without our additions, and without the runtime if that can be left out.
    # It is several times faster, and no verdict may rest on it.
    build_python: Path
    symbolizer: Path | None
    launcher: tuple[str, ...]  # put before any instrumented program, such as `setarch -R`

    native_files: Mapping[Path, NativeModule]
    linked_by_others: frozenset[str]  # names of the libraries that all but the target link
    linked_by_target: frozenset[str]
    source_roots: Mapping[str, Path]  # a folder that debug information names -> where it is now
    suppression_files: tuple[SuppressionFile, ...]
    scratch: Path  # for derived files that may outlive a run; pruning may empty it between runs

    project: Path | None  # the user's folder, if the target is a project
    source: Path | None  # the target's source with its tests, if the suite runs in it
    target_files: Path | None  # site-packages with the target's own wheel alone, if it has one
    notes: tuple[str, ...]  # for every report
    problems: tuple[str, ...]  # any of these makes a run incomplete
    left_out: tuple[str, ...]  # test files that the detected selection passes over
    tools: tuple[Path, ...] = ()  # folders with compilers and build tools for the tests
    spare_tools: tuple[Path, ...] = ()  # with `make` and the like, in case the machine has none
    archer: Path | None = None  # where instrumented code uses OpenMP
    sanitizer: Sanitizer = DEFAULT
    without_tests: str = ""  # what to say if none is collected, where the project shows none

    @property
    def is_sanitized(self) -> bool:
        """False on the plain interpreter, whose `_ci_toolkit_native` is `plain_native.py`."""
        return self.record.is_sanitized

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        """`base` with this interpreter first on PATH, its GIL off, and no other Python's paths."""
        foreign = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "PYTHONPYCACHEPREFIX")
        variables = {name: value for name, value in base.items() if name not in foreign}
        machines = base.get("PATH", "/usr/bin:/bin")
        folders = (*self.tools, self.prefix / "bin", machines, *self.spare_tools)
        variables["PATH"] = ":".join(map(str, folders))
        variables["PYTHON_GIL"] = "0"
        variables["PYTHONNOUSERSITE"] = "1"
        # Neither the cache entry nor the user's checkout may be written to.
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
        if (self.prefix / _CERTIFICATES).exists():
            # conda-forge's libraries would look for these where they were never installed.
            variables.setdefault("SSL_CERT_FILE", str(self.prefix / _CERTIFICATES))
            variables.setdefault("TERMINFO_DIRS", _TERMINFO_FOLDERS)
        if self.archer:
            variables["OMP_TOOL_LIBRARIES"] = str(self.archer)
        return variables
