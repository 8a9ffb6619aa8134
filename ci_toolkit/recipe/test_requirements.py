"""Finds a project's test requirements in its packaging files."""

from dataclasses import dataclass
from pathlib import Path

from packaging.dependency_groups import resolve_dependency_groups

from ci_toolkit.recipe.metadata import read_toml, table


@dataclass(frozen=True)
class FoundRequirements:
    requirements: tuple[str, ...] = ()  # an extra of the project itself is written `name[extra]`
    origin: str = ""  # for people, such as "the dependency group 'test'"


def find_test_requirements(folder: Path) -> FoundRequirements:
    groups = table(read_toml(folder / "pyproject.toml"), "dependency-groups")
    for name in ("test", "tests"):
        if name in groups:
            found = resolve_dependency_groups(groups, name)
            return FoundRequirements(found, f"the dependency group {name!r}")
    return FoundRequirements()
