"""What the machine lacks, and the one command that installs it."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ci_toolkit import process
from ci_toolkit.build.toolchain import CLANG_VERSIONS, Toolchain, candidates, header_folders
from ci_toolkit.cache.keys import file_digest
from ci_toolkit.errors import MachineError
from ci_toolkit.progress import Progress

# Programs that builds call, with the Debian package of each.
_REQUIRED = {
    "make": "make",
    "ninja": "ninja-build",
    "pkg-config": "pkg-config",
    "patch": "patch",
    "git": "git",
    "ar": "binutils",
}
_OPTIONAL = {"ccache": "ccache"}
# Without dpkg, CPython's libraries are known by a header of each. It builds without any of them.
_HEADERS = {
    "libbz2-dev": "bzlib.h",
    "libffi-dev": "ffi.h",
    "libgdbm-dev": "gdbm.h",
    "liblzma-dev": "lzma/version.h",
    "libncurses-dev": "curses.h",
    "libreadline-dev": "readline/readline.h",
    "libsqlite3-dev": "sqlite3.h",
    "libssl-dev": "openssl/opensslv.h",
    "libzstd-dev": "zstd.h",
    "uuid-dev": "uuid/uuid.h",
    "zlib1g-dev": "zlib.h",
}


def install_command(packages: Iterable[str]) -> str:
    sudo = "" if os.geteuid() == 0 else "sudo "
    # Behind sudo, which drops the variable.
    install = "env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends"
    return f"{sudo}apt-get update && {sudo}{install} {shlex.join(packages)}"


def how_to_install(packages: Iterable[str]) -> str:
    return f"Add --install-deps, or run: {install_command(packages)}"


@dataclass(frozen=True)
class Machine:
    toolchain: Toolchain | None
    lacks: tuple[str, ...]  # for people
    optional: tuple[str, ...]  # missing too, but builds work without
    packages: tuple[str, ...]  # that would supply both

    @property
    def command(self) -> str:
        """Empty where there is nothing to install, or no apt."""
        return install_command(self.packages) if self.packages and shutil.which("apt-get") else ""

    def as_error(self) -> MachineError:
        hint = "Install these with your package manager, or add `--container debian:13`."
        if headers := [_HEADERS[name] for name in self.lacks if name in _HEADERS]:
            hint += f" Those are Debian's names: they supply {', '.join(headers)}."
        if self.command:
            hint = how_to_install(self.packages)
        return MachineError(f"This machine lacks {', '.join(self.lacks)}.", hint=hint)


def _clang_packages(major: object) -> list[str]:
    return [f"clang-{major}", f"libclang-rt-{major}-dev", f"llvm-{major}", f"lld-{major}"]


def _offered_clang() -> list[str]:
    """The packages of the most preferred clang that apt knows, or of its default one."""
    if shutil.which("apt-cache"):
        known = process.capture(["apt-cache", "pkgnames", "libclang-rt-"]).stdout.split()
        for major in CLANG_VERSIONS:
            if f"libclang-rt-{major}-dev" in known:
                return _clang_packages(major)
    return ["clang", "libclang-rt-dev", "llvm", "lld"]


def compiler_install_script() -> str:
    """Shell text for images, which have no toolkit yet when they are built. Run it as root."""
    tools = " ".join((*_REQUIRED.values(), *_OPTIONAL.values()))
    return (
        f"for major in {' '.join(map(str, CLANG_VERSIONS))}; do "
        'apt-cache pkgnames libclang-rt- | grep -qx "libclang-rt-$major-dev" && break; done; '
        "apt-get install --yes --no-install-recommends "
        f"{' '.join(_clang_packages('$major'))} {tools}"
    )


def installed_versions(packages: Iterable[str]) -> dict[str, str] | None:
    """Upstream versions of those that are installed. None where dpkg cannot be asked.

    Debian's revision is left out: a security update to a shared library changes no build.
    """
    names = sorted(set(packages))
    if not shutil.which("dpkg-query"):
        return None
    if not names:
        return {}
    columns = "--showformat=${Package} ${db:Status-Status} ${Version}\\n"
    rows = map(
        str.split, process.capture(["dpkg-query", "--show", columns, *names]).stdout.splitlines()
    )
    return {
        row[0]: re.sub(r"^\d+:|-[^-]*$", "", row[2]) for row in rows if row[1:2] == ["installed"]
    }


def offered(choices: Iterable[Sequence[str]]) -> list[str]:
    """Of each choice of names that has none installed, the first that apt can install."""
    choices = list(choices)
    present = installed_versions(name for names in choices for name in names)
    absent = [names for names in choices if present is not None and not present.keys() & names]
    if not (absent and shutil.which("apt-cache")):
        return []
    shown = process.capture(["apt-cache", "show", *(name for names in absent for name in names)])
    known = re.findall(r"^Package: (\S+)$", shown.stdout, re.MULTILINE)
    return [name for names in absent for name in [one for one in names if one in known][:1]]


def library_versions(packages: Iterable[str]) -> dict[str, str]:
    """Of those that are there. Without dpkg a header's digest stands for it, where one is known."""
    names = sorted(set(packages))
    if (versions := installed_versions(names)) is not None:
        return versions
    headers = (
        (name, folder / _HEADERS[name])
        for name in names
        if name in _HEADERS
        for folder in reversed(header_folders())
    )
    return {name: file_digest(header) for name, header in headers if header.is_file()}


def _absent(packages: Iterable[str]) -> tuple[str, ...]:
    can_tell = {name for name in packages if name in _HEADERS or shutil.which("dpkg-query")}
    return tuple(sorted(can_tell - library_versions(can_tell).keys()))


def diagnose(packages: Iterable[str], *, compiles: bool = True) -> Machine:
    absent = _absent(packages)
    if not compiles:
        return Machine(None, absent, (), absent)
    lacks: list[str] = []
    supply: list[str] = []
    toolchain = incomplete = None
    for candidate in candidates():
        if toolchain := candidate.toolchain:
            break
        incomplete = incomplete or candidate
    if toolchain is None and incomplete:
        lacks += [f"{part} for {incomplete.path.name}" for part in incomplete.lacks]
        supply += _clang_packages(incomplete.major)
    elif toolchain is None:
        lacks.append("clang")
        supply += _offered_clang()
    programs = [name for name in _REQUIRED if not shutil.which(name)]
    optional = [name for name in _OPTIONAL if not shutil.which(name)]
    supply += [(_REQUIRED | _OPTIONAL)[name] for name in programs + optional] + list(absent)
    return Machine(toolchain, (*lacks, *programs, *absent), tuple(optional), tuple(supply))


def inspect(packages: Sequence[str], progress: Progress, *, install_missing: bool) -> Machine:
    """Which of these packages are missing in the end. It asks for no compiler."""
    diagnosis = diagnose(packages, compiles=False)
    return supply(diagnosis, packages, progress, compiles=False) if install_missing else diagnosis


def supply(
    diagnosis: Machine, packages: Sequence[str], progress: Progress, *, compiles: bool = True
) -> Machine:
    """The only way that the system is changed. Gives what is missing afterwards."""
    if not diagnosis.command:
        return diagnosis

    def run(command: str) -> None:
        progress.note(f"Running: {command}")
        # On the terminal itself, where sudo can ask for a password.
        if process.start(["sh", "-c", command], stdout=2).wait():
            raise MachineError(f"This failed: {command}", hint="Its own message is above.")

    # Which clang to ask for is known only once apt has its lists.
    run(diagnosis.command.partition(" && ")[0])
    run(diagnose(packages, compiles=compiles).command.partition(" && ")[2])
    return diagnose(packages, compiles=compiles)
