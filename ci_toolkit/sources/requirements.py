"""Resolves requirements for the instrumented interpreter, and pins the result."""

import platform
import re
import subprocess
import tempfile
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import StringConstraints, TypeAdapter

from ci_toolkit import process
from ci_toolkit.cache.store import Store
from ci_toolkit.cache.transfer import local_path
from ci_toolkit.errors import InputError, SourceError
from ci_toolkit.events import Record
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.recipe.schema import Name, Recipe, Sha256
from ci_toolkit.recipe.templates import series_of
from ci_toolkit.redaction import redact, without_credentials
from ci_toolkit.sources import git
from ci_toolkit.sources.lock import Pin, Pins, pin_identity
from ci_toolkit.sources.resolving import ResolvedSource, SourceResolver
from ci_toolkit.sources.uv import stand_in_interpreter, uv_command, uv_variables

_NEEDS_SOURCE = re.compile(r"Wheels are required for `([^`]+)`")
_LIMITED = re.compile(r"([\w.-]+)(?:\[[^]]*\]|\{[^}]*\})?[<>=]")
_NO_SOLUTION = "No solution"
_NEEDS_PYTHON = re.compile(r"(?:requires?|depends? on) Python ?>=? ?(3\.\d+)")


class NoSolution(SourceError):
    """The index was reached, and has no versions that fit together on this Python."""

    def __init__(self, message: str, obstacle: str, *, hint: str, detail: str) -> None:
        super().__init__(message, hint=hint, detail=detail)
        self.obstacle = obstacle


class Pinned(Record):
    name: Name
    version: Annotated[str, StringConstraints(pattern=r"^[\w.!+]*$")] = ""  # empty beside `url`
    url: str = ""
    hashes: tuple[Sha256, ...] = ()

    @property
    def identity(self) -> str:
        """For keys. A URL is pinned by the commit in it, or by its one hash."""
        return self.version or " ".join((without_credentials(self.url), *self.hashes))

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    def line(self) -> str:
        """As a requirements file has it."""
        requirement = f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"
        return requirement + "".join(f" --hash=sha256:{digest}" for digest in self.hashes)


_PINNED = TypeAdapter(tuple[Pinned, ...])


def parse_requirement(text: str, origin: str) -> Requirement:
    try:
        return Requirement(text.strip())
    except InvalidRequirement as error:
        raise InputError(
            f"{origin}: {redact(text)!r} is no requirement: {str(error).splitlines()[0]}"
        ) from None


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def replaced(base: Iterable[Requirement], by: Sequence[Requirement]) -> list[Requirement]:
    """`base`, with `by` in place of its requirements of the same names."""
    names = {name_of(requirement) for requirement in by}
    return [*(requirement for requirement in base if name_of(requirement) not in names), *by]


def applicable(lines: Iterable[str], python: str, extras: Iterable[str] = ()) -> list[Requirement]:
    """Those whose markers hold on the instrumented interpreter, without the markers."""
    markers = {
        "python_version": series_of(python),
        "python_full_version": python,
        "implementation_version": python,
    }
    kept = []
    for requirement in (parse_requirement(line, "the project's metadata") for line in lines):
        marker, requirement.marker = requirement.marker, None
        if not marker or any(marker.evaluate(markers | {"extra": e}) for e in ("", *extras)):
            kept.append(requirement)
    return kept


def _parse_output(text: str) -> tuple[Pinned, ...]:
    pinned = []
    for line in text.replace("\\\n", " ").splitlines():
        if line.strip():
            spec, *hashes = (part.strip() for part in line.split("--hash=sha256:"))
            requirement = Requirement(spec)
            pinned.append(
                Pinned(
                    name=requirement.name,
                    version=str(requirement.specifier).lstrip("="),
                    url=without_credentials(requirement.url or ""),
                    hashes=tuple(hashes),
                )
            )
    return tuple(pinned)


def _question(
    lines: list[str], left_out: list[str], preferred: dict[str, str], series: str
) -> list[object]:
    return [lines, left_out, preferred, series, platform.machine()]


def locked_series(pins: Pins, known: Iterable[str]) -> list[str]:
    """Those of `known` that the lock holds requirements for."""

    def is_for(series: str, identity: str, pin: Pin) -> bool:
        # Earlier releases did not write the series down, but a build's requirements betray it.
        plain = _question(pin.subject.split(", "), [], {}, series)
        return pin.python == series or identity == pin_identity("requirements", plain)

    return [one for one in known if any(is_for(one, *item) for item in pins.given.items())]


@dataclass(frozen=True)
class RequirementResolver:
    _store: Store
    _pins: Pins
    _sources: SourceResolver
    python: str

    def _exact(self, requirement: Requirement) -> Requirement:
        """With a git ref replaced by its pinned commit."""
        url = requirement.url or ""
        if url.startswith("git+"):
            address, mark, fragment = url.partition("#")
            repository, ref = git.split_address(address)
            commit = self._sources.pinned_commit(repository, ref)
            requirement = Requirement(str(requirement))
            requirement.url = f"git+{repository}@{commit}{mark}{fragment}"
        elif url and (path := local_path(url)) and path.is_dir():
            raise InputError(
                f"{requirement}: a folder cannot be pinned, so a stale build of it could be used.",
                hint=f"Give it a recipe, {name_of(requirement)}.yaml, and list that under `needs`.",
            )
        return requirement

    def resolve(
        self,
        purpose: str,
        requirements: Iterable[Requirement],
        *,
        provided: Iterable[str] = (),
        preferred: Mapping[str, str] | None = None,
    ) -> tuple[Pinned, ...]:
        """`provided` packages come from elsewhere; `preferred` versions win where they fit."""
        exact = [self._exact(requirement) for requirement in requirements]
        if not exact:
            return ()
        lines = sorted({str(requirement) for requirement in exact})
        left_out, preferences = sorted(provided), dict(preferred or {})
        shown = [without_credentials(line) for line in lines]
        pinned = self._pins.pin(
            "requirements",
            ", ".join(shown),
            _question(shown, left_out, preferences, series_of(self.python)),
            _PINNED,
            lambda: self._compile(purpose, lines, left_out, preferences),
            series_of(self.python),
        )
        # Addresses come from the requirements, never from a lock: a lock only pins.
        urls = {name_of(requirement): requirement.url for requirement in exact if requirement.url}
        for pin in pinned:
            if not pin.version and pin.name not in urls:
                raise InputError(
                    f"{pin.name} would come from {pin.url}, which no requirement names.",
                    hint=f"If you trust it, add --with '{pin.name} @ {pin.url}'.",
                )
        return tuple(pin.model_copy(update={"url": urls.get(pin.name, "")}) for pin in pinned)

    def _ask_uv(
        self, lines: Iterable[str], *options: str | Path
    ) -> "subprocess.CompletedProcess[str]":
        python = stand_in_interpreter(self._store, self.python)
        with tempfile.NamedTemporaryFile("w", suffix=".in") as wanted:
            wanted.write("\n".join(lines))
            wanted.flush()
            command = uv_command("pip", "compile", wanted.name, "--python", python, *options)
            return process.capture(command, env=uv_variables(self._store), cwd="/")

    def source_of(self, pin: Pinned) -> ResolvedSource:
        """From where the installer takes it, on whichever index that is."""
        if pin.url:
            checksum = "".join(f"#sha256={digest}" for digest in pin.hashes[:1])
            return self._sources.overridden(Recipe(name=pin.name), pin.url + checksum)

        def address() -> str:
            done = self._ask_uv(
                [pin.line()], "--no-deps", "--no-binary=:all:", "--format=pylock.toml"
            )
            if done.returncode:
                raise self._failure(f"the sdist of {pin}", done.stderr)
            sdist = tomllib.loads(done.stdout)["packages"][0]["sdist"]
            return str(sdist.get("url") or Path("/", sdist["path"]))

        source = self._sources.sdist(pin.name, pin.version, pin.line(), address)
        if pin.hashes and source.inputs["source archive"] not in pin.hashes:
            raise SourceError(f"The sdist of {pin} has none of the pinned checksums.")
        return source

    def has_wheel(self, requirement: str) -> bool:
        def ask() -> bool:
            done = self._ask_uv([requirement], "--no-deps", "--only-binary=:all:")
            if done.returncode and _NO_SOLUTION not in done.stderr:
                raise self._failure(requirement, done.stderr)
            return done.returncode == 0

        question = _question([requirement], [], {}, series_of(self.python))
        return self._pins.fact(["wheel", question], TypeAdapter(bool), ask)

    def _compile(
        self, purpose: str, lines: list[str], left_out: list[str], preferred: Mapping[str, str]
    ) -> tuple[Pinned, ...]:
        """Takes wheels and supported releases only, and gives way for each package that must.

        The limits are no part of a pin's question, so that a lock outlasts a change to them.
        """
        limits = dict(known_packages().supported)
        self._store.progress.note(f"Resolving {purpose}")
        direct = (Requirement(line) for line in lines)
        from_source = {name_of(r) for r in direct if r.url and not r.url.endswith(".whl")}
        with tempfile.TemporaryDirectory() as folder:
            skipped, limited, result = (
                Path(folder, name) for name in ("skip", "limits", "out.txt")
            )
            skipped.write_text("\n".join(left_out))
            # uv keeps the versions that it finds in its output file, where they fit.
            result.write_text("".join(f"{name}=={at}\n" for name, at in preferred.items()))
            options = (
                *("--quiet", "--output-file", str(result), "--constraints", str(limited)),
                *("--generate-hashes", "--no-header", "--no-annotate", "--only-binary=:all:"),
                *(["--excludes", str(skipped)] if left_out else []),
                *(["--refresh"] if self._pins.refresh else []),
            )
            while True:
                limited.write_text("".join(f"{name}{at}\n" for name, at in limits.items()))
                allowed = [f"--no-binary={name}" for name in sorted(from_source)]
                done = self._ask_uv(lines, *options, *allowed)
                if done.returncode == 0:
                    return _parse_output(result.read_text())
                # uv ends with the conflict itself, after what led to it.
                named = [name for name in _LIMITED.findall(done.stderr) if name in limits]
                if lacking := set(_NEEDS_SOURCE.findall(done.stderr)) - from_source:
                    from_source |= lacking
                elif named and _NO_SOLUTION in done.stderr:
                    del limits[named[-1]]
                else:
                    raise self._failure(purpose, done.stderr)

    def _failure(self, purpose: str, complaint: str) -> SourceError:
        hint = "Correct a requirement with --with, or with `requires` in ci-toolkit.yaml."
        if newer := _NEEDS_PYTHON.search(" ".join(complaint.split())):
            hint = f"A requirement needs a newer Python: try --python {newer[1]}."
        elif _NO_SOLUTION not in complaint:
            hint = "Check the network and the index that pip is set up to use."
        message = f"Cannot resolve {purpose} for Python {self.python} (free-threaded)."
        detail = redact(complaint.strip())
        if newer or _NO_SOLUTION in complaint:
            obstacle = f"{purpose} cannot be met on {series_of(self.python)}"
            return NoSolution(message, obstacle, hint=hint, detail=detail)
        return SourceError(message, hint=hint, detail=detail)
