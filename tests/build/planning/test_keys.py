"""A recipe's key holds all that shapes its build, and nothing else."""

from hypothesis import given, settings
from hypothesis import strategies as st

from ci_toolkit.build.planning.keys import recipe_inputs
from ci_toolkit.cache.keys import key_of
from ci_toolkit.recipe.schema import Build, Recipe
from tests.build.plans import step

# Words that joining or quoting could confuse.
WORDS = st.lists(st.sampled_from(["a", "b", "a b", "'a'", "a=b", ""]), max_size=2)
TABLE = st.dictionaries(st.sampled_from("AB"), st.sampled_from(["a", "a B=a", ""]), max_size=2)
SHAPING = {
    "script": WORDS,
    "cflags": WORDS,
    "env": TABLE,
    "host_scripts": TABLE,
    "native": st.sampled_from([None, True, False]),
    "exported_python": st.booleans(),
    "wheel": st.fixed_dictionaries({"config_settings": st.dictionaries(st.just("s"), WORDS)}),
}
BUILDS = st.fixed_dictionaries({}, optional={k: v for k, v in SHAPING.items() if k != "wheel"})
ALTERNATIVES = st.one_of(
    st.tuples(st.just(name), values, values) for name, values in SHAPING.items()
)


def inputs(needs=(), **fields):
    return recipe_inputs(Recipe(name="demo", **fields), needs, None)


def key(needs=(), **fields):
    return key_of("demo", inputs(needs, **fields))


def test_a_librarys_tool_and_arguments_are_in_its_key():
    builds = [
        {},
        {"library": "auto"},
        {"library": "cmake"},
        {"library": "auto", "library_args": "a"},
    ]
    assert len({key(build=one) for one in builds}) == len(builds)


def test_every_build_field_is_accounted_for():
    """A new one has to go into the key, or here."""
    tested_apart, shaping_nothing = {"pass_env", "requires"}, {"uninstrumented", "hint"}
    tested_apart |= {"library", "library_args"}
    assert set(Build.model_fields) == {*SHAPING, *tested_apart, *shaping_nothing}


@settings(max_examples=60)
@given(ALTERNATIVES)
def test_keys_differ_exactly_when_a_build_field_does(alternative):
    name, one, other = alternative
    assert (key(build={name: one}) == key(build={name: other})) == (one == other)


@settings(max_examples=25)
@given(BUILDS)
def test_order_advice_suites_and_suppressions_change_no_key(build):
    reordered = {
        k: dict(reversed(v.items())) if isinstance(v, dict) else v for k, v in build.items()
    }
    rest = {"about": "It.", "suppressions": "a.txt", "suites": {"default": {"timeout": 5}}}
    assert key(build=reordered | {"hint": "Do.", "uninstrumented": "*"}, **rest) == key(build=build)


def test_of_the_callers_variables_only_those_passed_on_count(monkeypatch):
    build, keys = {"pass_env": "LEVEL"}, []
    monkeypatch.delenv("LEVEL", raising=False)
    keys.append(key(build=build))
    for value in ("", "1"):
        monkeypatch.setenv("LEVEL", value)
        keys.append(key(build=build))
    assert len(set(keys)) == 3
    monkeypatch.setenv("CFLAGS", "-O3")
    assert key(build=build) == keys[-1]


def test_a_secret_shapes_the_key_and_is_not_stored(monkeypatch):
    found = []
    for value in ("first-hunter2-value", "second-hunter2-value"):
        monkeypatch.setenv("DEPLOY_TOKEN", value)
        found.append(inputs(build={"pass_env": "DEPLOY_TOKEN"}))
    assert found[0] != found[1]
    assert "hunter2" not in str(found)


def test_a_change_deep_in_the_needs_reaches_the_key():
    assert key([step("left", step("base"))]) != key([step("left", step("other"))])


def test_a_key_differs_from_the_first_releases_only_by_tracing_and_counters():
    """Any other difference would throw away every user's builds for nothing."""
    build = {"script": "make", "cflags": ["-O1", "-DA=b c"], "env": {"A": "1"}, "native": True}
    now = inputs([step("base")], build=build, source_suppressions="a.txt")
    del now["tracing"], now["counters"]
    assert key_of("demo", now) == "a3dfa37057cb3dc15211d31c7558d0d1"
