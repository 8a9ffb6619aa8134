"""Where things lie in an installation, and what lets one work from any folder."""

import os
import re
import shutil
from pathlib import Path

from ci_toolkit.build.suffixes import IN_DEBUG_INFO
from ci_toolkit.cache.trees import walk

# The prefix that CPython is configured with. Nothing is ever installed there.
PLACEHOLDER_PREFIX = "/ci-toolkit/prefix"
SUPPRESSIONS_FOLDER = "share/ci-toolkit/suppressions"

# Both a shell script and a Python module: the shell starts the interpreter that lies beside it.
_LAUNCHER = b"""#!/bin/sh
'''exec' "$(dirname -- "$(realpath -- "$0")")/python3" "$0" "$@"
' '''
"""
_FIXED_LAUNCHER = re.compile(rb"#!/bin/sh\n'''exec'.*\n' '''\n|#!.*python.*\n")
_RELOCATE_SYSCONFIG = """
# Added by ci-toolkit: these values follow the installation wherever it is moved.
def _relocate():
    from os.path import abspath, dirname
    prefix = dirname(dirname(dirname(abspath(__file__))))
    for name, value in build_time_vars.items():
        if isinstance(value, str):
            build_time_vars[name] = value.replace({old!r}, prefix)
_relocate()
"""


class Installation:
    """A free-threaded CPython, or the part that an entry adds to one."""

    def __init__(self, prefix: Path, series: str) -> None:
        self.prefix, self.series = prefix, series
        self.python = prefix / "bin" / f"python{series}"
        self.noop_python = prefix / "libexec" / "build-python"
        self.stdlib = prefix / "lib" / f"python{series}t"
        self.site_packages = self.stdlib / "site-packages"
        self.include = prefix / "include" / f"python{series}t"

    @property
    def build_python(self) -> Path:
        return self.noop_python if self.noop_python.exists() else self.python


def rewrite(path: Path, content: bytes) -> None:
    """As a new file, since the old one may be a hard link into another cache."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode)


def relocate_scripts(prefix: Path) -> None:
    for script in sorted((prefix / "bin").glob("*")):
        if script.is_symlink() or not script.is_file():
            continue
        with script.open("rb") as file:
            launcher = _FIXED_LAUNCHER.match(file.read(8192))
        if launcher:
            rewrite(script, _LAUNCHER + script.read_bytes()[launcher.end() :])


def relocate_pkg_config(prefix: Path, old_prefix: str) -> None:
    for description in prefix.glob("*/pkgconfig/*.pc"):
        if not description.is_symlink():
            moved = description.read_bytes().replace(os.fsencode(old_prefix), b"${pcfiledir}/../..")
            rewrite(description, moved)


def relocate_interpreter(installation: Installation, old_prefix: str) -> None:
    relocate_scripts(installation.prefix)
    for module in installation.stdlib.glob("_sysconfigdata_*.py"):
        rewrite(module, module.read_bytes() + _RELOCATE_SYSCONFIG.format(old=old_prefix).encode())
    relocate_pkg_config(installation.prefix, old_prefix)
    for name in ("python", "python3", f"python{installation.series}t"):
        link = installation.python.with_name(name)
        link.unlink(missing_ok=True)
        link.symlink_to(installation.python.name)


def is_native_source(path: str) -> bool:
    return path.lower().endswith(IN_DEBUG_INFO)


def keep_sources(built: Path, kept: Path) -> None:
    """Saves what debug information can name, generated files too, for reports and debuggers."""
    kept.mkdir(exist_ok=True)
    for relative, item in walk(built):
        if is_native_source(relative) and item.is_file():
            (kept / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(item.path, kept / relative)
