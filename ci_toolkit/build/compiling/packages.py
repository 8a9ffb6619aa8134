"""Installs pinned packages and built wheels into trees that any environment can link in."""

import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_toolkit.build.compiling.context import INTERPRETER_HEADERS, BuildContext
from ci_toolkit.build.compiling.logs import StepFailed, StepLog
from ci_toolkit.build.layout import Installation, relocate_scripts
from ci_toolkit.build.planning.keys import package_inputs
from ci_toolkit.build.recovery.diagnosis import diagnose
from ci_toolkit.build.recovery.failures import Failure, package_key
from ci_toolkit.build.steps import Step
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.store import Wanted
from ci_toolkit.errors import BuildError
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.sources.requirements import Pinned
from ci_toolkit.sources.uv import uv_command, uv_variables

_FAILED_PACKAGE = re.compile(r"Failed to (?:download and )?build `([\w.-]+)")
# Only these say something about the package. A lost download does not.
_OWN_FAULT = re.compile(r"build backend returned an error|built wheel\s+`[^`]+`\s+is\s+not")
_TEST_MODULES = r"/tests?/(.*/)?test_[^/]*$"  # pytest compiles them its own way
# Copies, because an entry must not change with uv's cache. No dependencies, because only the
# planner may add a package: an installer would put a stock numpy over the instrumented one.
_INSTALL = ("pip", "install", "--no-deps", "--link-mode=copy")


def install(
    context: BuildContext,
    log: StepLog,
    interpreter: Installation,
    entry: Path,
    what: Sequence[str | Path],
    variables: Mapping[str, str],
    *,
    with_tests: bool,
) -> None:
    tree = entry / "tree"
    part = Installation(tree, interpreter.series)
    part.site_packages.mkdir(parents=True, exist_ok=True)
    log.run(
        uv_command(*_INSTALL, "--python", interpreter.build_python, "--prefix", tree, *what),
        env={**variables, "PYTHONDONTWRITEBYTECODE": "1"},
        cwd=tree,
        doing="installing",
    )
    # These name this machine's folders.
    for name in ("direct_url.json", "uv_cache.json"):
        for record in part.site_packages.glob(f"*.dist-info/{name}"):
            record.unlink()
    (tree / ".lock").unlink(missing_ok=True)
    relocate_scripts(tree)
    unused = [*known_packages().without_bytecode, *([] if with_tests else ["tests"])]
    skip = "|".join([_TEST_MODULES, *(f"/{folder}/" for folder in unused)])
    context.compile_bytecode(log, interpreter.build_python, part, part.site_packages, skip=skip)


def _requirements_file(folder: Path, packages: Sequence[Pinned]) -> Path:
    file = folder / "requirements.txt"
    file.write_text("".join(f"{pin.line()}\n" for pin in packages))
    return file


def _diagnosed(
    error: StepFailed, output: str, context: BuildContext, python: Step, packages: Sequence[Pinned]
) -> BuildError:
    named = _FAILED_PACKAGE.findall(output) if _OWN_FAULT.search(output) else []
    if not (package := next((pin for pin in packages if pin.name in named), None)):
        return error
    # uv indents what the build printed.
    diagnosis = diagnose(re.sub(r"(?m)^ +", "", output), python.series, context.package_finder)
    why = f": {diagnosis.fact}. {diagnosis.advice}" if diagnosis.packages else "."
    error.message = f"{package} has no wheel for this Python, and its source does not build{why}"
    return Failure(error, diagnosis, package_key(package, python), package=package)


def wanted_layer(context: BuildContext, python: Step, packages: Sequence[Pinned]) -> Wanted:
    return context.wanted("packages", "packages", [python], package_inputs("package", packages))


def package_layer(
    context: BuildContext,
    python: Step,
    interpreter: Installation,
    packages: Sequence[Pinned],
    label: str,
) -> Entry:
    """Wheels where there are some. The rest is built with our compiler, so it is instrumented."""
    wanted = wanted_layer(context, python, packages)

    def fill(folder: Path) -> None:
        log = context.log(wanted, label, "Correct a requirement with --with, or in the recipe.")
        with tempfile.TemporaryDirectory(prefix="ci-toolkit-") as scratch:
            renamed = {interpreter.include: INTERPRETER_HEADERS}
            variables = uv_variables(context.store, f"uv-{python.key[:12]}")  # holds built wheels
            variables |= context.compiler_variables(Path(scratch), renamed=renamed)
            what = ["--requirements", str(_requirements_file(Path(scratch), packages))]
            try:
                install(context, log, interpreter, folder, what, variables, with_tests=False)
            except StepFailed as error:
                raise _diagnosed(error, log.output(), context, python, packages) from None

    return context.store.obtain(wanted, fill)[0]


def host_package(context: BuildContext, package: Pinned, label: str) -> Path:
    """The folder of a package installed for the host's Python."""
    inputs = {"package": package.identity, "host": f"{sys.implementation.cache_tag} {sys.abiflags}"}
    inputs |= context.toolchain.key_inputs()
    wanted = Wanted(f"host-{package.name}", "tool", inputs)

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="ci-toolkit-") as scratch:
            file = _requirements_file(Path(scratch), [package])
            target = ("--python", sys.executable, "--target", str(folder / "site"))
            context.log(wanted, label).run(
                uv_command(*_INSTALL, *target, "--compile-bytecode", "--requirements", file),
                env=uv_variables(context.store) | known_packages().host_tools[package.name],
                cwd=folder,
                doing=f"installing {package.name} for the host's Python",
            )

    return context.store.obtain(wanted, fill)[0].path / "site"
