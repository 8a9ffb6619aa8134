"""Which runs get the plain interpreter, and in which series."""

import pytest

from ci_toolkit.build.plain_python import NeedsSanitizer
from ci_toolkit.build.planning.purity import may_be_pure
from ci_toolkit.build.planning.series import SeriesPlanner
from ci_toolkit.cache.store import Store
from ci_toolkit.recipe.catalog import load_target
from ci_toolkit.sources.conda import CondaForge, CondaPackage
from ci_toolkit.spec.model import Spec
from tests.build.plans import resolvers_for
from tests.repositories import write_files

SETTINGS = "[project]\nname = 'shop'\nversion = '1.0'\n"
FLIT = "[build-system]\nrequires = ['flit_core']\nbuild-backend = 'flit_core.buildapi'\n"


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        ({}, {}, True),
        ({"tests/helper.c": "", "docs/example.pyx": ""}, {}, True),
        ({"shop/fast.c": ""}, {}, False),
        ({"src/lib.rs": ""}, {}, False),
        ({"shop/template.c": "", "pyproject.toml": FLIT + SETTINGS}, {}, True),
        ({"shop/template.c": "", "ci-toolkit.yaml": "build: {native: false}"}, {}, True),
        ({"ci-toolkit.yaml": "build: {native: true}"}, {}, False),
        ({"ci-toolkit.yaml": "build: {script: make}"}, {}, False),
        ({"ci-toolkit.yaml": "needs: numpy"}, {}, False),
        ({"ci-toolkit.yaml": "needs: numpy"}, {"prebuilt": ("numpy",)}, True),
        ({"ci-toolkit.yaml": "configure: {numpy.simd: 'on'}"}, {}, False),
        ({"ci-toolkit.yaml": "suites: {default: {kind: command, command: make}}"}, {}, False),
        ({"ci-toolkit.yaml": "source: {pypi: shop}"}, {}, True),
        ({"ci-toolkit.yaml": "source: {pypi: shop}"}, {"prebuilt": ("shop",)}, False),
        ({}, {"requirements": ("jax",), "prebuilt": ("jaxlib",), "python": "3.14t"}, True),
        ({}, {"python": "/opt/tsan/bin/python"}, False),
        ({}, {"sources": {"cpython": "3.13"}}, False),
        ({}, {"recipe_options": {"cpython.refcounts": "stock"}}, False),
    ],
)
def test_only_a_run_with_nothing_to_instrument_may_be_pure(files, options, expected, tmp_path):
    write_files(tmp_path, {"pyproject.toml": SETTINGS, **files})
    assert may_be_pure(load_target(str(tmp_path)), Spec(**options)) == expected


@pytest.mark.parametrize("name", ["cpython", "jax"])
def test_a_shipped_recipe_is_always_instrumented(name):
    assert not may_be_pure(load_target(name), Spec(prebuilt=("jaxlib", "numpy")))


def test_only_exploring_allows_the_plain_interpreter():
    assert Spec(explore=True).as_build().allows_plain_python
    assert not Spec().allows_plain_python and not Spec().as_build().allows_plain_python


@pytest.fixture
def plan(tmp_path, monkeypatch):
    def plan(offered, rest="", **options):
        def resolve(self, label, specs, series):
            files = (f"linux-64/python-{one}-0.conda" for one in offered if one.startswith(series))
            return tuple(CondaPackage(file=file, sha256="0" * 64, size=1) for file in files)

        monkeypatch.setattr(CondaForge, "resolve", resolve)
        folder = write_files(tmp_path / "shop", {"pyproject.toml": SETTINGS + rest})
        with Store(tmp_path / "cache") as store:
            resolvers = resolvers_for(store, None, **options)
            return SeriesPlanner(load_target(str(folder)), "default", resolvers).plan()

    return plan


def test_the_default_series_is_kept_and_numpy_is_a_stock_wheel(plan):
    planned = plan(["3.13.9", "3.14.2"], "dependencies = ['numpy']")
    assert [(step.name, step.version) for step in planned.steps] == [
        ("cpython", "3.13.9"),
        ("shop", "1.0"),
    ]
    assert "numpy" in [package.name for package in planned.packages]
    assert not planned.choice.is_news


def test_a_series_that_is_not_offered_gives_way_and_says_so(plan):
    planned = plan(["3.14.2"])
    assert planned.interpreter.version == "3.14.2"
    assert planned.choice.is_news and "no free-threaded Python 3.13" in planned.choice.reason


@pytest.mark.parametrize(
    ("offered", "rest", "options"),
    [
        ([], "", {}),
        (["3.14.2"], "", {"python": "3.13"}),
        (["3.13.9"], "requires-python = '>=3.14'", {}),
        (["3.14.2"], "requires-python = '<3.14'", {}),
    ],
)
def test_with_no_series_that_is_allowed_it_takes_the_sanitizer(plan, offered, rest, options):
    with pytest.raises(NeedsSanitizer, match="conda-forge has no free-threaded Python"):
        plan(offered, rest, **options)
