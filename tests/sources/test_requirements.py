"""The real uv, on an index that is a folder."""

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from ci_toolkit.agent import internals
from ci_toolkit.cache.store import Store
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.sources.lock import Pins
from ci_toolkit.sources.requirements import NoSolution, RequirementResolver
from ci_toolkit.sources.resolving import SourceResolver
from tests.repositories import write_wheel


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    links = tmp_path / "links"
    for version in ("9.0", "99.0"):
        write_wheel(links, "pytest", version)
    for version in ("0.10.0", "99.0"):
        write_wheel(links, "pytest-run-parallel", version, ["pytest"])
    write_wheel(links, "plugin", "1", ["pytest"])
    write_wheel(links, "plugin", "2", ["pytest>=99"])
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    monkeypatch.setenv("UV_FIND_LINKS", str(links))

    def versions(*lines):
        with Store(tmp_path / "cache") as store:
            pins = Pins(store, lock_file=None, refresh=False)
            sources = SourceResolver(store, pins, attempts=1)
            wanted = map(Requirement, (*known_packages().runner["pytest"], *lines))
            found = RequirementResolver(store, pins, sources, "3.13.5").resolve("tests", wanted)
        return [pin.version for pin in found]

    return versions


@pytest.mark.parametrize(
    ("demands", "versions"),
    [
        ([], ["9.0", "0.10.0"]),
        (["plugin"], ["1", "9.0", "0.10.0"]),
        (["pytest>=10"], ["99.0", "0.10.0"]),
        (["plugin==2"], ["2", "99.0", "0.10.0"]),
        (["pytest-run-parallel>1"], ["9.0", "99.0"]),
        (["pytest==99", "pytest-run-parallel==99"], ["99.0", "99.0"]),
    ],
)
def test_supported_releases_are_taken_unless_the_project_demands_more(resolve, demands, versions):
    assert resolve(*demands) == versions


def test_a_conflict_of_the_projects_own_is_told_without_our_limits(resolve):
    with pytest.raises(NoSolution) as caught:
        resolve("plugin==2", "pytest<50")
    assert "pytest>=99" in caught.value.detail
    assert "9.3" not in caught.value.detail


@pytest.mark.parametrize("package", [internals.PYTEST, internals.RUN_PARALLEL])
def test_the_limits_are_those_that_the_agent_names(package):
    limit = SpecifierSet(known_packages().supported[package._name])
    oldest, newest = package._supported.split(" to ")
    major, minor = newest.split(".")
    assert oldest in limit and f"{newest}.99" in limit
    assert f"{major}.{int(minor) + 1}" not in limit
