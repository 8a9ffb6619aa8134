"""What the builds of a wheel and of a library share: one attempt, watched and diagnosed."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.build.compiling.files_read import files_read
from ci_toolkit.build.compiling.logs import StepFailed
from ci_toolkit.build.compiling.scripts import keep_suppressions, recipe_variables
from ci_toolkit.build.compiling.trace import Trace
from ci_toolkit.build.compiling.unchecked_code import COUNTERS_OBJECT, UncheckedCode
from ci_toolkit.build.compiling.workdir import TRACE_FOLDER, Workdir
from ci_toolkit.build.elf import NativeFile, shared_libraries
from ci_toolkit.build.layout import keep_sources
from ci_toolkit.build.outcome import Outcome, write_outcome
from ci_toolkit.build.planning.file_states import UNWATCHED, states_of
from ci_toolkit.build.recovery.attempts import Attempt
from ci_toolkit.build.recovery.diagnosis import Diagnosis, diagnose
from ci_toolkit.build.recovery.failures import Failure, failure_key
from ci_toolkit.build.steps import Step
from ci_toolkit.build.toolchain import COUNTERS
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.trees import fresh_folder, link_tree, walk
from ci_toolkit.conventions import BUILD_FOLDER, SOURCE_ROOT


class RecipeBuild(ABC):
    def __init__(
        self, context: BuildContext, step: Step, built: Mapping[str, Entry], work: Path
    ) -> None:
        self._context, self._step, self._built, self._work = context, step, built, work
        self._key = failure_key(step)
        self._attempt = context.attempts.get(self._key, Attempt())
        self._changes = list(self._attempt.notes(step.name))  # from the plain build, in words
        self._source, self._prefix = work / "src", work / "env"
        self._trace = Trace(work / TRACE_FOLDER)
        self._inputs = {**step.wanted.inputs, "attempt": repr(self._attempt)}
        self._workdir = Workdir(step, work, self._inputs)
        self._files: list[str] = []  # of the source, before the build
        self._began = time.time()
        is_again = self._key in context.attempts
        self._log = context.log(step.wanted, hint=step.recipe.build.hint, append=is_again)
        self._log.hide(recipe_variables(step))

    @abstractmethod
    def _make(self, entry: Path) -> None:
        """Leaves in the entry's `tree` what the recipe installs."""

    def _recompile(self, entry: Path) -> bool:
        """Does the same with only the last build's compiler commands, if those are enough."""
        return False

    def _judge(self, libraries: Sequence[NativeFile], unchecked: UncheckedCode) -> Outcome:
        """What is particular to this kind of build. May still find that it failed."""
        return Outcome()

    def run(self, entry: Path) -> None:
        step, log = self._step, self._log
        log.phase("preparing the source and the build requirements")
        with self._workdir.kept_for_the_next(lambda: self._files_read):
            try:
                if not self._recompile(entry):
                    self._workdir.prepare()
                    found = walk(self._source)
                    self._files = [at for at, _ in found if not at.startswith(BUILD_FOLDER)]
                    fresh_folder(self._prefix)
                    self._make(entry)
            except StepFailed as error:
                raise self._failure(self._diagnose(), error.reason) from None
            log.phase("checking what was compiled")
            libraries = list(shared_libraries(entry / "tree"))
            unchecked = UncheckedCode(self._source, self._files, self._trace)
            outcome = self._judge(libraries, unchecked)
            common = {
                "outside": self._files_read | outcome.outside,
                "blind": tuple(unchecked.blind_objects(libraries)),
                "notes": (*(self._changes if libraries else ()), *outcome.notes),
            }
            write_outcome(entry, outcome.model_copy(update=common))
            log.phase("saving the sources")
            keep_suppressions(step, self._source, entry / "tree")
            if libraries or step.recipe.build.library:
                keep_sources(self._source, entry / "src")
            log.phase("done")

    def _diagnose(self) -> Diagnosis:
        finder, unanswered = self._context.package_finder, self._trace.unanswered_modules()
        return diagnose(self._log.output(), self._step.series, finder, self._source, unanswered)

    def _failure(self, diagnosis: Diagnosis, reason: str = "") -> Failure:
        error = self._log.failure(diagnosis.fact or reason, diagnosis.advice)
        if pin := self._step.requirement:
            error.message = f"{pin} has no wheel for this Python. {error.message}"
        if self._attempt.fresh_cython:
            error.hint = "\n".join([*self._changes, error.hint])
        return Failure(error, diagnosis, self._key, self._step)

    def _refusal(self, fact: str, advice: str = "", packages: Sequence[str] = ()) -> Failure:
        """For a cause that is known without the build's output."""
        return self._failure(Diagnosis(fact=fact, advice=advice, packages=tuple(packages)))

    @cached_property
    def _files_read(self) -> dict[str, str]:
        """Unwatched, a release is still trusted: only a local folder knows of this machine."""
        context, source = self._context, self._step.source
        is_unknown = not self._trace.was_watched and source and source.folder
        known = files_read(self._trace, context.store.root, self._compiler, self._began)
        return known | states_of([UNWATCHED] if is_unknown else [])

    @property
    def _compiler(self) -> Path:
        return self._context.toolchain.cc

    @cached_property
    def _watched(self) -> tuple[str, ...]:
        return self._trace.watched_by(self._context.watcher())

    def _run(self, variables: Mapping[str, str], doing: str, command: Sequence[str]) -> None:
        self._log.run([*self._watched, *command], env=variables, cwd=self._source, doing=doing)

    def _link(self, steps: Sequence[Step]) -> None:
        for step in steps:
            link_tree(self._built[step.key].tree, self._prefix)

    def _counting_flags(self) -> list[str]:
        """For any recipe, since what one run needs as a dependency is another's target."""
        counters = self._trace.folder / COUNTERS_OBJECT  # kept as long as the objects that call it
        if not counters.exists():
            counters.parent.mkdir(exist_ok=True)
            command = (self._context.toolchain.cc, "-O2", "-fPIC", "-c", COUNTERS, "-o", counters)
            self._log.run(command, env={}, cwd=self._work, doing="preparing the compiler")
        flags = ["-fsanitize-coverage=bb,no-prune,trace-pc-guard,pc-table"]
        return [*flags, "-Xlinker", str(counters)]

    def _variables(self, renamed: Mapping[Path, str], own: Mapping[str, str]) -> dict[str, str]:
        step, prefix = self._step, self._prefix
        cflags = [*step.recipe.build.cflags, *self._attempt.cflags, *self._counting_flags()]
        found = {}
        if step.libraries:
            # Tests find them through the interpreter's RPATH, wherever a module has been copied
            # to. The loader ignores that for a module with a RUNPATH, so those become one too.
            cflags += [f"-I{prefix}/include", f"-L{prefix}/lib", "-Wl,--disable-new-dtags"]
            found["PKG_CONFIG_PATH"] = f"{prefix}/lib/pkgconfig:{prefix}/share/pkgconfig"
            found["CMAKE_PREFIX_PATH"] = str(prefix)
            renamed = {prefix / "include": f"{SOURCE_ROOT}/libraries/include", **renamed}
        renamed = {**renamed, self._source: f"{SOURCE_ROOT}/{step.name}"}
        variables = self._context.compiler_variables(
            self._work,
            cflags=cflags,
            renamed=renamed,
            source=self._source,
            with_system=step.uses_system,
        )
        programs = [str(self._work / "bin"), str(prefix / "bin"), *self._context.search_path]
        variables |= {"PATH": os.pathsep.join(programs), **found, **own, **self._attempt.variables}
        return variables | recipe_variables(step) | self._trace.variables()
