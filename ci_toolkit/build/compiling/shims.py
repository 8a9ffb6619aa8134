"""The folder that goes first on a build's PATH, with our compiler under every usual name."""

import contextlib
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ci_toolkit.build.toolchain import MARK_HEADER, SHIM_BODY, SHIM_IN_A_COPY, Toolchain

# A recipe's own flags follow this, so `-gline-tables-only` there wins.
_DEBUG_INFO = "-g"
# A clang that is called by its full path passes the shim by, but adds what this variable says.
_PAST_THE_SHIM = "CCC_OVERRIDE_OPTIONS"
TRACE_VARIABLE = "CI_TOOLKIT_TRACE"
_REFUSED = ("cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran", "cargo", "rustc")
_CALLED = "compiler-was-called"


def write_program(path: Path, body: str) -> None:
    """Leaves an unchanged one alone, so that build tools do not take it for a new compiler."""
    text = f"#!/bin/sh\n{body}\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
        path.chmod(0o755)


def compiler_names(toolchain: Toolchain) -> tuple[str, str]:
    """What CC and CXX say. They end up in sysconfig, so they are real names and hold no path."""
    suffix = (
        toolchain.cc.name.removeprefix("clang") if toolchain.cc.name.startswith("clang-") else ""
    )
    return f"clang{suffix}", f"clang++{suffix}"


def past_the_shim(toolchain: Toolchain) -> dict[str, str]:
    flags = toolchain.sanitizer.insisting_flags
    return {_PAST_THE_SHIM: "#" + " ".join(f"+{flag}" for flag in flags)}


def write_compilers(
    folder: Path,
    toolchain: Toolchain,
    *,
    cflags: Sequence[str],
    renamed: Mapping[Path, str],
    source: Path | None = None,
    for_interpreter: bool = False,
) -> None:
    """`renamed` gives the names that debug information has for the build's folders, as `source`."""
    flags = [_DEBUG_INFO, *cflags, *toolchain.sanitizer.flags(for_interpreter=for_interpreter)]
    marking = ""
    if toolchain.sanitizer.parts[0].needs_mark:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy2(MARK_HEADER, folder)
        marking = (
            f'[ $action = preprocess ] || set -- "$@" -include "${{0%/*}}/{MARK_HEADER.name}"; '
        )
    for real, name in renamed.items():
        spellings = dict.fromkeys((str(real), os.path.realpath(real)))
        flags += [f"-fdebug-prefix-map={spelling}={name}" for spelling in spellings]
    cc_name, cxx_name = compiler_names(toolchain)
    triple = f"{os.uname().machine}-linux-gnu"
    for compiler, names in (
        (toolchain.cc, (cc_name, "clang", "cc", "gcc", f"{triple}-gcc")),
        (toolchain.cxx, (cxx_name, "clang++", "c++", "g++", f"{triple}-g++")),
    ):
        settings = {
            "compiler": compiler,
            "ccache": toolchain.ccache or "",
            "linker": toolchain.linker,
            "noop_runtime": folder / "noop_runtime.o",
        }
        if source:
            settings |= {"source": source.resolve(), "source_name": renamed[source]}
        header = [f"{name}={shlex.quote(str(value))}" for name, value in settings.items()]
        header.append(f"slots=${{CI_TOOLKIT_SLOTS-}} trace=${{{TRACE_VARIABLE}-}}")
        header.append(f"unset {_PAST_THE_SHIM}")
        header.append(f'with_our_flags() {{ {marking}"$@" {shlex.join(flags)} $level; }}')
        header += [SHIM_IN_A_COPY.read_text()] if source else []
        for name in names:
            write_program(folder / name, "\n".join([*header, SHIM_BODY.read_text()]))
    major = toolchain.major
    for name in ("strip", "llvm-strip", f"llvm-strip-{major}", f"{triple}-strip"):
        write_program(folder / name, "# Reports need the symbols.\nexit 0")


def write_refusing_compilers(folder: Path) -> None:
    """So that a build without our compiler goes the same way, whatever others the machine has."""
    (folder / _CALLED).unlink(missing_ok=True)
    mark = f": >{shlex.quote(str(folder / _CALLED))}"
    for name in _REFUSED:
        write_program(folder / name, f"{mark}\necho 'This build has no compiler.' >&2\nexit 1")


def was_compiler_called(folder: Path) -> bool:
    """One of the refusing ones."""
    return (folder / _CALLED).exists()


def write_host_program(path: Path, arguments: Sequence[str], python_path: Sequence[Path]) -> None:
    """A command that runs on the host's Python, which is far faster than the instrumented one."""
    search = os.pathsep.join(map(str, python_path))
    command = shlex.join([sys.executable, "-S", *arguments])
    prefix = f"PYTHONPATH={shlex.quote(search)} " if search else ""
    write_program(path, f'{prefix}exec {command} "$@"')


@contextlib.contextmanager
def compile_slots(count: int) -> Iterator[Path]:
    """A pipe that lets only `count` compilers run at once, over all builds that are given it."""
    with tempfile.TemporaryDirectory(prefix="ci-toolkit-") as folder:
        pipe = Path(folder, "slots")
        os.mkfifo(pipe)
        with pipe.open("r+b", buffering=0) as tokens:
            tokens.write(b"\n" * count)
            yield pipe
