"""The toolkit's own toolchain: a pinned clang from conda-forge, with CPython's libraries.

Its cache entry has conda's files in `conda`, links to the programs that builds call in `bin`, and
in `tree` the libraries that an environment needs as it runs.
"""

import json
import os
import platform
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from ci_toolkit.build.layout import PLACEHOLDER_PREFIX, relocate_pkg_config
from ci_toolkit.build.toolchain import Toolchain
from ci_toolkit.cache.keys import digest_of
from ci_toolkit.cache.store import Store, Wanted
from ci_toolkit.cache.trees import remove_tree
from ci_toolkit.errors import MachineError
from ci_toolkit.sources.conda import CONDA_PACKAGES, CondaForge, CondaPackage
from ci_toolkit.textfile import read_data

NAME = "toolchain"
_PARTS = read_data(__file__, "managed_toolchain.toml")
SUPPLIED = frozenset(_PARTS["supplies"])
_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# Raise this when a change here changes what is made of the same packages.
_LOGIC = "1"


def pin_file() -> Path:
    return Path(__file__).with_name(f"managed_toolchain_{platform.machine()}.json")


def solve(forge: CondaForge) -> tuple[CondaPackage, ...]:
    name = _PLATFORMS.get(platform.machine())
    specs = [one.format(platform=name) for one in (*_PARTS["compilers"], *_PARTS["libraries"])]
    if not (name and (packages := forge.resolve("the toolchain", specs))):
        raise MachineError(
            f"conda-forge has no toolchain for this machine ({platform.machine()}).",
            hint="Install clang, and add --toolchain system.",
        )
    return packages


def obtain(store: Store, forge: CondaForge, *, reason: str, fetch: bool) -> Toolchain:
    """Without `fetch` it is good for keys only. Where no pins ship, the lock has them."""
    file = pin_file()
    packages = CONDA_PACKAGES.validate_json(file.read_bytes()) if file.exists() else solve(forge)
    inputs = {f"package {one.name}": one.sha256 for one in packages}
    wanted = Wanted(NAME, "tool", {**inputs, "logic": digest_of([_LOGIC, _PARTS])})
    versions = {one.name.partition("_linux-")[0]: one.version for one in packages}

    def fill(folder: Path) -> None:
        megabytes = sum(one.size for one in packages) // 10**6
        store.progress.start(NAME, f"fetching clang {versions['clang']}, {megabytes} MB{reason}")
        _install(forge, packages, folder)

    if fetch and store.obtain(wanted, fill)[1] == "built":
        store.progress.finish(NAME, "downloaded")
    home, major = store.path_of(wanted), versions["clang"].partition(".")[0]
    tools = home / "conda/bin"
    return Toolchain(
        cc=tools / "clang",
        cxx=tools / "clang++",
        runtime=home / f"conda/lib/clang/{major}/lib/linux/libclang_rt.tsan-{platform.machine()}.a",
        linker=tools / "ld.lld",
        symbolizer=tools / "llvm-symbolizer",
        ccache=tools / "ccache",
        version=versions["clang"],
        digest=wanted.key,
        home=home,
        libc=f"glibc {versions['sysroot']}",
    )


def _install(forge: CondaForge, packages: Sequence[CondaPackage], home: Path) -> None:
    conda, triple = home / "conda", f"{platform.machine()}-conda-linux-gnu"
    forge.install("the toolchain", packages, conda, PLACEHOLDER_PREFIX, step=NAME)
    _place_libraries(conda, conda / triple / "sysroot/usr", home / "tree")
    _link(conda / "ssl/cacert.pem", home / "tree/ssl/cacert.pem")
    # conda-forge hides it, since OpenMP's runtime would load it into every program.
    _link(conda / "lib/libarcher.so.bak", conda / "lib/archer/libarcher.so")
    (conda / "bin" / f"{triple}.cfg").write_text(f"--sysroot=<CFGDIR>/../{triple}/sysroot\n")
    programs = {name: name for name in _PARTS["programs"]} | {"pkg-config": "pkg-config.bin"}
    programs |= {name: f"{triple}-{name}" for name in _PARTS["binutils"]}
    (home / "bin").mkdir()
    for name, target in programs.items():
        (home / "bin" / name).symlink_to(f"../conda/bin/{target}")
    _remove_unused(conda, [*programs.values(), *_PARTS["called-by-path"], f"{triple}*"])


def _link(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    os.link(file.resolve(), target)


def _place_libraries(conda: Path, sysroot: Path, tree: Path) -> None:
    """Into the sysroot, so that no flag names them, and builds find none of clang's own."""
    names = {spec.partition(" ")[0] for spec in _PARTS["libraries"]}
    records = (json.loads(path.read_bytes()) for path in (conda / "conda-meta").glob("*.json"))
    for file in (file for one in records if one["name"] in names for file in one["files"]):
        is_for_builds = file.startswith(("include/", "lib/lib", "lib/pkgconfig/"))
        if is_for_builds and (conda / file).is_file():
            _link(conda / file, sysroot / file)
            if fnmatch(file, "lib/*.so.*"):
                _link(conda / file, tree / file)
    for name in _PARTS["support"]:
        _link(conda / "lib" / name, tree / "lib" / name)
    relocate_pkg_config(sysroot, PLACEHOLDER_PREFIX)


def _remove_unused(conda: Path, programs: Sequence[str]) -> None:
    unused = [path for pattern in _PARTS["unused"] for path in conda.glob(pattern)]
    unused += [
        path
        for path in (conda / "bin").iterdir()
        if not any(fnmatch(path.name, pattern) for pattern in programs)
    ]
    kept = tuple(_PARTS["sanitizer-runtimes"])
    runtimes = conda.glob("lib/clang/*/lib/*/*")
    unused += [path for path in runtimes if not path.name.partition(".")[2].startswith(kept)]
    for path in unused:
        if path.is_dir() and not path.is_symlink():
            remove_tree(path)
        else:
            path.unlink()
