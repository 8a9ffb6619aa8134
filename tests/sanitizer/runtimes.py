"""Builds the programs beside this file with real sanitizers, and runs them.

`python -m tests.sanitizer.runtimes` records the logs in data/ again, for the tests that need no
compiler.
"""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
DATA = Path(__file__).parent / "data"
COMPILERS = ("clang", "gcc")

_RECORDED = {
    "thread": ("race", "race-swapped", "race-heap", "race-left", "race-right", "deadlock"),
    "address": ("use-after-free", "leaks"),
    "undefined": ("undefined",),
}
_RECORDED_FROM_CLANG = ("segv", "fatal", "blind", "blind-thread", "race-template")


def recorded(name):
    return (DATA / f"{name}.log").read_text()


def _compiler(family, source):
    cxx = source.endswith(".cpp")
    if family == "gcc":
        names = ["g++" if cxx else "gcc"]
    else:
        name = "clang++" if cxx else "clang"
        names = [*(f"{name}-{version}" for version in range(23, 14, -1)), name]
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"these tests need {names[-1]}"
    return found


class Runtimes:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.program = functools.cache(self._build)

    def _build(self, family, source, sanitizer):
        folder = self.folder / family / sanitizer
        folder.mkdir(parents=True, exist_ok=True)
        flags = ["-g", "-O0", "-w", "-pthread", f"-ffile-prefix-map={PROGRAMS}=/src"]
        libraries = []
        if source == "threads.cpp":
            blind = [*flags, "-shared", "-fPIC", "blind.c", "-o", folder / "libblind.so"]
            subprocess.run([_compiler(family, "blind.c"), *blind], cwd=PROGRAMS, check=True)
            libraries = [f"-L{folder}", "-lblind", f"-Wl,-rpath,{folder}"]
        program = folder / Path(source).stem
        command = [_compiler(family, source), *flags, f"-fsanitize={sanitizer}", source]
        subprocess.run([*command, *libraries, "-o", program], cwd=PROGRAMS, check=True)
        return program

    def log(self, family, sanitizer, *arguments, options="", source=None):
        """All that the runtime printed."""
        source = source or ("threads.cpp" if sanitizer == "thread" else "memory.c")
        tool = {"thread": "T", "address": "A", "undefined": "UB"}[sanitizer]
        variables = {f"{tool}SAN_OPTIONS": options}
        done = subprocess.run(
            [self.program(family, source, sanitizer), *arguments],
            env={"PATH": os.environ["PATH"], **variables},
            capture_output=True,
            text=True,
            timeout=120,
        )
        return done.stderr


def _record():
    with tempfile.TemporaryDirectory() as folder:
        runtimes = Runtimes(folder)
        logs = {
            f"{family}-{fault}": runtimes.log(family, sanitizer, fault)
            for family in COMPILERS
            for sanitizer, faults in _RECORDED.items()
            for fault in faults
        }
        for fault in _RECORDED_FROM_CLANG:
            logs[f"clang-{fault}"] = runtimes.log("clang", "thread", fault)
        logs["clang-coloured"] = runtimes.log("clang", "thread", "race", options="color=always")
        for name, text in logs.items():
            (DATA / f"{name}.log").write_text(text.replace(folder, "/build"))


if __name__ == "__main__":
    _record()
