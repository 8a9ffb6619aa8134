"""Pins a set of conda-forge's packages, and installs it into a folder."""

import os
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter, ValidationError

from ci_toolkit import process
from ci_toolkit.cache.store import Store
from ci_toolkit.cache.transfer import in_transit
from ci_toolkit.cache.trees import fresh_folder
from ci_toolkit.errors import SourceError
from ci_toolkit.events import Record
from ci_toolkit.recipe.schema import Sha256
from ci_toolkit.redaction import redact
from ci_toolkit.sources import conda_settings
from ci_toolkit.sources.lock import Pins

_CLIENT = Path(__file__).with_name("conda_client.py")
_FILE_PATTERN = r"^[a-z0-9-]+/\w[\w.+-]*-[\w.+!]+-[\w.+]+\.(conda|tar\.bz2)$"
_PROGRESS = re.compile(r"downloaded \d+ of \d+ MB")
_TOKEN_IN_ADDRESS = re.compile(r"/t/[^/\s]+/")


class CondaPackage(Record):
    # From the channel's top, so that a lock names no server and serves with any mirror.
    file: Annotated[str, StringConstraints(pattern=_FILE_PATTERN)]
    sha256: Sha256
    size: int

    @property
    def name(self) -> str:
        return Path(self.file).name.rsplit("-", 2)[0]

    @property
    def version(self) -> str:
        return self.file.rsplit("-", 2)[1]


CONDA_PACKAGES = TypeAdapter(tuple[CondaPackage, ...])


@dataclass(frozen=True)
class CondaForge:
    _store: Store
    _pins: Pins
    _attempts: int

    def resolve(
        self, label: str, specs: Sequence[str], series: str | None = None
    ) -> tuple[CondaPackage, ...]:
        """With all that they need. Empty if they are not offered for this machine."""

        def solve() -> tuple[CondaPackage, ...]:
            self._store.progress.note(f"Resolving {label}")
            with in_transit(self._store.partial) as scratch:
                answer = fresh_folder(scratch) / "answer.json"
                self._ask(label, "solve", scratch, answer, *specs)
                try:
                    packages = CONDA_PACKAGES.validate_json(answer.read_bytes())
                except ValidationError:
                    raise SourceError(f"conda-forge lists {label} without checksums.") from None
            return tuple(sorted(packages, key=lambda one: one.file))

        question = [specs, platform.machine()]
        return self._pins.pin("conda", ", ".join(specs), question, CONDA_PACKAGES, solve, series)

    def install(
        self, label: str, packages: Sequence[CondaPackage], folder: Path, prefix: str, *, step: str
    ) -> None:
        """`prefix` is what their files will name as their place. No script of theirs is run."""
        with in_transit(self._store.partial) as scratch:
            listing = fresh_folder(scratch) / "packages.json"
            listing.write_bytes(CONDA_PACKAGES.dump_json(tuple(packages)))
            self._ask(label, "install", scratch, listing, folder, prefix, step=step)

    def _ask(self, label: str, *arguments: str | Path, step: str = "") -> None:
        variables = {**os.environ, **conda_settings.network_settings()}
        variables["CI_TOOLKIT_CONDA_CHANNEL"] = conda_settings.channel()
        variables["CI_TOOLKIT_CONDA_ATTEMPTS"] = str(self._attempts)
        complaints = []

        def hear(line: str) -> None:
            if _PROGRESS.fullmatch(line):
                self._store.progress.line(step, line)
            else:
                complaints.append(_TOKEN_IN_ADDRESS.sub("/", redact(line)))

        if process.stream([sys.executable, "-P", _CLIENT, *arguments], hear, env=variables):
            raise SourceError(
                f"Could not fetch {label} from conda-forge.",
                detail="\n".join(complaints).strip(),
                hint="Check the network, and the mirror that conda or pixi is set up to use.",
            )
