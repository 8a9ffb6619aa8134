"""Plans that need no compiler, no index and no build."""

from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from ci_toolkit.build.planning.planner import Resolvers
from ci_toolkit.build.steps import Step
from ci_toolkit.build.toolchain import Toolchain
from ci_toolkit.cache.store import Wanted
from ci_toolkit.recipe.schema import Recipe
from ci_toolkit.sources.lock import Pins
from ci_toolkit.sources.requirements import NoSolution, Pinned, name_of
from ci_toolkit.sources.resolving import SourceResolver
from ci_toolkit.spec.model import Spec

CLANG = Toolchain(
    *map(Path, ("cc", "c++", "runtime", "ld", "symbolizer")), None, "19.1.7", "digest"
)


@dataclass
class Index:
    """Has versions 9.0, 3.0, 2.0 and 1.0 of every name, and gives the newest that fits."""

    depends: dict = field(default_factory=dict)

    def resolve(self, purpose, requirements, *, provided=(), preferred=None):
        wanted = list(requirements)
        wanted += [Requirement(d) for one in wanted for d in self.depends.get(name_of(one), ())]
        pins = []
        for name in sorted(set(map(name_of, wanted)) - set(provided)):
            limits = [one.specifier for one in wanted if name_of(one) == name]
            offered = filter(None, [(preferred or {}).get(name), "9.0", "3.0", "2.0", "1.0"])
            fitting = [version for version in offered if all(version in one for one in limits)]
            if not fitting:
                raise NoSolution(f"Cannot resolve {purpose}.", purpose, hint="", detail="")
            pins.append(Pinned(name=name, version=fitting[0]))
        return tuple(pins)

    def has_wheel(self, requirement):
        return False


@dataclass(frozen=True)
class OfflineResolvers(Resolvers):
    index: Index = field(default_factory=Index)

    def requirements(self, python):
        return self.index


def resolvers_for(store, toolchain=CLANG, index=None, **options):
    pins = Pins(store, lock_file=None, refresh=False)
    sources = SourceResolver(store, pins, attempts=1)
    options = Spec(**{"cache_dir": store.root, "jobs": 2, **options})
    return OfflineResolvers(store, pins, sources, toolchain, options, index=index or Index())


def step(name, *needs, role="dependency", recipe=None, **fields):
    """Its key follows its name and its needs."""
    wanted = Wanted(name, "recipe", {f"needed {one.name}": one.key for one in needs})
    recipe = Recipe.model_validate({"name": name, **(recipe or {})})
    return Step(recipe, role, "1.0", wanted, needs=needs, **fields)


def project(name, build_requires=(), rest=""):
    """The files of one, in the folder of its name."""
    settings = f"[build-system]\nrequires = {list(build_requires)}\n"
    settings += f"[project]\nname = {name!r}\nversion = '1.0'\n{rest}"
    return {f"{name}/pyproject.toml": settings, f"{name}/code.c": ""}
