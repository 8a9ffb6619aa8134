"""Asks the machine's apt mirrors for more than apt keeps, and leaves the system's lists alone."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ci_toolkit import process
from ci_toolkit.errors import SourceError
from ci_toolkit.recipe.project.metadata import optional_text
from ci_toolkit.redaction import redact

_TIMEOUT_SECONDS = 600
# The system's hooks would act on the system's lists. The binary packages are never asked for here.
_SETTINGS = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Acquire::Languages "none";
Acquire::IndexTargets::deb::Packages::DefaultEnabled "false";
"""


def has_apt() -> bool:
    return bool(shutil.which("apt-get"))


def list_addresses() -> list[str]:
    """Those that an update would fetch, which are known before apt has any list."""
    if not has_apt():
        return []
    listing = process.capture(["apt-get", "update", "--print-uris"], timeout=_TIMEOUT_SECONDS)
    return [line.split()[0].strip("'") for line in listing.stdout.splitlines() if line.strip()]


def _mirrors(root: str) -> list[str]:
    """`mirror+file:` names a list of mirrors, as on GitHub's runners. Only apt could fetch it."""
    if not root.startswith("mirror+file:"):
        return [root]
    text = optional_text(Path(unquote(urlsplit(root).path)))
    lines = (line.split() for line in text.splitlines() if not line.startswith("#"))
    return [words[0].rstrip("/") for words in lines if words]


def pool_addresses(pool_path: str, archive: str = "") -> Iterator[str]:
    """On each mirror of that archive. Lazy, so that apt is not asked for a file that is at hand."""
    roots = dict.fromkeys(address.partition("/dists/")[0] for address in list_addresses())
    mirrors = dict.fromkeys(mirror for root in roots for mirror in _mirrors(root))
    yield from (f"{mirror}/{pool_path}" for mirror in mirrors if mirror.endswith(archive))


class PrivateApt:
    """apt with its lists in `folder`. It needs no root, and checks signatures as ever."""

    def __init__(self, folder: Path, settings: str = "") -> None:
        self.folder = folder
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "apt.conf").write_text(_SETTINGS + settings)
        self._options = {"Dir::State::lists": folder / "lists", "Dir::Cache": folder}

    def run(self, *arguments: str) -> str:
        options = (f"-o{name}={value}" for name, value in self._options.items())
        done = process.capture(
            ["apt-get", "-q", "-c", self.folder / "apt.conf", *options, *arguments],
            env={**os.environ, "LC_ALL": "C"},
            cwd=self.folder,
            timeout=_TIMEOUT_SECONDS,
        )
        if done.returncode:
            raise SourceError(
                f"`apt-get {arguments[0]}` failed.", detail=redact(done.stderr[-2000:])
            )
        return done.stdout

    def update(self) -> str:
        """apt's complaint, if any. A mirror that is gone need not be the one that matters."""
        try:
            self.run("update")
        except SourceError as error:
            return error.detail
        return ""
