"""Builds a wheel on the plain interpreter, and fails if it turns out to have native code."""

import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from ci_toolkit.build.compiling import shims, watch_python
from ci_toolkit.build.compiling.scripts import recipe_variables
from ci_toolkit.build.compiling.unchecked_code import UncheckedCode
from ci_toolkit.build.compiling.wheels import WheelBuild
from ci_toolkit.build.elf import NativeFile
from ci_toolkit.build.outcome import Outcome
from ci_toolkit.build.recovery.diagnosis import Diagnosis

_WATCHER = "_ci_toolkit_watch"


class PureWheelBuild(WheelBuild):
    @cached_property
    def _watched(self) -> tuple[str, ...]:
        site = self._env.site_packages
        self._trace.folder.mkdir(exist_ok=True)
        shutil.copyfile(watch_python.__file__, site / f"{_WATCHER}.py")
        (site / f"{_WATCHER}.pth").write_text(f"import {_WATCHER}\n")
        return "/usr/bin/env", f"{watch_python.LOG_VARIABLE}={self._trace.touched}"

    @property
    def _compiler(self) -> Path:
        return self._work / "bin" / "cc"

    def _variables(self, renamed: Mapping[Path, str], own: Mapping[str, str]) -> dict[str, str]:
        variables = self._context.compiler_variables(self._work, renamed={})
        programs = [str(self._work / "bin"), str(self._prefix / "bin"), *os.get_exec_path()]
        return {
            **variables,
            "PATH": os.pathsep.join(programs),
            **own,
            **recipe_variables(self._step),
        }

    def _diagnose(self) -> Diagnosis:
        if shims.was_compiler_called(self._work / "bin"):
            return Diagnosis(fact="it calls a compiler", has_native_code=True)
        return super()._diagnose()

    def _judge(self, libraries: Sequence[NativeFile], unchecked: UncheckedCode) -> Outcome:
        # A build may well go on without an optional extension.
        if libraries or shims.was_compiler_called(self._work / "bin"):
            raise self._failure(Diagnosis(fact="it has native code", has_native_code=True))
        return super()._judge(libraries, unchecked)
