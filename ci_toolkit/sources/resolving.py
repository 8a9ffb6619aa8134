"""Turns a recipe's source, or what `--source` says instead, into one exact tree."""

import dataclasses
import itertools
import os
import platform
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter

from ci_toolkit.cache.keys import FILE_INPUT, KeyInputs, digest_of, file_digest
from ci_toolkit.cache.store import Store, Wanted
from ci_toolkit.cache.transfer import in_transit, local_path
from ci_toolkit.errors import InputError
from ci_toolkit.recipe.catalog import own_folder
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.recipe.project.metadata import Metadata, read_metadata
from ci_toolkit.recipe.schema import Commit, Recipe, Sha256, Source
from ci_toolkit.recipe.templates import expand
from ci_toolkit.redaction import without_credentials
from ci_toolkit.sources import debian, git, local
from ci_toolkit.sources.apt import pool_addresses
from ci_toolkit.sources.download import Downloader
from ci_toolkit.sources.index import find_sdist
from ci_toolkit.sources.lock import Pins
from ci_toolkit.sources.patches import Patch

VERSION_PATTERN = r"^\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?$"

_COMMIT: TypeAdapter[str] = TypeAdapter(Commit)
_SHA256: TypeAdapter[str] = TypeAdapter(Sha256)
_SDIST: TypeAdapter[tuple[str, str]] = TypeAdapter(
    tuple[Annotated[str, StringConstraints(pattern=r"^[\w.!+]+$")], Sha256]
)
_METADATA = TypeAdapter(Metadata)
_TEST_MODULES = ("test_*.py", "*_test.py", "conftest.py")
_NEVER_BUILT = ("/ci-toolkit.y*ml", "/*suppressions*.txt", "/*.supp")


@dataclass(frozen=True)
class ResolvedSource:
    origin: str  # for people
    inputs: KeyInputs  # all that decides its content
    write: Callable[[Path], None]  # makes a folder that does not exist yet
    version: str = ""  # if known without looking inside
    folder: Path | None = None  # of a local source
    files: Mapping[str, str] = field(default_factory=dict)  # its fingerprints
    tag: str = ""  # what git would take the version from
    patches: int = 0

    @property
    def digest(self) -> str:
        return digest_of(dict(self.inputs))


def is_version(text: str) -> bool:
    return re.match(VERSION_PATTERN, text) is not None


def _default_exclusions(folder: Path) -> list[str]:
    listing = known_packages().lists_installed_files
    tests = [name for name in ("tests", "test") if not (folder / name / listing).exists()]
    return [f"/{name}/**/{module}" for name in tests for module in _TEST_MODULES] + ["/test_*.py"]


def _exactly(path: Path, folder: Path) -> list[str]:
    """A pattern for this one file, if it lies in the folder."""
    path = Path(os.path.abspath(path))
    if not path.is_relative_to(folder):
        return []
    return ["/" + re.sub(r"([][*?\\ ])", r"\\\1", path.relative_to(folder).as_posix())]


class SourceResolver:
    def __init__(
        self, store: Store, pins: Pins, *, attempts: int, patch_program: str = "patch"
    ) -> None:
        self._store = store
        self._patch_program = patch_program
        self._pins = pins
        self._downloader = Downloader(store, attempts)

    def resolve(self, recipe: Recipe, version: str, override: str | None) -> ResolvedSource:
        """`override` is a PATH, a URL or git+URL@REF; a VERSION has become `version` by now."""
        source = expand(recipe.source, version)
        patches = [
            Patch(recipe.folder, name, recipe.where("source", "patches", number))
            for number, name in enumerate(source.patches)
        ]
        return self.patched(self._unpatched(recipe, source, version, override), patches)

    def patched(self, source: ResolvedSource, patches: Sequence[Patch]) -> ResolvedSource:
        inputs = dict(source.inputs)
        for number, patch in enumerate(patches, start=source.patches + 1):
            inputs[f"patch {number}"] = patch.digest()

        def write(target: Path) -> None:
            source.write(target)
            for patch in patches:
                patch.apply(target, self._patch_program)

        count = source.patches + len(patches)
        return dataclasses.replace(source, inputs=inputs, write=write, patches=count)

    def _unpatched(
        self, recipe: Recipe, source: Source, version: str, override: str | None
    ) -> ResolvedSource:
        if override:
            return self.overridden(recipe, override)
        if folder := own_folder(recipe):
            if not folder.is_dir():
                raise InputError(f"{recipe.where('source', 'path')}: {folder} is no folder.")
            return self._folder(recipe, folder)
        if url := source.git:
            ref = source.commits.get(version) or source.ref
            if git.is_local(url) and "://" not in url:
                url = os.path.abspath(recipe.folder / url)
            return dataclasses.replace(self._commit(recipe.name, url, ref), version=version)
        if package := source.debian_source:
            return self._source_package(package)
        return self._release(recipe, source, version)

    def _source_package(self, name: str) -> ResolvedSource:
        system = platform.freedesktop_os_release()
        question = [name, system.get("ID"), system.get("VERSION_CODENAME")]
        subject, shape = f"source package {name}", TypeAdapter(debian.SourcePackage)
        found = self._pins.pin(
            "archive", subject, question, shape, lambda: debian.find_package(name)
        )
        return ResolvedSource(
            f"{subject} {found.version}",
            {"source package": digest_of(sorted(found.files.values()))},
            lambda target: debian.unpack_package(name, found, self._downloader, target),
            version=found.version,
        )

    def overridden(self, recipe: Recipe, override: str) -> ResolvedSource:
        if override.startswith("git+"):
            url, ref = git.split_address(override)
            if git.is_local(url) and "://" not in url:
                url = os.path.abspath(os.path.expanduser(url))
            return self._commit(recipe.name, url, ref)
        address, _, sha256 = override.partition("#sha256=")
        if sha256 and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
            raise InputError(f"--source {recipe.name}: {sha256!r} is no sha256.")
        if (path := local_path(address)) is not None:
            path = Path(os.path.abspath(path.expanduser()))
            if path.is_dir():
                return self._folder(recipe, path)
            if not path.is_file():
                raise InputError(
                    f"--source {recipe.name}={override}: no such file or folder.",
                    hint="A source is a PATH, a VERSION, a URL or git+URL@REF.",
                )
            address = str(path)
        return self._archive(recipe.name, [address], sha256.lower() or None)

    def _folder(self, recipe: Recipe, folder: Path) -> ResolvedSource:
        exclude = recipe.source.exclude
        patterns = [*_NEVER_BUILT, *(_default_exclusions(folder) if exclude is None else exclude)]
        settings = [recipe.file, self._pins.file, *(recipe.folder / f for f in recipe.suppressions)]
        patterns += [pattern for file in settings if file for pattern in _exactly(file, folder)]
        files = local.fingerprints(folder, local.list_files(folder, patterns))
        inputs = {FILE_INPUT + path: fingerprint for path, fingerprint in files.items()}
        # The tag alone, so that a commit which changes only tests rebuilds nothing.
        tag = git.nearest_tag(folder) if read_metadata(folder).versioned_by_git else ""
        return ResolvedSource(
            origin="local folder",
            inputs=inputs | ({"git tag": tag} if tag else {}),
            write=lambda target: local.copy_folder(folder, files, target),
            folder=folder,
            files=files,
            tag=tag,
        )

    def pinned_commit(self, url: str, ref: str) -> str:
        if git.is_commit(ref):
            return ref
        shown = without_credentials(url)
        return self._pins.pin(
            "git", f"git+{shown}@{ref}", [shown, ref], _COMMIT, lambda: git.resolve_ref(url, ref)
        )

    def _commit(self, name: str, url: str, ref: str) -> ResolvedSource:
        commit = self.pinned_commit(url, ref)

        def write(target: Path) -> None:
            wanted = Wanted(name, "source", {"commit": commit})
            entry, _ = self._store.obtain(
                wanted, lambda at: git.fetch_commit(url, commit, at / "src")
            )
            shutil.copytree(entry.sources, target, symlinks=True)

        tag = ref if is_version(ref.removeprefix("v")) else ""
        inputs = {"source commit": commit} | ({"git tag": tag} if tag else {})
        return ResolvedSource(f"git+{without_credentials(url)}@{commit}", inputs, write, tag=tag)

    def _release(self, recipe: Recipe, source: Source, version: str) -> ResolvedSource:
        name = recipe.name
        if isinstance(source.sha256, dict):
            sha256 = source.sha256.get(version)
        else:  # one checksum is that of the recipe's own version
            sha256 = source.sha256 if version == (recipe.version or "") else None
        if not (project := source.pypi):
            urls = [url if "://" in url else str(recipe.folder / url) for url in source.url]
            resolved = self._archive(name, urls, sha256, source.debian)
            return dataclasses.replace(resolved, version=version)

        def newest() -> tuple[str, str]:
            sdist = find_sdist(project, version or None, self._downloader.attempts)
            return sdist.version, sdist.sha256 or self._downloader.checksum_of(name, [sdist.url])

        if not (sha256 and version):
            subject = f"{project} {version}".strip()
            version, listed = self._pins.pin("sdist", subject, subject, _SDIST, newest)
            sha256 = sha256 or listed

        def addresses() -> Iterator[str]:  # lazy: a cached archive needs no index
            yield find_sdist(project, version, self._downloader.attempts).url

        return self._downloaded(name, f"sdist {project} {version}", addresses, sha256, version)

    def sdist(
        self, name: str, version: str, question: str, find: Callable[[], str]
    ) -> ResolvedSource:
        """`find` gives its address, and is not asked once the archive is in the cache."""

        def addresses() -> Iterator[str]:
            yield find()

        sha256 = self._pins.fact(
            ["sdist", question], _SHA256, lambda: self._downloader.checksum_of(name, addresses())
        )
        return self._downloaded(name, f"sdist {name} {version}", addresses, sha256, version)

    def _archive(
        self, name: str, urls: list[str], sha256: str | None, debian: str | None = None
    ) -> ResolvedSource:
        def addresses() -> Iterator[str]:
            return itertools.chain(urls, pool_addresses(debian, "/debian") if debian else ())

        shown = without_credentials(urls[0]).partition("?")[0]
        path = local_path(urls[0])
        if sha256 is None and path and path.is_file():
            sha256 = file_digest(path)
        checksum = sha256 or self._pins.pin(
            "archive",
            shown,
            without_credentials(urls[0]),
            _SHA256,
            lambda: self._downloader.checksum_of(name, addresses()),
        )
        return self._downloaded(name, path.name if path else shown, addresses, checksum)

    def _downloaded(
        self,
        name: str,
        origin: str,
        addresses: Callable[[], Iterator[str]],
        sha256: str,
        version: str = "",
    ) -> ResolvedSource:
        def write(target: Path) -> None:
            self._downloader.unpack(name, addresses(), sha256, target)

        return ResolvedSource(origin, {"source archive": sha256}, write, version)

    def metadata(self, source: ResolvedSource) -> Metadata:
        if source.folder and not source.patches:
            return read_metadata(source.folder)

        def look_inside() -> Metadata:
            with in_transit(self._store.partial) as folder:
                source.write(folder)
                return read_metadata(folder)

        question = ["metadata", sorted(Metadata.model_fields), source.digest]
        return self._pins.fact(question, _METADATA, look_inside)
