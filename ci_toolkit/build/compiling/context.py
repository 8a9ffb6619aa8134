"""What every build command is run with: its variables, its compiler and its interpreter."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_toolkit.build.compiling import shims
from ci_toolkit.build.compiling.logs import StepLog
from ci_toolkit.build.layout import PLACEHOLDER_PREFIX, Installation
from ci_toolkit.build.plain_python import NeedsSanitizer
from ci_toolkit.build.planning.keys import toolchain_inputs
from ci_toolkit.build.planning.planner import Resolvers
from ci_toolkit.build.recovery.attempts import Attempt
from ci_toolkit.build.recovery.missing_packages import PackageFinder
from ci_toolkit.build.steps import Step
from ci_toolkit.build.toolchain import Toolchain
from ci_toolkit.cache.keys import KeyInputs, file_digest
from ci_toolkit.cache.store import Kind, Store, Wanted
from ci_toolkit.cache.trees import walk
from ci_toolkit.conventions import SOURCE_ROOT
from ci_toolkit.sanitizer.description import QUIET_VARIABLES
from ci_toolkit.shipped import NATIVE
from ci_toolkit.sources.uv import network_variables

INTERPRETER_HEADERS = f"{SOURCE_ROOT}/cpython/Include"

_WATCHER = NATIVE / "tools" / "watch_files.c"
# Where other toolchains are, and nothing about how they compile.
_LOCATIONS = ("CARGO_HOME", "RUSTUP_HOME", "JAVA_HOME", "USER")
_MODULES_WORTH_A_PROCESS = 50  # a pool takes a second to start
_COMPILE = """
import compileall, py_compile, re, sys
folder, prefix, placeholder, skip, jobs = sys.argv[1:]
compileall.compile_dir(
    folder, quiet=2, force=True, workers=int(jobs), stripdir=prefix, prependdir=placeholder,
    rx=re.compile(f"^{re.escape(folder)}.*({skip})"),
    invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
)
"""


@dataclass(frozen=True)
class BuildContext:
    resolvers: Resolvers
    launcher: tuple[str, ...]
    attempts: Mapping[str, Attempt] = field(default_factory=dict)
    slots: Path | None = None

    @property
    def store(self) -> Store:
        return self.resolvers.store

    @property
    def toolchain(self) -> Toolchain:
        if self.resolvers.toolchain is None:
            raise NeedsSanitizer("its build needs a compiler")
        return self.resolvers.toolchain

    @property
    def is_sanitized(self) -> bool:
        return self.resolvers.is_sanitized

    @property
    def search_path(self) -> list[str]:
        return self.toolchain.search_path() if self.is_sanitized else os.get_exec_path()

    @property
    def package_finder(self) -> PackageFinder:
        return PackageFinder(self.store, self.toolchain.major if self.is_sanitized else "")

    @property
    def jobs(self) -> int:
        return self.resolvers.options.cores

    def wanted(self, name: str, kind: Kind, needs: Iterable[Step], inputs: KeyInputs) -> Wanted:
        """An entry that our compiler makes on top of these steps."""
        steps = {f"needed {step.name}": step.key for step in needs}
        return Wanted(name, kind, {**toolchain_inputs(self.resolvers.toolchain), **steps, **inputs})

    def log(self, wanted: Wanted, label: str = "", hint: str = "", append: bool = False) -> StepLog:
        path = self.store.logs / f"{wanted.name}-{wanted.key[:12]}.log"
        return StepLog(
            label or wanted.name, path, self.store.progress, self.launcher, hint=hint, append=append
        )

    def watcher(self) -> Path:
        """The program that records which files a command touches."""
        toolchain = self.toolchain
        inputs = {**toolchain.key_inputs(), "source": file_digest(_WATCHER)}
        wanted = Wanted("watcher", "tool", inputs)
        linker = ("-fuse-ld=lld", f"--ld-path={toolchain.linker}")
        command = [str(toolchain.cc), "-O2", *linker, str(_WATCHER), "-o", "watch_files"]
        entry, _ = self.store.obtain(
            wanted, lambda at: self.log(wanted).run(command, env={}, cwd=at, doing="compiling")
        )
        return entry.path / "watch_files"

    def compiler_variables(
        self,
        work: Path,
        *,
        cflags: Sequence[str] = (),
        renamed: Mapping[Path, str],
        source: Path | None = None,
        with_system: bool = True,
        for_interpreter: bool = False,
    ) -> dict[str, str]:
        """Built from nothing, so that the caller's CFLAGS and the like cannot reach a build."""
        toolchain, programs = self.resolvers.toolchain, work / "bin"
        variables = network_variables()
        variables |= {name: os.environ[name] for name in _LOCATIONS if name in os.environ}
        variables |= {
            "PATH": os.pathsep.join([str(programs), *self.search_path]),
            "LANG": "C.UTF-8",
            "PYTHONNOUSERSITE": "1",
            "PYTHONUNBUFFERED": "1",
            "GIT_CEILING_DIRECTORIES": str(work),
            "JOBS": str(self.jobs),
        }
        if toolchain is None:
            shims.write_refusing_compilers(programs)
            return variables | {"CC": "cc", "CXX": "c++"}
        cflags = [*cflags, *(toolchain.system_flags() if with_system else [])]
        shims.write_compilers(
            programs,
            toolchain,
            cflags=cflags,
            renamed=renamed,
            source=source,
            for_interpreter=for_interpreter,
        )
        cc, cxx = shims.compiler_names(toolchain)
        return variables | {
            **shims.past_the_shim(toolchain),
            **toolchain.variables(with_system=with_system),
            "CC": cc,
            "CXX": cxx,
            **QUIET_VARIABLES,
            "CMAKE_BUILD_PARALLEL_LEVEL": str(self.jobs),
            "CI_TOOLKIT_SLOTS": str(self.slots or ""),
            "CCACHE_DIR": str(self.store.shared_folder("ccache")),
            "CCACHE_COMPILERCHECK": f"string:{toolchain.digest}",
            "CCACHE_DEPEND": "1",
            # Every file is new in a fresh copy, and nothing edits that copy during a build.
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,time_macros",
        }

    def compile_bytecode(
        self, log: StepLog, python: Path, part: Installation, folder: Path, *, skip: str
    ) -> None:
        """Entries never change, so their bytecode is never checked against times or sources."""
        modules = sum(path.endswith(".py") for path, _ in walk(folder))
        if not modules:
            return
        workers = min(self.jobs, math.ceil(modules / _MODULES_WORTH_A_PROCESS))
        arguments = map(str, (folder, part.prefix, PLACEHOLDER_PREFIX, skip, workers))
        log.run(
            [python, "-B", "-Wignore", "-c", _COMPILE, *arguments],
            env={**QUIET_VARIABLES, "LANG": "C.UTF-8"},
            cwd=part.prefix,
            doing="compiling bytecode",
        )
