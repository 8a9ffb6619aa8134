"""Which pairs are planned, and the source that they are written as."""

import ast
from itertools import permutations

import pytest
from ci_toolkit.agent.explore.values import SHAPES_PER_OPERATION, Sample, Samples, Value
from ci_toolkit.explore.pairs import FIRST_PAIRS, FURTHER_PAIRS, Planner, crossed
from ci_toolkit.explore.source import Writer
from ci_toolkit.explore.survey import Knowledge, call_of
from hypothesis import given
from hypothesis import strategies as st

from ci_toolkit.agent.messages import Operation
from ci_toolkit.events import SHARINGS
from ci_toolkit.explore import reproducers
from ci_toolkit.explore.cases import CaseName
from ci_toolkit.explore.guesses import CONTAINERS
from ci_toolkit.run.catalog import Catalog

ONE = Value("1", kind="int")
MEMBERS = {"add": (ONE,), "__setitem__": (ONE, ONE), "extend": CONTAINERS[:1]}


def shop(**limits):
    """`Till`, and `Register`, which inherits all of that and adds `ring`."""
    names = {f"shop._c.{name}": [["shop", name]] for name in ("Till", "Register")}
    catalog, known = Catalog(names, **limits), Knowledge()

    def add(owner, member, form, definer):
        key = f"{owner}.{member}"
        catalog.add([Operation(key=key, owner=owner, member=member, form=form, definer=definer)])
        return key

    for kind, own in zip(names, ({}, {"ring": ()}), strict=True):
        state = call_of(add(kind, "__init__", "constructor", kind))._replace(kind=kind)
        known.states[kind], known.on_state[state] = [state], {}
        for member, arguments in (MEMBERS | own).items():
            key = add(kind, member, "method", kind if member in own else "shop._c.Till")
            known.on_state[state][key] = [call_of(key, state, *arguments)._replace(kind="int")]
    return catalog, Planner(catalog, known)


def planned(planner, subject, sharing, last_tier=FURTHER_PAIRS):
    rounds = planner.rounds(f"shop._c.{subject}", sharing)
    return [pair for one in rounds if one.tier <= last_tier for pair in one.pairs]


def members(pairs):
    return {tuple(key.rpartition(".")[2] for key in pair.operations) for pair in pairs}


def test_every_operation_meets_every_other_and_itself_on_one_object():
    pairs = planned(shop()[1], "Till", "object", FIRST_PAIRS)
    assert members(pairs) == {(one, other) for one in MEMBERS for other in MEMBERS}
    assert all(pair.first == pair.second for pair in pairs[: len(MEMBERS)])


def test_inherited_code_meets_itself_again_only_at_the_end():
    early, every = (members(planned(shop()[1], "Register", "object", n)) for n in (4, 5))
    assert ("ring", "add") in early
    assert every - early == set(permutations(MEMBERS, 2))


@pytest.mark.parametrize("subject", ["Till", "Register"])
def test_a_type_of_one_thread_is_never_shared_and_nor_is_its_heir(subject):
    planner = shop(not_shared=["shop.Ti*"])[1]
    shared = [pair.shared for way in SHARINGS for pair in planned(planner, subject, way)]
    assert {value.kind for values in shared for value in values} == {"list"}
    assert () in shared


@pytest.mark.parametrize("sharing", SHARINGS)
@pytest.mark.parametrize("at_once", [False, True])
def test_every_pair_makes_a_valid_test_file_by_the_public_names(sharing, at_once):
    catalog, planner = shop()
    pairs = planned(planner, "Register", sharing)
    assert pairs
    for pair in pairs:
        names = ['a"""\n', *map(catalog.name, pair.operations)]
        text, test = reproducers.write(Writer(catalog).pair(pair), names, sharing, at_once=at_once)
        assert test in [getattr(node, "name", "") for node in ast.parse(text).body]
        assert "import shop\n" in text and "_c" not in text.replace("_call", "")


@given(st.integers(0, 6), st.integers(0, 6), st.booleans())
def test_crossing_gives_each_ordered_pair_once_and_counts_them(left, right, is_square):
    ones = [Value(f"a{number}") for number in range(left)]
    others = ones if is_square else [Value(f"b{number}") for number in range(right)]
    round = crossed(1, "nothing", ones, others)
    pairs = [(pair.first, pair.second) for pair in round.pairs]
    wanted = {p for a in ones for b in others if a != b for p in ((a, b), (b, a))}
    assert (set(pairs), len(pairs), round.size) == (wanted, len(wanted), len(wanted))


ARGUMENTS = st.builds(
    Value, st.text("abc", min_size=1, max_size=60), kind=st.text("xyz", max_size=4)
)


@given(st.lists(ARGUMENTS, max_size=80), st.randoms(use_true_random=False))
def test_the_samples_are_few_and_do_not_depend_on_which_worker_came_first(arguments, random):
    def kept(order):
        samples = Samples()
        for argument in order:
            samples.add(Sample(call_of("f", argument), "test"))
        return list(samples)

    assert kept(arguments) == kept(random.sample(arguments, len(arguments)))
    assert len(kept(arguments)) <= SHAPES_PER_OPERATION


KEYS = st.from_regex(r"[a-z_]{1,4}(\.[A-Za-z_]{1,4}){0,2}=?", fullmatch=True)


@given(KEYS, st.sampled_from(SHARINGS), st.none() | st.frozensets(KEYS, min_size=1, max_size=2))
def test_a_cases_id_names_it(subject, sharing, only):
    case = CaseName(subject, sharing, only)
    assert CaseName.parse(str(case)) == case
