"""`--python PATH`: checks an instrumented interpreter that the user has, and takes it in."""

import json
import os
import shutil
from pathlib import Path

from pydantic import BaseModel

from ci_toolkit import process
from ci_toolkit.build.elf import examine
from ci_toolkit.build.layout import SUPPRESSIONS_FOLDER, Installation, relocate_interpreter
from ci_toolkit.cache.keys import KeyInputs, digest_of, file_digest
from ci_toolkit.cache.trees import walk
from ci_toolkit.errors import InputError
from ci_toolkit.recipe.templates import series_of
from ci_toolkit.sanitizer.description import DEFAULT, QUIET_VARIABLES

_QUESTIONS = """
import json, os, sys, sysconfig
print(json.dumps({
    "version": "%d.%d.%d" % sys.version_info[:3],
    "program": os.path.realpath(sys._base_executable),
    "prefix": sys.base_prefix,
    "configured_prefix": sysconfig.get_config_var("prefix"),
    "stdlib": sysconfig.get_path("stdlib"),
    "include": sysconfig.get_path("include"),
    "abiflags": sys.abiflags,
    "installed": not sysconfig.is_python_build(),
}))
"""
_HINT = "It must be configured with --disable-gil --with-thread-sanitizer, and installed."


class ExternalPython(BaseModel):
    version: str
    program: Path
    prefix: Path
    configured_prefix: str
    stdlib: Path
    include: Path
    abiflags: str
    installed: bool

    def _files(self) -> dict[str, Path]:
        """What belongs to the interpreter itself, by its place in our layout."""
        ours = Installation(Path(), series_of(self.version))
        files = {str(ours.python): self.program}
        files |= {f"lib/{path.name}": path for path in self.prefix.glob("lib/libpython3*t.so*")}
        for folder, place in (
            (self.stdlib, ours.stdlib),
            (self.include, ours.include),
            (self.prefix / SUPPRESSIONS_FOLDER, SUPPRESSIONS_FOLDER),
        ):
            for relative, item in walk(folder) if folder.is_dir() else ():
                foreign = relative.startswith(("site-packages/", "EXTERNALLY-MANAGED"))
                if item.is_file() and not foreign and "__pycache__/" not in relative:
                    files[f"{place}/{relative}"] = Path(item.path)
        return files

    def key_inputs(self) -> KeyInputs:
        digests = {place: file_digest(path) for place, path in self._files().items()}
        return {"version": self.version, "interpreter files": digest_of(digests)}

    def copy_to(self, installation: Installation) -> None:
        for place, path in self._files().items():
            (installation.prefix / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, installation.prefix / place)
        installation.site_packages.mkdir()
        relocate_interpreter(installation, self.configured_prefix)


def check_python(given: str) -> ExternalPython:
    path = Path(shutil.which(given) or given).expanduser()
    if path.is_dir():
        path = path / "bin/python3"
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise InputError(
            f"--python {given}: neither a version nor a program.",
            hint="Give a version such as 3.14, or the path of an instrumented interpreter.",
        )
    variables = {**os.environ, **QUIET_VARIABLES}
    variables.pop("PYTHON_GIL", None)
    done = process.capture(
        [path.absolute(), "-I", "-B", "-c", _QUESTIONS], env=variables, timeout=120
    )
    try:
        python = ExternalPython.model_validate(json.loads(done.stdout))
    except ValueError:
        raise InputError(
            f"--python {given}: does not answer as a Python.", detail=done.stderr[-2000:]
        ) from None
    native = examine(python.program, DEFAULT.parts)
    for holds, fault in (
        ("t" in python.abiflags, "is not free-threaded"),
        (native and native.instrumented, "is not built with ThreadSanitizer"),
        ("d" not in python.abiflags, "is a debug build, which wheels from an index do not fit"),
        (python.installed, "runs from its build folder"),
    ):
        if not holds:
            raise InputError(f"--python {given}: this interpreter {fault}.", hint=_HINT)
    return python
