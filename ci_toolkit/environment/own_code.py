"""The layer of an environment that holds the toolkit's own modules, and its own C.

The interpreter's program is linked again here, so a change of that C rebuilds nothing else.
"""

import functools
import shutil
import tempfile
from pathlib import Path

from ci_toolkit.build.compiling.context import INTERPRETER_HEADERS, BuildContext
from ci_toolkit.build.layout import Installation
from ci_toolkit.build.steps import Step
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.keys import KeyInputs, digest_of, file_digest
from ci_toolkit.conventions import SOURCE_ROOT, UNITTEST_PLUGIN
from ci_toolkit.environment.model import NATIVE_MODULE, PRELOADED_LIBRARY
from ci_toolkit.shipped import NATIVE

_CHILD_HOOK = Path(__file__).with_name("child_hook.py")
_UNITTEST_PLUGIN = Path(__file__).with_name("unittest_plugin.py")
_PLAIN_NATIVE = Path(__file__).with_name("plain_native.py")
_CHILD_MODULE = "_ci_toolkit_child"


def own_code_inputs(context: BuildContext) -> KeyInputs:
    return {"own modules": _digest(is_sanitized=context.is_sanitized)}


@functools.cache
def _digest(*, is_sanitized: bool) -> str:
    native = [_PLAIN_NATIVE]
    if is_sanitized:
        native = sorted(path for path in NATIVE.rglob("*") if path.is_file())
    files = (*native, _CHILD_HOOK, _UNITTEST_PLUGIN, Path(__file__))
    return digest_of(list(map(file_digest, files)))


def own_code(context: BuildContext, python: Step, interpreter: Installation) -> Entry:
    wanted = context.wanted("own-code", "packages", [python], own_code_inputs(context))

    def fill(folder: Path) -> None:
        part = Installation(folder / "tree", interpreter.series)
        site, log = part.site_packages, context.log(wanted)
        site.mkdir(parents=True)
        part.python.parent.mkdir()
        # Beside the standard library, where a virtual environment finds it too.
        shutil.copyfile(_CHILD_HOOK, part.stdlib / f"{_CHILD_MODULE}.py")
        (site / f"{_CHILD_MODULE}.pth").write_text(f"import {_CHILD_MODULE}\n")
        shutil.copyfile(_UNITTEST_PLUGIN, site / f"{UNITTEST_PLUGIN}.py")
        if not context.is_sanitized:
            shutil.copyfile(_PLAIN_NATIVE, part.stdlib / f"{NATIVE_MODULE}.py")
        context.compile_bytecode(log, interpreter.build_python, part, part.stdlib, skip="^$")
        if not (toolchain := context.resolvers.toolchain):
            return
        sanitizer = toolchain.sanitizer
        paths = {
            "PLAIN_CC": toolchain.cc,
            "LINKER": toolchain.linker,
            "RUNTIME": toolchain.runtime,
            "PREFIX": interpreter.prefix,
            "HEADERS": interpreter.include,
            "MODULE": part.stdlib / f"{NATIVE_MODULE}.so",
            "PRELOAD": site / PRELOADED_LIBRARY,
            "PYTHON": part.python,
        }
        with tempfile.TemporaryDirectory(prefix="ci-toolkit-") as scratch:
            work = shutil.copytree(NATIVE, Path(scratch), dirs_exist_ok=True)
            renamed = {interpreter.include: INTERPRETER_HEADERS, work: f"{SOURCE_ROOT}/ci-toolkit"}
            variables = context.compiler_variables(work, renamed=renamed)
            variables["SOURCES"] = " ".join(sanitizer.sources)
            variables["START_SYMBOL"] = sanitizer.parts[0].start_symbol
            variables["FLAGS"] = " ".join(sanitizer.flags(for_interpreter=True))
            variables |= {name: str(path) for name, path in paths.items()}
            log.run(["sh", "build.sh"], env=variables, cwd=work, doing="compiling the toolkit's C")

    return context.store.obtain(wanted, fill)[0]
