"""The build in forms that other tools take: a tarball for Bazel, and an index for pip."""

import gzip
import html
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from packaging.utils import parse_wheel_filename

from ci_toolkit.build.layout import Installation, rewrite
from ci_toolkit.cache.archives import unpack, write_tar
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.keys import file_digest
from ci_toolkit.cache.trees import link_tree

TARBALL = "python-tsan.tar.gz"
TARBALL_PREFIX = "python"
INDEX = "simple"


@dataclass(frozen=True)
class Exported:
    tarball: Path
    sha256: str
    index: Path
    wheels: tuple[Path, ...]


def _write_tarball(
    interpreter: Installation, trees: Iterable[Path], tarball: Path, program: Path | None
) -> None:
    with tempfile.TemporaryDirectory(dir=tarball.parent) as scratch:
        copy = Installation(Path(scratch, TARBALL_PREFIX), interpreter.series)
        link_tree(interpreter.prefix, copy.prefix)
        for tree in trees:  # of libraries, which are found through the interpreter's RPATH
            link_tree(tree, copy.prefix)
        if program:
            rewrite(copy.python, program.read_bytes())
        copy.noop_python.unlink(missing_ok=True)  # it detects nothing, and could be mistaken
        # Bazel's rules look for the headers under the name that a build with the GIL has.
        copy.include.with_name(f"python{copy.series}").symlink_to(copy.include.name)
        for wheel in copy.stdlib.glob("ensurepip/_bundled/pip-*.whl"):
            unpack(wheel, copy.site_packages, wheel.name)
        partial = Path(scratch, TARBALL)
        # No name and no time, so the same build always has the same checksum.
        with partial.open("wb") as file, gzip.GzipFile("", "wb", 4, file, mtime=0) as packed:
            write_tar(copy.prefix, packed, f"{TARBALL_PREFIX}/")  # type: ignore[arg-type]
        partial.replace(tarball)


def _write_page(folder: Path, links: dict[str, str]) -> None:
    anchors = "".join(
        f'<a href="{html.escape(target)}">{html.escape(text)}</a><br>\n'
        for text, target in sorted(links.items())
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "index.html").write_text(f"<!DOCTYPE html>\n<html><body>\n{anchors}</body></html>\n")


def _write_index(wheels: Iterable[Path], index: Path) -> tuple[Path, ...]:
    """As PEP 503 describes it."""
    projects: dict[str, dict[str, str]] = {}
    copies = []
    for wheel in wheels:
        name = parse_wheel_filename(wheel.name)[0]
        (index / name).mkdir(parents=True, exist_ok=True)
        copies.append(shutil.copyfile(wheel, index / name / wheel.name))
        link = f"{quote(wheel.name)}#sha256={file_digest(wheel)}"
        projects.setdefault(name, {})[wheel.name] = link
    for name_text, links in projects.items():
        _write_page(index / name_text, links)
    _write_page(index, {name: f"{name}/" for name in projects})
    return tuple(copies)


def write(
    folder: Path,
    interpreter: Installation,
    entries: Sequence[Entry],
    toolchains: Path | None,
    program: Path | None = None,
) -> Exported:
    """`toolchains` is the tree of libraries that came with the compiler.

    `program` replaces the interpreter's, where the sanitizer needs our additions to that.
    """
    tarball = folder / TARBALL
    trees = [toolchains, *(entry.tree for entry in entries if not entry.wheels.is_dir())]
    _write_tarball(interpreter, filter(None, trees), tarball, program)
    sha256 = file_digest(tarball)
    (folder / f"{TARBALL}.sha256").write_text(f"{sha256}  {TARBALL}\n")
    wheels = [wheel for entry in entries for wheel in sorted(entry.wheels.glob("*.whl"))]
    return Exported(tarball, sha256, folder / INDEX, _write_index(wheels, folder / INDEX))
