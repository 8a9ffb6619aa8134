"""Source packages of the machine's own distribution, found through its apt mirrors."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from pydantic import StringConstraints

from ci_toolkit import process
from ci_toolkit.errors import MachineError, SourceError
from ci_toolkit.events import Record
from ci_toolkit.recipe.schema import Sha256
from ci_toolkit.redaction import redact
from ci_toolkit.sources.apt import PrivateApt, has_apt, pool_addresses
from ci_toolkit.sources.download import Downloader

_SETTINGS = Path("/etc/apt")
_PoolPath = Annotated[str, StringConstraints(pattern=r"^pool(/\w[\w+.~%-]*)+$")]


class SourcePackage(Record):
    version: Annotated[str, StringConstraints(pattern=r"^[\w+.~:-]+$")]
    files: dict[_PoolPath, Sha256]  # with no mirror's address, so that a lock serves any machine


def _ask_for_sources(folder: Path) -> str:
    """Writes the system's list of mirrors anew, for source packages. Gives apt's settings."""
    (lists := folder / "sources").mkdir()
    for file in (_SETTINGS / "sources.list", *(_SETTINGS / "sources.list.d").glob("*")):
        if file.is_file():
            text = file.read_text("utf-8", errors="replace")
            text = re.sub(r"(?mi)^(\s*(?:Types:\s*)?)deb(?: deb-src)?(?=\s)", r"\1deb-src", text)
            (lists / file.name).write_text(text, "utf-8")
    return f'Dir::Etc::sourcelist "/dev/null";\nDir::Etc::sourceparts "{lists}";\n'


def find_package(name: str) -> SourcePackage:
    if not has_apt():
        raise MachineError(
            f"The source package {name} needs apt.", hint="Give its archive with `source.url`."
        )
    with tempfile.TemporaryDirectory(prefix="ci-toolkit-") as scratch:
        apt = PrivateApt(Path(scratch), _ask_for_sources(Path(scratch)))
        complaint = apt.update()
        try:
            listing = apt.run("source", "--print-uris", "--only-source", "--", name)
        except SourceError as error:
            raise SourceError(
                f"apt knows no source package {name}.",
                detail=f"{complaint}\n{error.detail}".strip(),
                hint="`dpkg-query -Wf '${source:Package}' PACKAGE` names that of an installed one.",
            ) from None
    files = dict(re.findall(r"(?m)^'\S*?/(pool/\S+)' \S+ \d+ SHA256:(\w+)", listing))
    version = re.search(r"' \S+?_(\S+)\.dsc ", listing)
    if not (files and version):
        raise SourceError(f"apt lists no checked files for {name}.", detail=redact(listing))
    return SourcePackage(version=version[1], files=files)


def unpack_package(name: str, package: SourcePackage, downloader: Downloader, target: Path) -> None:
    if not shutil.which("dpkg-source"):
        raise MachineError(
            f"Unpacking the source package {name} needs dpkg-source.",
            hint="List dpkg-dev under `system.apt`, and add --install-deps.",
        )
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        for path, sha256 in package.files.items():
            file = downloader.file(name, pool_addresses(path), sha256)
            shutil.copyfile(file, Path(folder, unquote(path).rpartition("/")[2]))
        control = next(Path(folder).glob("*.dsc"), Path(folder, f"{name}.dsc"))
        done = process.capture(["dpkg-source", "--no-check", "--no-copy", "-x", control, target])
    if done.returncode:
        raise SourceError(f"The source package {name} cannot be unpacked.", detail=done.stderr)
