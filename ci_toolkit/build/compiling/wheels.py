"""Builds a recipe's wheel, through its PEP 517 back end or its script, and installs it."""

import os
import shlex
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from ci_toolkit.build import export
from ci_toolkit.build.compiling import fresh_cython, recompiling, shims
from ci_toolkit.build.compiling.context import INTERPRETER_HEADERS
from ci_toolkit.build.compiling.logs import StepFailed
from ci_toolkit.build.compiling.noop_python import noop_python
from ci_toolkit.build.compiling.packages import host_package, install, package_layer
from ci_toolkit.build.compiling.recipe_build import RecipeBuild
from ci_toolkit.build.compiling.scripts import run_script
from ci_toolkit.build.compiling.stable_abi import avoid_limited_api, retagged
from ci_toolkit.build.compiling.unchecked_code import UncheckedCode
from ci_toolkit.build.compiling.workdir import LAST_WHEELS, further_requirements
from ci_toolkit.build.elf import NativeFile
from ci_toolkit.build.layout import Installation
from ci_toolkit.build.outcome import Outcome
from ci_toolkit.build.planning.file_states import states_of
from ci_toolkit.build.planning.purity import has_extension_sources
from ci_toolkit.build.recovery.diagnosis import OLDEST_CYTHON, Diagnosis
from ci_toolkit.build.recovery.failures import Failure
from ci_toolkit.cache.trees import fresh_folder, link_tree
from ci_toolkit.conventions import BUILD_FOLDER, SOURCE_ROOT
from ci_toolkit.recipe.known_packages import Backend, known_packages
from ci_toolkit.recipe.project.metadata import optional_text
from ci_toolkit.recipe.project.setup_script import variables_read
from ci_toolkit.sources.cython_output import origin_of
from ci_toolkit.sources.requirements import Pinned, applicable, name_of
from ci_toolkit.sources.resolving import is_version
from ci_toolkit.sources.uv import uv_variables
from ci_toolkit.wording import listed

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


class WheelBuild(RecipeBuild):
    _cython: Pinned | None = None  # the one that is installed for the build
    _wheels: Sequence[Path] = ()

    @cached_property
    def _backend(self) -> Backend:
        return known_packages().backend(self._step.metadata.backend)

    @cached_property
    def _interpreter(self) -> Installation:
        return Installation(self._built[self._step.needs[0].key].tree, self._step.series)

    @cached_property
    def _env(self) -> Installation:
        """The fast interpreter with the build requirements, always at the same path."""
        return Installation(self._prefix, self._step.series)

    def _make(self, entry: Path) -> None:
        step, env, wheels = self._step, self._env, fresh_folder(entry / "wheels")
        self._link(step.needs[:1])
        link_tree(noop_python(self._context, step.needs[0], self._interpreter).tree, self._prefix)
        self._add_packages(step.build_requirements)
        self._link((*step.build_needs, *step.libraries))
        if env.noop_python.exists():
            env.noop_python.replace(env.python)
        variables = self._wheel_variables()
        if self._attempt.full_api:
            variables |= avoid_limited_api(env)
        if self._shipped_c and self._attempt.fresh_cython:
            self._generate_anew(variables)
        if step.recipe.build.script:
            self._run_script(variables | {"WHEELS": str(wheels)})
        else:
            self._run_backend(variables, wheels)
        if not (made := [retagged(one, step.series) for one in sorted(wheels.glob("*.whl"))]):
            raise self._refusal("it made no wheel", "A script must leave one in $WHEELS.")
        self._install(entry, made)

    def _wheel_variables(self) -> dict[str, str]:
        renamed = {
            self._env.site_packages: f"{SOURCE_ROOT}/site-packages",
            self._env.include: INTERPRETER_HEADERS,
        }
        variables = self._variables(renamed, self._tools())
        if self._workdir.may_be_recompiled:
            variables |= self._trace.numbering_runs(self._work / "bin")
        return variables

    def _install(self, entry: Path, wheels: Sequence[Path]) -> None:
        context, variables = self._context, uv_variables(self._context.store)
        what: list[str | Path] = ["--no-cache", "--offline", "--no-index", *wheels]
        install(context, self._log, self._interpreter, entry, what, variables, with_tests=True)
        self._wheels = wheels

    def _recompile(self, entry: Path) -> bool:
        last = next((self._work / LAST_WHEELS).glob("*.whl"), None)
        if not (last and (edited := self._workdir.edits_to_recompile())):
            return False
        context, trace = self._context, self._trace
        find = partial(
            recompiling.commands_for, trace, edited, context.store.shared_folder("ccache")
        )
        if not (places := recompiling.places_in(last, commands := find())):
            return False
        watched = trace.watched_by(context.watcher(), again=True)
        try:
            recompiling.run(commands, self._log, watched, self._wheel_variables(), context.jobs)
        except StepFailed:  # the back end may know what to do about that
            return False
        if not find():  # with the files that they read this time
            return False
        wheel = fresh_folder(entry / "wheels") / last.name
        recompiling.write_with(last, places, wheel)
        self._files = list(self._step.source.files) if self._step.source else []
        self._install(entry, [wheel])
        return True

    def _keep_wheel(self, *, is_whole: bool) -> None:
        """Unless the back end had something to say of it, which it would not say again."""
        folder = fresh_folder(self._work / LAST_WHEELS)
        if is_whole and self._workdir.may_be_recompiled and self._trace.was_watched:
            shutil.copy(self._wheels[0], folder)

    @cached_property
    def _shipped_c(self) -> dict[Path, Path]:
        """What Cython generated before the source came here, each with its own source."""
        files = (self._source / name for name in self._files)
        return {file: origin for file in files if (origin := origin_of(file))}

    def _generate_anew(self, variables: Mapping[str, str]) -> None:
        cython = self._cython or fresh_cython.newest(self._step, self._context.resolvers)
        path = [host_package(self._context, cython, self._step.name), self._env.site_packages]
        variables = {**variables, "PYTHONPATH": os.pathsep.join(map(str, path))}
        fresh_cython.generate_anew(self._shipped_c, partial(self._run, variables, "generating C"))
        names = listed([str(file.relative_to(self._source)) for file in self._shipped_c])
        self._changes.append(
            f"Cython {cython.version} generated {names} anew, since {self._step.name} does "
            "not build with what its source ships."
        )

    def _diagnose(self) -> Diagnosis:
        diagnosis = super()._diagnose()
        is_old = fresh_cython.is_outdated(self._cython, self._step, self._context.resolvers)
        doubts = bool(is_old or self._shipped_c) and not diagnosis.in_written_code
        return diagnosis.model_copy(update={"doubts_cython": doubts})

    def _judge(self, libraries: Sequence[NativeFile], unchecked: UncheckedCode) -> Outcome:
        if not libraries and not self._attempt.accepts_pure:
            self._judge_pure_wheel()
        not_built = tuple(sorted(unchecked.not_built(self._log.output())))
        cause = self._diagnose() if not_built else Diagnosis()
        self._keep_wheel(is_whole=bool(libraries) and not (not_built or self._changes))
        return Outcome(
            # Once a file that it did without is there, the build is out of date.
            outside=states_of(cause.awaited),
            not_built=not_built,
            why_not_built=f"The cause: {cause.fact}. {cause.advice}".strip() if cause.fact else "",
            lacks=cause.packages,
            notes=tuple(self._on_switches(is_pure=not libraries)),
        )

    def _judge_pure_wheel(self) -> None:
        expects_native = self._step.recipe.build.native
        is_open = expects_native is None and not self._backend.pure
        if is_open:
            expects_native = has_extension_sources(self._files)
        # A variable may have Cython or mypyc compile plain Python.
        is_untried = is_open and self._step.released_with and not self._attempt.variables
        if not (expects_native or is_untried):
            return
        cause, switches = self._diagnose(), _switches(self._source)
        if cause.fact:
            fact, advice = f"{cause.fact}, so {_FELL_BACK}", cause.advice or switches
        else:
            fact = f"its source has native code, but {_FELL_BACK}"
            advice = " ".join(filter(None, (cause.advice, switches, _IF_MEANT)))
        told = {"fact": fact, "advice": advice, "may_be_pure": not expects_native}
        raise self._failure(cause.model_copy(update=told))

    def _on_switches(self, *, is_pure: bool) -> Iterator[str]:
        step, script = self._step, optional_text(self._source / "setup.py")
        if self._attempt.accepts_pure:
            yield _ONLY_PURE.format(step.name, self._log.path.name)
        read = variables_read(script)
        unused = [shlex.quote(f"{k}={v}") for k, v in step.released_with.items() if k in read]
        if unused and not self._attempt.variables:
            yield (
                f"The released wheels of {step.name} are built with variables that this build did "
                f"not need. To have them too, add --build-env {' --build-env '.join(unused)}."
            )
        elif read and is_pure and "ext_modules" in script and step.recipe.build.native is None:
            yield f"{step.name} was built as pure Python. {_switches(self._source)}"

    def _add_packages(self, pinned: Sequence[Pinned]) -> None:
        step, resolvers = self._step, self._context.resolvers
        if cython := next((pin for pin in pinned if pin.name == "cython"), None):
            self._cython = cython
            if self._attempt.fresh_cython and fresh_cython.is_outdated(cython, step, resolvers):
                self._cython = fresh_cython.newest(step, resolvers)
                pinned = [self._cython if pin is cython else pin for pin in pinned]
                self._changes.append(
                    f"Cython {self._cython.version} took the place of {cython.version}, which "
                    f"{step.name} asks for: free-threaded Python needs {OLDEST_CYTHON} or newer."
                )
        try:
            if pinned:
                layer = package_layer(
                    self._context, step.needs[0], self._interpreter, pinned, step.name
                )
                link_tree(layer.tree, self._prefix)
        except Failure as failure:
            failure.step = step
            if step.requirement:  # the plan may do without that
                failure.key = self._key
            raise

    def _tools(self) -> dict[str, str]:
        """Writes the programs that run on the host's Python, and gives the wheel's variables."""
        step, programs = self._step, self._work / "bin"
        variables = {"PYTHON": str(self._env.python)}
        pins = {pin.name: pin for pin in (*step.build_requirements, self._cython) if pin}
        for name in known_packages().host_tools:
            (programs / name).unlink(missing_ok=True)
            if name in pins and not self._backend.imports_tools:
                path = [host_package(self._context, pins[name], step.name), self._env.site_packages]
                shims.write_host_program(programs / name, ["-m", name], path)
        for name, script in step.recipe.build.host_scripts.items():
            program = programs / f"host-{name.lower()}"
            shims.write_host_program(program, [str(self._source / script)], [])
            variables[name] = str(program)
        if step.source and is_version(tag := step.source.tag.removeprefix("v")):
            project = step.name.upper().replace("-", "_")
            variables[known_packages().version_variable.format(project)] = tag
        return variables

    def _run_script(self, variables: dict[str, str]) -> None:
        if self._step.recipe.build.exported_python:
            self._log.phase("exporting the interpreter")
            needed = [self._built[step.key] for step in self._step.needs[1:] if not step.prebuilt]
            folder, libraries = (
                fresh_folder(self._work / "export"),
                self._context.toolchain.libraries,
            )
            exported = export.write(folder, self._interpreter, needed, libraries)
            variables |= {
                "PYTHON_TARBALL_URL": exported.tarball.as_uri(),
                "PYTHON_TARBALL_SHA256": exported.sha256,
                "PYTHON_TARBALL_PREFIX": export.TARBALL_PREFIX,
                "WHEEL_INDEX": str(exported.index),
            }
        variables["CLANG"] = str(self._context.toolchain.cc.resolve())
        run_script(self._log, self._step, variables, self._source, self._watched)

    def _settings(self) -> dict[str, str | list[str]]:
        settings = {k: list(v) for k, v in self._step.recipe.build.wheel.config_settings.items()}
        # Inside the source, so that debug information and ccache see the same paths each time.
        if self._backend.folder_setting:
            settings.setdefault(self._backend.folder_setting, [BUILD_FOLDER])
        if self._backend.jobs_setting:
            settings.setdefault(self._backend.jobs_setting, []).append(f"-j{self._context.jobs}")
        for key, value in self._backend.full_api.items() if self._attempt.full_api else ():
            settings.setdefault(key, []).append(value)
        return {key: values[0] if len(values) == 1 else values for key, values in settings.items()}

    def _run_backend(self, variables: Mapping[str, str], wheels: Path) -> None:
        import pyproject_hooks

        # The library would repeat the back end's deprecation notices on our terminal.
        warnings.filterwarnings("ignore", category=pyproject_hooks.BuildBackendWarning)
        metadata, source = self._step.metadata, self._source

        def runner(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            self._run({**variables, **(extra_environ or {})}, f"its back end's {cmd[2]}", cmd)

        try:
            hooks = pyproject_hooks.BuildBackendHookCaller(
                str(source), metadata.backend, metadata.backend_path, runner, str(self._env.python)
            )
            ask = partial(hooks.get_requires_for_build_wheel, self._settings())
            self._add_requirements(further_requirements(self._inputs, self._work, ask))
            hooks.build_wheel(str(wheels), self._settings())
        except pyproject_hooks.BackendUnavailable as error:
            raise self._refusal(
                f"its back end {metadata.backend} cannot be imported ({error})",
                "Check `requires` under [build-system] in its pyproject.toml.",
            ) from None
        except (pyproject_hooks.HookMissing, ValueError) as error:
            raise self._refusal(f"its back end {metadata.backend} is unusable ({error})") from None

    def _add_requirements(self, lines: Sequence[str]) -> None:
        """Those that a back end names only when it is asked, such as cmake."""
        step, python = self._step, self._step.needs[0].version
        present = [one.name for one in step.build_requirements]
        present += [one.name for one in step.build_needs]
        wanted = [one for one in applicable(lines, python) if name_of(one) not in present]
        resolver = self._context.resolvers.requirements(python)
        purpose = f"the further build requirements of {step.name}"
        self._add_packages(resolver.resolve(purpose, wanted, provided=present))
