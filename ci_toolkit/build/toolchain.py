"""Finds a clang that has the sanitizer's runtime, a linker and a symbolizer."""

import os
import platform
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.cache.keys import KeyInputs, digest_of, file_digest
from ci_toolkit.sanitizer.description import DEFAULT, Sanitizer
from ci_toolkit.shipped import NATIVE

# What we add to every compiler, and so to every key.
SHIM_BODY = Path(__file__).with_name("compiling") / "compiler_shim.sh"
SHIM_IN_A_COPY = SHIM_BODY.with_name("in_a_copy.sh")
NOOP_RUNTIME = NATIVE / "interpreter" / "noop_runtime.c"
COUNTERS = NATIVE / "project" / "ci_toolkit_counters.c"
MARK_HEADER = NATIVE / "project" / "ci_toolkit_mark.h"
READERS_HEADER = NATIVE / "interpreter" / "readers.h"

# In the order of preference: the version that is tested, then its neighbours.
CLANG_VERSIONS = (19, 18, 20, 21, 22, 17, 16, 15, 14)

# A static clang is too large to hash on every run, and its size tells builds apart well enough.
_LARGEST_HASHED_DRIVER = 16 * 1024 * 1024


def libc_version() -> str:
    return os.confstr("CS_GNU_LIBC_VERSION") or "unknown"


def header_folders() -> list[Path]:
    """The machine's own, in the order in which its compilers search them."""
    names = ("local/include", f"include/{platform.machine()}-linux-gnu", "include")
    return [Path("/usr", name) for name in names]


def _library_folders() -> list[Path]:
    names = ("local/lib64", "local/lib", f"lib/{platform.machine()}-linux-gnu", "lib64", "lib")
    return [Path("/usr", name) for name in names]


@dataclass(frozen=True)
class Toolchain:
    cc: Path
    cxx: Path
    runtime: Path  # ThreadSanitizer's, as an archive
    linker: Path
    symbolizer: Path
    ccache: Path | None
    version: str
    digest: str  # of the driver and the runtime, which tells two builds of one version apart
    home: Path | None = None  # the cache entry of our own; None for the machine's
    libc: str = field(default_factory=libc_version)  # that it compiles against
    sanitizer: Sanitizer = DEFAULT

    @property
    def libraries(self) -> Path | None:
        """What our own adds to an installation, for its code to run."""
        return self.home and self.home / "tree"

    def program(self, name: str) -> str:
        """How to call one such as `nm` or `patch`."""
        own = self.home and self.home / "bin" / name
        return str(own) if own and own.exists() else name

    def search_path(self) -> list[str]:
        return [*([str(self.home / "bin")] if self.home else []), *os.get_exec_path()]

    def system_flags(self) -> list[str]:
        """With these, our own finds the machine's libraries, after those that it has itself."""
        if not self.home:
            return []
        flags = [f"-idirafter{folder}" for folder in header_folders()]
        flags += [f"-Wl,-L{folder}" for folder in _library_folders()]
        return [*flags, "-Wl,--allow-shlib-undefined"]  # they may need a newer C library

    def variables(self, *, with_system: bool) -> dict[str, str]:
        """What a build needs beside the compiler's flags."""
        if not self.home:
            return {}
        folders = [*self.home.glob("conda/*/sysroot/usr/lib")]
        folders += [*_library_folders(), Path("/usr/share")] if with_system else []
        return {
            "LD_LIBRARY_PATH": str(self.home / "tree/lib"),
            "PKG_CONFIG_LIBDIR": os.pathsep.join(str(one / "pkgconfig") for one in folders),
            # Named in front, the machine's folders would mix its C library with the sysroot's.
            "PKG_CONFIG_SYSTEM_INCLUDE_PATH": os.pathsep.join(map(str, header_folders())),
            "PKG_CONFIG_SYSTEM_LIBRARY_PATH": os.pathsep.join(map(str, _library_folders())),
        }

    @property
    def description(self) -> str:
        return f"clang {self.version}"

    @property
    def major(self) -> str:
        return self.version.split(".")[0]

    @property
    def archer(self) -> Path | None:
        """The tool that tells the sanitizer of OpenMP's barriers. It comes with LLVM's runtime."""
        libraries = self.cc.resolve().parent.parent / "lib"
        return next((p for d in ("", "*/") for p in libraries.glob(f"{d}libarcher.so")), None)

    def key_inputs(self) -> KeyInputs:
        return {
            "compiler": self.version,
            "compiler files": self.digest,
            "architecture": platform.machine(),
            "libc": self.libc,
        }


@dataclass(frozen=True)
class Candidate:
    """A clang that was found. It is usable if it lacks nothing."""

    path: Path
    major: str
    lacks: tuple[str, ...]
    toolchain: Toolchain | None


def _first(paths: Iterable[Path | str | None]) -> Path | None:
    return next((Path(path) for path in paths if path and os.path.isfile(path)), None)


def _runtime(cc: Path) -> Path | None:
    """That of this very clang. Another version's may lie beside it."""
    resources = Path(process.capture([cc, "-print-resource-dir"], timeout=60).stdout.strip())
    machine = platform.machine()
    layouts = (f"linux/libclang_rt.tsan-{machine}.a", f"{machine}-*/libclang_rt.tsan.a")
    return _first(path for layout in layouts for path in sorted(resources.glob(f"lib/{layout}")))


def _examine(cc: Path) -> Candidate | None:
    banner = process.capture([cc, "--version"], timeout=60).stdout
    version = re.search(r"clang version ((\d+)[\w.]*)", banner)
    if not version:
        return None
    major = version[2]
    folder = re.search(r"^InstalledDir: (.+)$", banner, re.MULTILINE)
    # Older versions name the folder of the link that started them, not their own.
    homes = [Path(folder[1])] if folder else []
    homes += [path.resolve().parent for path in (cc, *(h / f"clang-{major}" for h in homes))]

    def tool(name: str) -> Path | None:
        on_path = (shutil.which(f"{name}-{major}"), shutil.which(name))
        return _first([*(home / name for home in reversed(homes)), *on_path])

    twin = cc.with_name(cc.name.replace("clang", "clang++", 1))
    parts = {
        "clang++": twin if twin != cc and twin.is_file() else tool("clang++"),
        "the ThreadSanitizer runtime": _runtime(cc),
        "lld": tool("ld.lld"),
        "llvm-symbolizer": tool("llvm-symbolizer"),
    }
    cxx, runtime, linker, symbolizer = parts.values()
    if not (cxx and runtime and linker and symbolizer):
        return Candidate(cc, major, tuple(name for name, at in parts.items() if not at), None)
    size = cc.stat().st_size
    driver = file_digest(cc) if size <= _LARGEST_HASHED_DRIVER else str(size)
    digest = digest_of([banner.splitlines()[0], driver, file_digest(runtime)])
    ccache = _first([shutil.which("ccache")])
    return Candidate(
        cc, major, (), Toolchain(cc, cxx, runtime, linker, symbolizer, ccache, version[1], digest)
    )


def _on_path(name: str) -> Path | None:
    """Passes over ccache's links, which only stand in for a compiler further down PATH."""
    for folder in os.get_exec_path():
        found = shutil.which(name, path=folder)
        if found and Path(found).resolve().name != "ccache":
            return Path(os.path.abspath(found))
    return None


def candidates() -> Iterator[Candidate]:
    """Only $CC if it names a clang; a gcc there is the caller's habit and no choice for us."""
    words = os.environ.get("CC", "").split()
    named = _on_path(words[-1]) if words else None
    if named and (chosen := _examine(named)):
        yield chosen
        return
    for name in (*(f"clang-{major}" for major in CLANG_VERSIONS), "clang"):
        if (path := _on_path(name)) and (candidate := _examine(path)):
            yield candidate
