"""Debian's own index of which package holds which file, cut down to what builds look for."""

import os
import re
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.cache import locks
from ci_toolkit.cache.keys import digest_of
from ci_toolkit.cache.store import Store
from ci_toolkit.sources.apt import PrivateApt, list_addresses
from ci_toolkit.textfile import replacing

_FRESH_SECONDS = 30 * 86400
# Debian has one for each component. Ubuntu has one for all.
_TARGETS = "".join(
    f"""Acquire::IndexTargets::deb::{name} {{
    MetaKey "{folder}Contents-$(ARCHITECTURE)"; flatMetaKey "Contents-$(ARCHITECTURE)";
    ShortDescription "Contents"; Description "$(RELEASE) Contents"; flatDescription "Contents";
    Identifier "Contents"; KeepCompressed "true"; KeepCompressedAs "gz"; {more}
}};
"""
    for name, folder, more in (
        ("ci-toolkit", "$(COMPONENT)/", ""),
        ("ci-toolkit-whole", "", 'Fallback-Of "ci-toolkit";'),
    )
)
_KEPT = (
    r"^(usr/)?(s?bin|include)/|^(usr/)?lib/[^ ]*\.(so|a|pc|h|cmake)\s|^usr/share/(pkgconfig|cmake)/"
)
_CUT = '/usr/lib/apt/apt-helper cat-file "$@" | grep -aE "$KEPT"'


class AptIndex:
    """It is fetched when first asked, since only a build that lacks something needs it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def _fetch(self, table: Path) -> None:
        self._store.progress.note("Fetching apt's index of files, to find what the build lacks.")
        with tempfile.TemporaryDirectory(dir=table.parent) as folder:
            apt = PrivateApt(Path(folder), _TARGETS)
            if complaint := apt.update():
                self._store.progress.warn(
                    "apt could not fetch all of its index of files, so a package may go unnamed:\n"
                    f"{complaint.strip()}"
                )
            if lists := sorted(apt.folder.glob("lists/*Contents-*")):
                with replacing(table) as new, new.open("wb") as file:
                    variables = {**os.environ, "LC_ALL": "C", "KEPT": _KEPT}
                    process.start(
                        ["sh", "-c", _CUT, "sh", *lists], env=variables, stdout=file
                    ).wait()

    def _table(self) -> Path | None:
        if not (addresses := sorted(list_addresses())):
            return None
        # A cache may serve several systems, as with containers.
        table = self._store.shared_folder("apt") / f"files-{digest_of(addresses)[:16]}"
        with locks.hold(self._store.lock_file("apt-files")):
            if not table.exists() or time.time() - table.stat().st_mtime > _FRESH_SECONDS:
                self._fetch(table)
        return table if table.exists() else None

    def owners(self, names: Iterable[str]) -> dict[str, list[str]]:
        """The packages of each path that holds one of the names."""
        if not (table := self._table()):
            return {}
        patterns = [word for name in names for word in ("-e", f"/{name}")]
        command = ["grep", "-aiF", *patterns, str(table)]
        found: dict[str, list[str]] = {}
        for line in process.capture(command, env={**os.environ, "LC_ALL": "C"}).stdout.splitlines():
            path, packages = line.rsplit(maxsplit=1)
            found.setdefault(f"/{path}", []).extend(re.findall(r"([^/,]+)(?:,|$)", packages))
        return found
