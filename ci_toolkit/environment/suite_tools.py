"""The compilers and build tools that come first on the tests' PATH, for tests that build code."""

import os
import shlex
import shutil
import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.build.compiling.shims import compiler_names, write_compilers, write_program
from ci_toolkit.build.layout import Installation
from ci_toolkit.build.toolchain import NOOP_RUNTIME
from ci_toolkit.cache.keys import file_digest
from ci_toolkit.cache.store import Wanted

_BODY = Path(__file__).with_name("suite_compiler.sh")
_HOST_TOOL = Path(__file__).with_name("host_tool.py")
_GNU_NAMES = ("gcc", "g++", "gfortran")
_OTHER_NAMES = ("cc", "c++", "f77", "f95", "clang", "clang++")
# Their output does not depend on the Python that runs them. Each is its package's name too.
_HOST_TOOLS = ("meson", "cython")


def _instrumenting_flags(compiler: str, sanitizer: str, entry: Path) -> str:
    """As shell words. Neither family may link its own runtime: a process can have only one."""
    if "clang" in process.capture([compiler, "--version"]).stdout:
        return f"-g -fsanitize={sanitizer} -fno-sanitize-link-runtime -Qunused-arguments"
    # gcc has no such flag, so this gives the option to its compiler proper, past the driver.
    (entry / "gcc.specs").write_text(f"*cc1_options:\n+ -fsanitize={sanitizer} -Wno-tsan\n")
    return '-g "-specs=$folder/../gcc.specs"'


def compilers(context: BuildContext) -> Path:
    """A folder with each compiler that is at hand, made to instrument."""
    toolchain = context.toolchain
    triple = f"{os.uname().machine}-linux-gnu"
    names = (*_GNU_NAMES, *(f"{triple}-{name}" for name in _GNU_NAMES), *_OTHER_NAMES)
    found = {name: shutil.which(name) for name in (*names, *compiler_names(toolchain))}
    real = {name: os.path.abspath(path) for name, path in found.items() if path}
    if toolchain.home:  # for the tests that ask for no compiler in particular
        ours = dict.fromkeys(("cc", "clang"), toolchain.cc)
        ours |= dict.fromkeys(("c++", "clang++"), toolchain.cxx)
        real = {name: str(path) for name, path in ours.items()} | real
        real |= dict(
            zip(compiler_names(toolchain), map(str, (toolchain.cc, toolchain.cxx)), strict=True)
        )
    inputs = {name: f"{path} {os.path.realpath(path)}" for name, path in real.items()}
    inputs |= {file.name: file_digest(file) for file in (_BODY, Path(__file__))}
    wanted = context.wanted("suite-compilers", "tool", (), inputs)

    def fill(entry: Path) -> None:
        if not toolchain.sanitizer.compares_threads:
            # It needs its real runtime, with which gcc's would clash. So all names are our clang.
            plain = replace(toolchain, ccache=None)
            write_compilers(entry / "bin", plain, cflags=toolchain.system_flags(), renamed={})
            return
        noop = entry / "noop_runtime.o"
        log, variables = context.log(wanted), {"PATH": os.pathsep.join(os.get_exec_path())}
        for arguments in (
            ("-O1", "-fPIC", "-c", NOOP_RUNTIME, "-o", noop),
            ("-shared", f"--ld-path={toolchain.linker}", noop, "-o", "libnoop_runtime.so"),
        ):
            log.run([toolchain.cc, *arguments], env=variables, cwd=entry, doing="compiling")
        for name, path in real.items():
            flags = _instrumenting_flags(path, toolchain.sanitizer.name, entry)
            if toolchain.home and Path(path).is_relative_to(toolchain.home):
                flags += f" {shlex.join(toolchain.system_flags())}"
            header = [
                f"compiler={shlex.quote(path)} folder=${{0%/*}}",
                f'instrumenting() {{ exec "$@" {flags}; }}',
            ]
            write_program(entry / "bin" / name, "\n".join([*header, _BODY.read_text()]))

    return context.store.obtain(wanted, fill)[0].path / "bin"


def host_tools(
    context: BuildContext, installation: Installation, checked: Collection[str]
) -> list[Path]:
    """The folder with the environment's build tools, if it has any that are not `checked`."""
    scripts = [installation.prefix / "bin" / name for name in _HOST_TOOLS if name not in checked]
    bytecode = context.store.shared_folder("scratch") / "host-bytecode"
    start = (sys.executable, "-I", "-S", _HOST_TOOL)
    places = (installation.python, installation.site_packages, bytecode)
    commands = {
        script.name: shlex.join(map(str, (*start, *places, script)))
        for script in scripts
        if script.is_file()
    }

    def fill(entry: Path) -> None:
        for name, command in commands.items():
            write_program(entry / "bin" / name, f'exec {command} "$0" "$@"')

    wanted = Wanted("suite-tools", "tool", commands)
    return [context.store.obtain(wanted, fill)[0].path / "bin"] if commands else []
