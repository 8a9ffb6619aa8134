"""Installs pinned packages and built wheels into trees that any environment can link in."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_toolkit.build import keys
from ci_toolkit.build.context import INTERPRETER_HEADERS, BuildContext
from ci_toolkit.build.layout import Installation, relocate_scripts
from ci_toolkit.build.logs import StepLog
from ci_toolkit.build.steps import Step
from ci_toolkit.build.unbuildable import UnbuildableRequirement, failed_package
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.store import Wanted
from ci_toolkit.errors import BuildError
from ci_toolkit.sources.requirements import Pinned
from ci_toolkit.sources.uv import uv_command, uv_variables

# pytest compiles test modules its own way, and build tools import little of their bulk.
_NOT_COMPILED = r"/tests?/(.*/)?test_[^/]*$|/Cython/|/mesonbuild/"
_UNUSED_TESTS = r"|/tests/"
# Copies, because an entry must not change with uv's cache. No dependencies, because only the
# planner may add a package: an installer would put a stock numpy over the instrumented one.
_INSTALL = ("pip", "install", "--no-deps", "--link-mode=copy")


def install(
    context: BuildContext,
    log: StepLog,
    interpreter: Installation,
    tree: Path,
    what: Sequence[str | Path],
    *,
    variables: Mapping[str, str],
    with_tests: bool,
) -> None:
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
    skip = _NOT_COMPILED + ("" if with_tests else _UNUSED_TESTS)
    context.compile_bytecode(log, interpreter.build_python, part, part.site_packages, skip=skip)


def _requirements_file(folder: Path, packages: Sequence[Pinned]) -> Path:
    file = folder / "requirements.txt"
    file.write_text("".join(f"{pin.line()}\n" for pin in packages))
    return file


def wanted_packages(context: BuildContext, python: Step, packages: Sequence[Pinned]) -> Wanted:
    inputs = {
        **keys.toolchain_inputs(context.resolvers.toolchain),
        "needed cpython": python.key,
        **keys.package_inputs("package", packages),
    }
    return Wanted("packages", "packages", inputs)


def package_layer(
    context: BuildContext,
    python: Step,
    interpreter: Installation,
    packages: Sequence[Pinned],
    label: str,
) -> Entry:
    """Wheels where there are some. The rest is built with our compiler, so it is instrumented."""
    wanted = wanted_packages(context, python, packages)

    def fill(folder: Path) -> None:
        log = context.log(wanted, label, "Correct a requirement with --with, or in the recipe.")
        with tempfile.TemporaryDirectory(prefix="ci-toolkit-") as scratch:
            renamed = {interpreter.include: INTERPRETER_HEADERS}
            variables = uv_variables(context.store, f"uv-{python.key[:12]}")  # holds built wheels
            variables |= context.compiler_variables(Path(scratch), renamed=renamed)
            file = _requirements_file(Path(scratch), packages)
            what = ["--requirements", str(file)]
            tree = folder / "tree"
            try:
                install(
                    context, log, interpreter, tree, what, variables=variables, with_tests=False
                )
            except BuildError as error:
                if package := failed_package(log.output, packages):
                    raise UnbuildableRequirement(package, error) from None
                raise

    return context.store.obtain(wanted, fill)[0]


def host_package(context: BuildContext, package: Pinned, label: str) -> Path:
    """The folder of a package installed for the host's Python."""
    inputs = {"package": package.identity, "host": f"{sys.implementation.cache_tag} {sys.abiflags}"}
    inputs |= context.resolvers.toolchain.key_inputs()
    wanted = Wanted(f"host-{package.name}", "tool", inputs)

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="ci-toolkit-") as scratch:
            file = _requirements_file(Path(scratch), [package])
            target = ("--python", sys.executable, "--target", str(folder / "site"))
            context.log(wanted, label).run(
                uv_command(*_INSTALL, *target, "--compile-bytecode", "--requirements", file),
                # From git it would first compile itself, which takes longer than it saves.
                env=uv_variables(context.store) | {"NO_CYTHON_COMPILE": "true"},
                cwd=folder,
                doing=f"installing {package.name} for the host's Python",
            )

    return context.store.obtain(wanted, fill)[0].path / "site"
