"""Compiles pytest's plugins as pytest does, so that the cache spares a first run that work.

pytest rewrites the asserts in every module of a plugin's distribution, so it cannot use their
ordinary bytecode.
"""

import contextlib
from importlib.metadata import distributions
from pathlib import Path

from ci_toolkit import shipped
from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.build.compiling.logs import StepFailed
from ci_toolkit.build.layout import Installation
from ci_toolkit.build.steps import Step
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.keys import file_digest
from ci_toolkit.environment.model import PLUGIN_BYTECODE
from ci_toolkit.sanitizer.description import QUIET_VARIABLES

COMPILER = shipped.PACKAGE / "agent" / "bytecode.py"
# A larger distribution is a library with a plugin on the side. A run imports little of it.
_MAX_SOURCE_BYTES = 4_000_000
_PROGRAM = """
import sys
toolkit, site, folder, jobs, *files = sys.argv[1:]
sys.path.insert(0, toolkit)
import agent
sys.path[0] = site
from agent.bytecode import rewrite_ahead
rewrite_ahead(files, folder, int(jobs))
"""


def _plugin_modules(site: Path) -> list[str]:
    modules: list[str] = []
    for distribution in distributions(path=[str(site)]):
        if distribution.entry_points.select(group="pytest11"):
            files = (file for file in distribution.files or () if file.suffix == ".py")
            sizes = {str(file): file.size or 0 for file in files if "tests" not in file.parts}
            if sum(sizes.values()) <= _MAX_SOURCE_BYTES:
                modules += sizes
    return sorted(modules)


def plugin_bytecode(
    context: BuildContext, python: Step, interpreter: Installation, packages: Entry, label: str
) -> Entry:
    inputs = {"packages": packages.key, "logic": file_digest(COMPILER)}
    wanted = context.wanted("plugin-bytecode", "packages", [python], inputs)

    def fill(entry: Path) -> None:
        folder = entry / "tree" / PLUGIN_BYTECODE
        folder.mkdir(parents=True)
        site = Installation(packages.tree, interpreter.series).site_packages
        if not (modules := _plugin_modules(site)):
            return
        arguments = map(str, (shipped.PACKAGE, site, folder, context.jobs, *modules))
        # This only saves time. If pytest does not work, the run says why.
        with contextlib.suppress(StepFailed):
            context.log(wanted, label).run(
                [interpreter.build_python, "-I", "-B", "-c", _PROGRAM, *arguments],
                env={**QUIET_VARIABLES, "LANG": "C.UTF-8"},
                cwd=site,
                doing="compiling pytest's plugins",
            )

    return context.store.obtain(wanted, fill)[0]
