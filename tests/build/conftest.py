import functools

import pytest

from ci_toolkit.build.planning.series import SeriesPlanner
from ci_toolkit.recipe import catalog
from ci_toolkit.shipped import RECIPES
from ci_toolkit.sources import own_output
from tests.build.plans import resolvers_for

load_recipe = catalog.load_recipe
load_shipped = functools.cache(load_recipe)


@pytest.fixture
def planner(store, tmp_path, monkeypatch):
    """Makes one for a target below `tmp_path`. It starts no program, and reads our recipes once."""

    def load(path, *rest):
        return load_shipped(path) if path.parent == RECIPES else load_recipe(path, *rest)

    monkeypatch.setattr(catalog, "load_recipe", load)
    monkeypatch.setattr(own_output, "redirections", set)  # it asks every process of the machine
    monkeypatch.setenv("PATH", "")

    def make(target, **options):
        recipe = catalog.load_target(str(tmp_path / target))
        return SeriesPlanner(recipe, "default", resolvers_for(store, **options))

    return make
