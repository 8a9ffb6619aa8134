"""The parts of exploring that need no process."""

import ast

from hypothesis import given
from hypothesis import strategies as st

from ci_toolkit.events import SHARINGS, Script
from ci_toolkit.explore.choosing import spread
from ci_toolkit.explore.ledger import CaseName
from ci_toolkit.explore.repertoire import Repertoire
from ci_toolkit.explore.scripts import names_in, unshared
from ci_toolkit.explore.sites import SUBJECT, Call
from ci_toolkit.run.model import Case

KEYS = st.from_regex(r"[a-z_]{1,4}(\.[A-Za-z_]{1,4}){0,2}=?", fullmatch=True)
SHORT = st.text("abc", min_size=1, max_size=2)
TILL = {"sort": "project", "kinds": ["Till"]}


@given(KEYS, st.sampled_from(SHARINGS))
def test_a_cases_id_names_it(subject, sharing):
    case = CaseName(subject, sharing)
    assert CaseName.parse(str(case)) == CaseName.parse(f"{case}[a+b]") == case


@given(st.lists(st.tuples(SHORT, st.text("xy", max_size=9)), max_size=40), st.randoms())
def test_partners_are_few_and_do_not_depend_on_which_test_came_first(samples, random):
    def partners(order):
        repertoire = Repertoire(holds_secret=lambda text: "yy" in text)
        for name, argument in order:
            repertoire.add("Till", Call(f"{SUBJECT}.{name}({argument})", name, (SUBJECT,), SUBJECT))
        return repertoire.partners("till", TILL, all_of_them=True)

    found = partners(samples)
    assert found == partners(random.sample(samples, len(samples)))
    assert {one.name for one in found} == {name for name, text in samples if "yy" not in text}
    assert len(found) <= 3 * len({one.name for one in found}) and "yy" not in str(found)


@given(st.sets(st.tuples(SHORT, SHORT, SHORT), max_size=30))
def test_every_file_has_its_turn_before_any_has_a_second(tests):
    cases = [Case(f"{file}::{name}[{variant}]", file=file) for file, name, variant in tests]
    order, files = spread(cases), {case.file for case in cases}
    assert sorted(case.id for case in order) == sorted(case.id for case in cases)
    assert {case.file for case in order[: len(files)]} == files


def test_an_unshared_script_gives_each_call_its_own_objects():
    setup = ("items = [1]", "shared = shop.Till(items)")
    script = unshared(Script(modules=("shop",), setup=setup, first="shared.a()", second="shared.b"))
    assert not {*names_in(script.first)} & {*names_in(script.second)}
    assert len({ast.parse(line).body[0].targets[0].id for line in script.setup}) == 4
