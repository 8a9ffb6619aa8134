"""Builds the interpreter's entry from its recipe's script, or from one that is ready-made."""

from pathlib import Path

from ci_toolkit.build import plain_python
from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.build.compiling.scripts import keep_suppressions, recipe_variables, run_script
from ci_toolkit.build.compiling.workdir import fresh_source
from ci_toolkit.build.elf import examine
from ci_toolkit.build.layout import (
    PLACEHOLDER_PREFIX,
    Installation,
    keep_sources,
    relocate_interpreter,
)
from ci_toolkit.build.steps import Step
from ci_toolkit.build.toolchain import NOOP_RUNTIME, READERS_HEADER
from ci_toolkit.cache.trees import fresh_folder
from ci_toolkit.conventions import SOURCE_ROOT

# CPython's test package is half of the library. Its support code is worth compiling; its tests
# are compiled when they run.
_NOT_COMPILED = r"/(idlelib|turtledemo|tkinter|site-packages)/|/test/(?!support/|libregrtest/|__)"


def build_interpreter(context: BuildContext, step: Step, entry: Path) -> None:
    installation = Installation(entry / "tree", step.series)
    log = context.log(step.wanted, hint=step.recipe.build.hint)
    if step.external:
        step.external.copy_to(installation)
    elif step.conda_packages:
        forge = context.resolvers.conda_forge
        plain_python.install(forge, step.name, step.conda_packages, installation)
    else:
        with context.store.workspace(step.name) as work:
            log.phase("fetching the source")
            with fresh_source(step, work) as source:
                variables = context.compiler_variables(
                    work,
                    cflags=step.recipe.build.cflags,
                    renamed={source: f"{SOURCE_ROOT}/{step.name}"},
                    with_system=step.uses_system,
                    for_interpreter=True,
                )
                noop = ["-O2", "-fPIC", "-c", str(NOOP_RUNTIME), "-o", "noop_runtime.o"]
                command = [str(context.toolchain.cc), *noop]
                log.run(command, env=variables, cwd=work / "bin", doing="preparing the compiler")
                staged = fresh_folder(work / "staged")
                # Relative, because makefiles break on a path with a space in it.
                variables |= {"PREFIX": PLACEHOLDER_PREFIX, "DESTDIR": "../staged"}
                variables["NOOP_RUNTIME"] = "../bin/noop_runtime.o"
                variables["READERS_HEADER"] = str(READERS_HEADER)
                run_script(log, step, variables | recipe_variables(step), source)
                installed = staged / PLACEHOLDER_PREFIX.lstrip("/")
                program = Installation(installed, installation.series).python
                native = examine(program) if program.is_file() else None
                if not (native and native.instrumented):
                    raise log.failure(f"it left no instrumented {program.name} in $DESTDIR$PREFIX")
                log.phase("saving the result")
                installed.rename(installation.prefix)
                keep_suppressions(step, source, installation.prefix)
                keep_sources(source, entry / "src")
        relocate_interpreter(installation, PLACEHOLDER_PREFIX)
    context.compile_bytecode(
        log, installation.build_python, installation, installation.stdlib, skip=_NOT_COMPILED
    )
