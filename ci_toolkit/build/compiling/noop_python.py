"""Completes the interpreter that detects nothing, so that it loads whatever the real one does.

Libraries such as Highway and Abseil call the sanitizer's own interface when they are instrumented.
"""

import re
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.build.layout import Installation
from ci_toolkit.build.steps import Step
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.keys import file_digest

# Without those that do a part of the program's work, for which doing nothing would be wrong, and
# those by which our own module tells that the real runtime is there.
_INTERFACE = re.compile(
    r" [TW] (?!\w*_(?:atomic|unaligned_load|unaligned_store|internal_mem|flush_memory|testonly))"
    r"((?:__tsan_|__sanitizer_|Annotate|RunningOnValgrind|ValgrindSlowdown)\w*)$",
    re.MULTILINE,
)


def noop_inputs() -> dict[str, str]:
    return {"no-op interpreter": file_digest(Path(__file__))}


def noop_python(context: BuildContext, python: Step, interpreter: Installation) -> Entry:
    """A layer with that program. It is empty for an interpreter that has none."""
    wanted = context.wanted("noop-python", "tool", [python], noop_inputs())

    def fill(entry: Path) -> None:
        program = Installation(entry / "tree", interpreter.series).noop_python
        program.parent.mkdir(parents=True)
        if not (interpreter.noop_python.exists() and context.toolchain.sanitizer.compares_threads):
            return
        toolchain = context.toolchain
        symbols = process.capture([toolchain.program("nm"), toolchain.runtime]).stdout
        names = sorted(set(_INTERFACE.findall(symbols)))
        stubs = (f"__attribute__((weak)) long {name}(void) {{ return 0; }}\n" for name in names)
        (entry / "interface.c").write_text("".join(stubs))
        (archive,) = interpreter.stdlib.glob("config-*/libpython*.a")
        command = (
            *(toolchain.cc, "-fuse-ld=lld", f"--ld-path={toolchain.linker}", "interface.c"),
            *(archive.with_name("python.o"), "-Wl,--whole-archive", archive),
            *("-Wl,--no-whole-archive", f"@{interpreter.prefix}/libexec/link-flags", "-pthread"),
        )
        context.log(wanted).run(
            [*map(str, command), "-o", program], env={}, cwd=entry, doing="linking"
        )

    return context.store.obtain(wanted, fill)[0]
