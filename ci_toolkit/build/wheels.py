"""Builds a recipe's wheel, through its PEP 517 back end or its script, and installs it."""

import functools
import os
import re
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ci_toolkit.build import export, shims
from ci_toolkit.build.attempts import Attempt, as_options
from ci_toolkit.build.causes import Cause, compile_errors, find_cause
from ci_toolkit.build.context import INTERPRETER_HEADERS, BuildContext
from ci_toolkit.build.elf import shared_libraries
from ci_toolkit.build.files_read import states_of
from ci_toolkit.build.gaps import Gaps
from ci_toolkit.build.layout import Installation, keep_sources
from ci_toolkit.build.libraries import finding_variables, linking_flags
from ci_toolkit.build.logs import StepFailed
from ci_toolkit.build.outcome import Outcome, write_outcome
from ci_toolkit.build.packages import host_package, install, package_layer
from ci_toolkit.build.scripts import keep_suppressions, recipe_variables, run_script
from ci_toolkit.build.steps import Step
from ci_toolkit.build.suffixes import EXTENSION_SOURCES
from ci_toolkit.build.workdir import forget_build, further_requirements, source_tree, trace_of
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.trees import fresh_folder, link_tree, walk
from ci_toolkit.conventions import BUILD_FOLDER, SOURCE_ROOT
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.recipe.metadata import optional_text
from ci_toolkit.recipe.setup_script import variables_read
from ci_toolkit.sources.requirements import Pinned, applicable, name_of
from ci_toolkit.sources.resolving import is_version
from ci_toolkit.sources.uv import uv_variables
from ci_toolkit.wording import listed

_ASIDE = re.compile(r"(^|/)(\.[^/]*|tests?|docs?|examples?|bench\w*|tools|scripts|fuzz\w*)/")
_FELL_BACK = "it fell back to a pure-Python wheel"
_ONLY_PURE = (
    "{} was built as pure Python, since its build fails with the variables of its cibuildwheel "
    "settings. The cache's log {} has the error."
)
_IF_MEANT = "If the project has no extension, set `build: {native: false}` in ci-toolkit.yaml."


def _switches(source: Path) -> str:
    if not (names := variables_read(optional_text(source / "setup.py"))):
        return ""
    return (
        f"Its setup.py reads {listed(names, limit=8)}. If a variable switches the extension on, "
        f"set it as in --build-env {names[0]}=1."
    )


class WheelBuild:
    def __init__(self, context: BuildContext, step: Step, built: Mapping[str, Entry]) -> None:
        self._context = context
        self._step = step
        self._built = built
        self._python = step.needs[0]
        self._interpreter = Installation(built[self._python.key].tree, step.series)
        self._backend = known_packages().backend(step.metadata.backend)
        self._log = context.log(step.wanted, hint=step.recipe.build.hint)
        self._may_be_pure = False

    def run(self, entry: Path) -> None:
        """Tries what may help. If nothing does, the plainest attempt's failure is told."""
        step, log = self._step, self._log
        log.hide(recipe_variables(step))
        attempt: Attempt | None = Attempt()
        failure = None
        with self._context.store.workspace(step.name) as work:
            while attempt:
                try:
                    return self._build(work, fresh_folder(entry), attempt)
                except StepFailed as error:
                    output, source = log.whole_output(), work / "src"
                    explained = self._explained(error, work)
                    if explained.packages:
                        raise explained from None
                    if not attempt.variables:
                        self._context.resolvers.refusals.add(step.key, output, step.series, source)
                    failure = failure if failure and attempt.variables else explained
                    errors = list(compile_errors(output, source))
                    attempt = attempt.after(errors, step.released_with)
                    if attempt:
                        log.start_over("trying again, with other variables or flags")
                        forget_build(work)
            if failure and self._may_be_pure:
                forget_build(work)
                return self._build(work, fresh_folder(entry), Attempt(), is_last=True)
        assert failure
        raise failure

    def _cause(self, work: Path) -> Cause:
        output, unanswered = self._log.whole_output(), trace_of(work).unanswered_modules()
        return find_cause(output, work / "src", self._step.series, self._context, unanswered)

    def _explained(self, error: StepFailed, work: Path) -> StepFailed:
        cause, log = self._cause(work), self._log
        if error.reason != _FELL_BACK:
            if error.step:  # it knows its cause
                return error
            return log.failure(cause.fact or error.reason, cause.step, cause.packages)
        if cause.fact and cause.step:
            return log.failure(f"{cause.fact}, so {_FELL_BACK}", cause.step, cause.packages)
        if cause.fact:
            return log.failure(f"{cause.fact}, so {_FELL_BACK}", _switches(work / "src"))
        steps = (cause.step, _switches(work / "src"), _IF_MEANT)
        return log.failure(
            f"its source has native code, but {_FELL_BACK}", " ".join(filter(None, steps))
        )

    def _build(self, work: Path, entry: Path, attempt: Attempt, *, is_last: bool = False) -> None:
        step, log = self._step, self._log
        wheels = fresh_folder(entry / "wheels")
        log.phase("preparing the source and the build requirements")
        began, trace = time.time(), trace_of(work)
        files_read = functools.cache(lambda: self._context.files_read(step, trace, began))
        with source_tree(step, work, files_read) as source:
            files = [path for path, _ in walk(source) if not path.startswith(BUILD_FOLDER)]
            env = self._environment(work / "env")
            variables = self._variables(work, source, env, attempt) | trace.variables()
            if step.recipe.build.script:
                self._run_script(work, source, variables | {"WHEELS": str(wheels)})
            else:
                self._run_backend(work, source, env, variables, wheels)
            self._install(sorted(wheels.glob("*.whl")), entry)
            libraries = list(shared_libraries(entry / "tree"))
            if not libraries and not is_last:
                self._judge_pure_wheel(files, attempt)
            log.phase("checking what was compiled")
            gaps = Gaps(source, files, trace)
            not_built = tuple(sorted(gaps.not_built(log.whole_output())))
            cause = self._cause(work) if not_built else Cause()
            outcome = Outcome(
                # Once a file that it did without is there, the build is out of date.
                outside=files_read() | states_of(one.path for one in cause.missing),
                blind=tuple(gaps.blind_objects(libraries)),
                not_built=not_built,
                why_not_built=f"The cause: {cause.fact}. {cause.step}".strip()
                if cause.fact
                else "",
                lacks=cause.packages,
                notes=(
                    *(attempt.notes(step.name) if libraries else ()),
                    *([_ONLY_PURE.format(step.name, log.path.name)] if is_last else ()),
                    *self._unused_switches(source, attempt, libraries),
                ),
            )
            write_outcome(entry, outcome)
            log.phase("saving the sources")
            keep_suppressions(step, source, entry / "tree")
            if libraries:
                keep_sources(source, entry / "src")
            log.phase("done")

    def _judge_pure_wheel(self, files: Sequence[str], attempt: Attempt) -> None:
        if self._expects_native(files):
            raise self._log.failure(_FELL_BACK)
        # A variable may have Cython or mypyc compile plain Python.
        untried = self._step.released_with and not attempt.variables
        if untried and self._step.recipe.build.native is None and not self._backend.pure:
            self._may_be_pure = True
            raise self._log.failure(_FELL_BACK)

    def _unused_switches(
        self, source: Path, attempt: Attempt, libraries: Sequence[object]
    ) -> Iterator[str]:
        name, script = self._step.name, optional_text(source / "setup.py")
        read = variables_read(script)
        unused = {k: v for k, v in self._step.released_with.items() if k in read}
        if unused and not attempt.variables:
            yield (
                f"The released wheels of {name} are built with variables that this build did not "
                f"need. To have them too, add {as_options(unused)}."
            )
        elif (
            read
            and not libraries
            and "ext_modules" in script
            and self._step.recipe.build.native is None
        ):
            yield f"{name} was built as pure Python. {_switches(source)}"

    def _expects_native(self, files: Sequence[str]) -> bool:
        if (declared := self._step.recipe.build.native) is not None:
            return declared
        sources = (path for path in files if path.endswith(EXTENSION_SOURCES))
        return not self._backend.pure and any(not _ASIDE.search(path) for path in sources)

    def _layer(self, pinned: Sequence[Pinned]) -> Path:
        label = self._step.name
        return package_layer(self._context, self._python, self._interpreter, pinned, label).tree

    def _environment(self, prefix: Path) -> Installation:
        """The fast interpreter with the build requirements, always at the same path."""
        env = Installation(fresh_folder(prefix), self._interpreter.series)
        link_tree(self._interpreter.prefix, prefix)
        if self._step.build_requirements:
            link_tree(self._layer(self._step.build_requirements), prefix)
        for needed in (*self._step.build_needs, *self._step.libraries):
            link_tree(self._built[needed.key].tree, prefix)
        if env.noop_python.exists():
            env.noop_python.replace(env.python)
        return env

    def _variables(
        self, work: Path, source: Path, env: Installation, attempt: Attempt
    ) -> dict[str, str]:
        step, programs = self._step, work / "bin"
        renamed = (
            {env.prefix / "include": f"{SOURCE_ROOT}/libraries/include"} if step.libraries else {}
        )
        renamed |= {
            env.site_packages: f"{SOURCE_ROOT}/site-packages",
            env.include: INTERPRETER_HEADERS,
            source: f"{SOURCE_ROOT}/{step.name}",
        }
        cflags = (*step.recipe.build.cflags, *attempt.cflags, *linking_flags(step, env.prefix))
        variables = self._context.compiler_variables(work, cflags=cflags, renamed=renamed)
        variables |= finding_variables(step, env.prefix)
        shims.write_pkg_config(programs)
        variables["PATH"] = os.pathsep.join(
            [str(programs), str(env.prefix / "bin"), *os.get_exec_path()]
        )
        variables["PYTHON"] = str(env.python)
        pins = {pin.name: pin for pin in step.build_requirements}
        for name in known_packages().host_tools:
            (programs / name).unlink(missing_ok=True)
            if name in pins and not self._backend.imports_tools:
                tool = host_package(self._context, pins[name], step.name)
                shims.write_host_program(programs / name, ["-m", name], [tool, env.site_packages])
        for name, script in step.recipe.build.host_scripts.items():
            program = programs / f"host-{name.lower()}"
            shims.write_host_program(program, [str(source / script)], [])
            variables[name] = str(program)
        if step.source and is_version(tag := step.source.tag.removeprefix("v")):
            project = step.name.upper().replace("-", "_")
            variables[known_packages().version_variable.format(project)] = tag
        return {**variables, **attempt.variables, **recipe_variables(step)}

    def _run_script(self, work: Path, source: Path, variables: dict[str, str]) -> None:
        if self._step.recipe.build.exported_python:
            self._log.phase("exporting the interpreter")
            needed = [self._built[step.key] for step in self._step.needs[1:] if not step.prebuilt]
            exported = export.write(fresh_folder(work / "export"), self._interpreter, needed)
            variables |= {
                "PYTHON_TARBALL_URL": exported.tarball.as_uri(),
                "PYTHON_TARBALL_SHA256": exported.sha256,
                "PYTHON_TARBALL_PREFIX": export.TARBALL_PREFIX,
                "WHEEL_INDEX": str(exported.index),
            }
        toolchain = self._context.resolvers.toolchain
        variables["CLANG"] = str(toolchain.cc.resolve())
        watched = trace_of(work).watched_by(self._context.watcher())
        run_script(self._log, self._step, variables, source, watched)

    def _settings(self) -> dict[str, str | list[str]]:
        settings = {k: list(v) for k, v in self._step.recipe.build.wheel.config_settings.items()}
        # Inside the source, so that debug information and ccache see the same paths each time.
        if self._backend.folder_setting:
            settings.setdefault(self._backend.folder_setting, [BUILD_FOLDER])
        if self._backend.jobs_setting:
            settings.setdefault(self._backend.jobs_setting, []).append(f"-j{self._context.jobs}")
        return {key: values[0] if len(values) == 1 else values for key, values in settings.items()}

    def _run_backend(
        self,
        work: Path,
        source: Path,
        env: Installation,
        variables: Mapping[str, str],
        wheels: Path,
    ) -> None:
        import pyproject_hooks

        # The library would repeat the back end's deprecation notices on our terminal.
        warnings.filterwarnings("ignore", category=pyproject_hooks.BuildBackendWarning)
        metadata = self._step.metadata
        watched = trace_of(work).watched_by(self._context.watcher())

        def runner(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            hook_variables = {**variables, **(extra_environ or {})}
            doing = f"its back end's {cmd[2]}"
            self._log.run([*watched, *cmd], env=hook_variables, cwd=source, doing=doing)

        try:
            hooks = pyproject_hooks.BuildBackendHookCaller(
                str(source), metadata.backend, metadata.backend_path, runner, str(env.python)
            )
            ask = functools.partial(hooks.get_requires_for_build_wheel, self._settings())
            self._add_requirements(env, further_requirements(self._step.wanted.inputs, work, ask))
            hooks.build_wheel(str(wheels), self._settings())
        except pyproject_hooks.BackendUnavailable as error:
            raise self._log.failure(
                f"its back end {metadata.backend} cannot be imported ({error})",
                "Check `requires` under [build-system] in its pyproject.toml.",
            ) from None
        except (pyproject_hooks.HookMissing, ValueError) as error:
            raise self._log.failure(
                f"its back end {metadata.backend} is unusable ({error})"
            ) from None

    def _add_requirements(self, env: Installation, lines: Sequence[str]) -> None:
        """Those that a back end names only when it is asked, such as cmake."""
        present = {pin.name: pin for pin in self._step.build_requirements}
        ours = [step.name for step in self._step.build_needs]
        wanted = [
            requirement
            for requirement in applicable(lines, self._python.version)
            if name_of(requirement) not in (*present, *ours)
        ]
        resolver = self._context.resolvers.requirements(self._python.version)
        purpose = f"the further build requirements of {self._step.name}"
        if pinned := resolver.resolve(purpose, wanted, provided=[*present, *ours]):
            link_tree(self._layer(pinned), env.prefix)

    def _install(self, wheels: Sequence[Path], entry: Path) -> None:
        if not wheels:
            raise self._log.failure("it made no wheel", "A script must leave one in $WHEELS.")
        context, variables = self._context, uv_variables(self._context.store)
        what: list[str | Path] = ["--no-cache", "--offline", "--no-index", *wheels]
        install(context, self._log, self._interpreter, entry, what, variables, with_tests=True)
