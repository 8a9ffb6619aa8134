"""Reads what `--source`, `--prebuilt` and `--with` ask for."""

from dataclasses import dataclass
from typing import Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ci_toolkit.conventions import INTERPRETER
from ci_toolkit.errors import InputError, nearest
from ci_toolkit.recipe.catalog import Catalog
from ci_toolkit.sources.requirements import name_of, parse_requirement
from ci_toolkit.sources.resolving import is_version
from ci_toolkit.spec.model import Spec


@dataclass(frozen=True)
class Overrides:
    versions: dict[str, str]  # recipes taken at another version
    places: dict[str, str]  # recipes taken from a folder, an archive or a repository
    packages: dict[str, Requirement]  # `--source` for a plain requirement, such as Cython
    prebuilt: frozenset[str]
    added: list[str]  # --with

    @classmethod
    def read(cls, options: Spec, catalog: Catalog) -> Self:
        versions, places, packages = {}, {}, {}
        for written, value in options.sources.items():
            name: str = canonicalize_name(written)
            if catalog.has(name) and is_version(value):
                versions[name] = value
            elif catalog.has(name):
                places[name] = value
            elif is_version(value):
                packages[name] = parse_requirement(f"{name}=={value}", "--source")
            elif "://" in value:
                packages[name] = parse_requirement(f"{name} @ {value}", "--source")
            else:
                raise InputError(
                    f"--source {written}: there is no such recipe, and a plain requirement takes "
                    "a VERSION, a URL or git+URL@REF.",
                    hint=nearest(name, catalog.names()),
                )
        prebuilt = frozenset(map(canonicalize_name, options.prebuilt))
        for name in prebuilt:
            if name == INTERPRETER:
                raise InputError(
                    "--prebuilt cpython would leave nothing checked.",
                    hint="For an instrumented interpreter that you have, use --python PATH.",
                )
            if not catalog.has(name):
                raise InputError(
                    f"--prebuilt {name}: there is no such recipe.",
                    hint=nearest(name, catalog.names() - {INTERPRETER}),
                )
            if name in places:
                raise InputError(f"{name} cannot be both --prebuilt and built from --source.")
        added = [str(parse_requirement(text, "--with")) for text in options.requirements]
        return cls(versions, places, packages, prebuilt, added)

    def applied(self, requirements: list[Requirement]) -> list[Requirement]:
        return [self.packages.get(name_of(wanted), wanted) for wanted in requirements]
