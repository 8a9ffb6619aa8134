"""The package index and the Debian mirror that this machine is set up to use."""

import configparser
import functools
import os
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ci_toolkit.cache.transfer import Transfer, TransferError
from ci_toolkit.errors import SourceError
from ci_toolkit.redaction import redact

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Sdist:
    version: str
    url: str
    sha256: str | None


def _pip_files() -> list[Path]:
    """From the weakest to the strongest."""
    home = Path.home()
    shared = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)
    files = [Path(folder, "pip/pip.conf") for folder in shared]
    files += [Path("/etc/pip.conf"), home / ".pip/pip.conf"]
    files.append(Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "pip/pip.conf"))
    if named := os.environ.get("PIP_CONFIG_FILE"):
        return [] if named == os.devnull else [*files, Path(named)]
    return files


def pip_setting(name: str) -> str:
    if value := os.environ.get(f"PIP_{name.upper().replace('-', '_')}"):
        return value
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read(_pip_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise SourceError(f"pip's settings cannot be read: {error}") from None
    return parser.get("install", name, fallback="") or parser.get("global", name, fallback="")


def index_url() -> str:
    """Empty where the machine names none, which leaves each library its own default."""
    named = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    return named or pip_setting("index-url")


def _is_version(text: str | None, wanted: str | None) -> bool:
    try:
        version = Version(text or "")
        return version == Version(wanted) if wanted else not version.is_prerelease
    except InvalidVersion:
        return False


def find_sdist(project: str, version: str | None, attempts: int) -> Sdist:
    """That version's sdist, or the newest release's."""
    import pypi_simple

    try:
        with pypi_simple.PyPISimple(index_url() or pypi_simple.PYPI_SIMPLE_ENDPOINT) as client:
            ask = functools.partial(client.get_project_page, project, timeout=_TIMEOUT_SECONDS)
            files = Transfer(attempts).retrying(ask).packages
    except pypi_simple.NoSuchProjectError:
        raise SourceError(f"The package index has no project {project!r}.") from None
    except (TransferError, ValueError) as error:
        raise SourceError(
            f"The package index did not answer for {project}.",
            detail=redact(str(error)),
            hint="Check the network, or give a folder or an archive with --source.",
        ) from None
    found = [
        Sdist(file.version or "", file.url, file.digests.get("sha256"))
        for file in files
        if file.package_type == "sdist"
        and _is_version(file.version, version)
        and (version or not file.is_yanked)
    ]
    if not found:
        raise SourceError(f"The package index has no sdist of {project} {version or ''}".strip())
    return max(found, key=lambda sdist: Version(sdist.version))
