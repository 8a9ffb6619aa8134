from hypothesis import given
from hypothesis import strategies as st

from ci_toolkit.cache.keys import describe_changes, key_of

inputs = st.dictionaries(st.text("ab ", max_size=3), st.text("ab ", max_size=3), max_size=4)


@given(inputs, inputs)
def test_keys_are_equal_exactly_when_inputs_are(one, other):
    assert (key_of("a", one) == key_of("a", other)) == (one == other)
    assert bool(describe_changes(one, other)) == (one != other)


@given(inputs)
def test_a_key_depends_on_the_name_and_not_on_order(given_inputs):
    assert key_of("a", given_inputs) == key_of("a", dict(reversed(given_inputs.items())))
    assert key_of("a", given_inputs) != key_of("b", given_inputs)


def test_changes_read_as_people_would_say_them():
    old = {"compiler": "19.1.4", "file src/a.c": "a" * 64, "file gone.c": "b" * 64}
    new = {"compiler": "19.1.7", "file src/a.c": "c" * 64, "cflags": "-O1"}
    assert describe_changes(old, new) == [
        "cflags added",
        "compiler 19.1.4 → 19.1.7",
        "gone.c removed",
        "src/a.c changed",
    ]
