import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_toolkit.errors import InputError
from ci_toolkit.recipe.catalog import Catalog, load_target, shipped_names
from ci_toolkit.recipe.loading import load_recipe
from ci_toolkit.recipe.templates import expand
from tests.repositories import write_files

CLEAN = """\
name: demo
about: Café
version: 3.10
source:
  url: https://example.invalid/demo-${{ version }}.tar.gz
build:
  pass-env: [LEVEL]
  script:
    - |
      make
      make wheel
suites:
  default: {kind: pytest, timeout: 30}
"""


def load(tmp_path, content):
    path = tmp_path / "recipe.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_recipe(path)


def test_values_keep_their_spelling(tmp_path):
    recipe = load(tmp_path, CLEAN)
    assert recipe.version == "3.10"
    assert expand(recipe.source, "3.10").url == ("https://example.invalid/demo-3.10.tar.gz",)
    assert recipe.suites["default"].timeout == 30


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("name: demo", "Name:  Demo  ").replace("pytest", "PyTest").encode(),
        CLEAN.replace("pass-env", "pass_env").encode(),
        (CLEAN + "needs:\n  # - numpy\n").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, saved):
    assert load(tmp_path, saved).model_dump() == load(tmp_path, CLEAN).model_dump()


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("name: a\nbuild:\n  cflag: -O1\n", 3, ["'cflag'", "Did you mean 'cflags'"]),
        ("name: a\nsuites:\n  x:\n    knd: pytest\n", 4, ["Did you mean 'kind'"]),
        ("name: a\nsuites:\n  x:\n    kind: pytset\n", 4, ["Did you mean 'pytest'"]),
        ("name: a\nsuites:\n  x:\n    timeout: soon\n", 4, ["suites.x.timeout", "number"]),
        ("name: a\n\nbuild: fast\n", 3, ["keys with values"]),
        ("name: a\nname: b\n", 2, ["twice"]),
        ("name: a\nsource:\n  pypi: a\n  git: b\n", 2, ["one origin"]),
        ("name: a\nsource:\n  sha256: abc\n", 3, ["source.sha256"]),
        ("name: a\nsource:\n  url: ${{ verison }}\n", 3, ["Did you mean 'version'"]),
        ("name: a\nbuild:\n  script: echo ${{ version }}\n", 3, ["$VERSION"]),
        ("name: a\nbuild:\n  requires:\n    - ok\n    - not ok\n", 5, ["'not ok'"]),
        ("name: a\nsystem:\n  apt: ['x; reboot']\n", 3, ["system.apt"]),
        ("name: a\nbuild:\n\tcflags: x\n", 3, ["not tabs"]),
        ("name: a\nformat: 2\n", 2, ["newer ci-toolkit"]),
        ("about: nameless\n", 1, ["'name' is missing"]),
        ("- a\n", 1, ["keys with values"]),
        ("name: " + "[" * 1000, 1, ["limit of 16 levels"]),
        ("name: &a [*a]\n", 1, ["limit of 16 levels"]),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, line, words):
    with pytest.raises(InputError) as caught:
        load(tmp_path, text)
    assert f"recipe.yaml:{line}: " in caught.value.message
    for word in words:
        assert word in caught.value.message + caught.value.hint


def test_aliases_cannot_blow_up(tmp_path):
    levels = [f"&a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="limit of 20,000 values"):
        load(tmp_path, f"name: [&a0 x, {', '.join(levels)}]")


@settings(max_examples=60)
@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 12),
    st.text(":-[]{}&*!|>'\"#\n\t a$\\?,", max_size=6),
)
def test_any_edit_gives_a_recipe_or_a_message(tmp_path_factory, start, cut, inserted):
    with contextlib.suppress(InputError):
        edited = CLEAN[:start] + inserted + CLEAN[start + cut :]
        assert load(tmp_path_factory.getbasetemp(), edited).name


def test_shipped_recipes_load_in_build_order():
    assert shipped_names() == ["cpython", "jax", "jaxlib", "libyaml", "numpy", "openblas"]
    ordered = Catalog(load_target("jax")).in_build_order(["jax"])
    assert [recipe.name for recipe in ordered] == ["cpython", "numpy", "jaxlib", "jax"]


@pytest.mark.parametrize(
    ("needs_of_b", "expected"),
    [("a", r"b\.yaml:2: .*a -> b -> a"), ("numpi", r"b\.yaml:2: there is no recipe 'numpi'")],
)
def test_a_cycle_or_an_unknown_need_is_named(tmp_path, needs_of_b, expected):
    write_files(
        tmp_path, {"a.yaml": "name: a\nneeds: b\n", "b.yaml": f"name: b\nneeds: {needs_of_b}"}
    )
    with pytest.raises(InputError, match=expected):
        Catalog(load_target(str(tmp_path / "a.yaml"))).in_build_order(["a"])


def test_options_change_the_build():
    recipe = load_target("jax")

    def setup_args(given):
        return Catalog(recipe, given).get("numpy").build.wheel.config_settings["setup-args"]

    assert "-Dcpu-dispatch=none" in setup_args({})
    assert "-Dcpu-dispatch=none" not in setup_args({"NumPy.simd": "ON"})
    with pytest.raises(InputError, match="no option 'smid'") as caught:
        setup_args({"numpy.smid": "on"})
    assert "'simd'" in caught.value.hint


@pytest.mark.parametrize(
    ("target", "given", "value"),
    [
        ("numpy", {}, "on"),
        ("numpy", {"numpy.simd": "off"}, "off"),
        ("jax", {}, "off"),
        ("jax", {"numpy.simd": "on"}, "on"),
    ],
)
def test_an_option_may_have_another_default_for_the_target(
    target: str, given: dict[str, str], value: str
) -> None:
    assert Catalog(load_target(target), given).get("numpy").options["simd"].default == value


@pytest.mark.parametrize(
    ("blas", "libraries"), [("bundled", []), ("openblas", []), ("instrumented", ["openblas"])]
)
def test_a_value_of_an_option_may_need_a_recipe(blas, libraries):
    catalog = Catalog(load_target("numpy"), {"numpy.blas": blas})
    ordered = [recipe.name for recipe in catalog.in_build_order(["numpy"])]
    assert ordered == ["cpython", *libraries, "numpy"]
    assert list(catalog.get("numpy").needs) == libraries
