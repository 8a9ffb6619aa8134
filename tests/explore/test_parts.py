"""The parts of exploring that need no process."""

import ast
import asyncio
from collections import deque
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_toolkit.events import SHARINGS, Script
from ci_toolkit.explore.budget import Budget
from ci_toolkit.explore.choosing import Chooser, spread
from ci_toolkit.explore.interleaving import is_refusal
from ci_toolkit.explore.lab import Answer
from ci_toolkit.explore.ledger import CaseName
from ci_toolkit.explore.repertoire import Repertoire
from ci_toolkit.explore.scripts import names_in, unshared
from ci_toolkit.explore.sites import SUBJECT, Call
from ci_toolkit.run.lines.tables import Flag, Table, ranks_of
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


@given(st.lists(st.tuples(SHORT, st.sets(st.integers(0, 12), max_size=5)), min_size=1, max_size=20))
def test_the_test_that_adds_the_most_lines_comes_next(tmp_path_factory, blocks):
    path = tmp_path_factory.mktemp("table") / "lib.so-0.blocks"
    path.write_bytes(bytes(17 * len(blocks)))
    table, lines = Table(path), {name: set() for name, _ in blocks}
    for block, (name, own) in enumerate(blocks):
        table.flags[block], table.owners[0][block] = Flag.REACHED, ranks_of(name)[0]
        lines[name] |= own
    known = SimpleNamespace(line_indexes=lambda block: blocks[block][1])
    coverage = SimpleNamespace(tables=SimpleNamespace(all=lambda: [table]), map_of=lambda _: known)
    chosen = Chooser(coverage, map(Case, lines), {}).first_choice(set())
    assert sum(one.blocks for one in chosen) == len(blocks)
    for one in chosen:
        assert len(lines[one.case.id]) == max(map(len, lines.values()))
        added = lines.pop(one.case.id)
        lines = {name: own - added for name, own in lines.items()}
    assert not lines


def test_a_piece_that_outlasts_its_step_waits_for_a_later_one(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: len(done))
    monkeypatch.setattr("ci_toolkit.explore.budget.time", clock)
    done, waiting = [], deque(["abcdef", "gh"])
    budget = Budget([None], Mock(), end=10)

    async def work(station, letters):
        while letters and budget.step_has_time:
            done.append(letters[0])
            letters = letters[1:]
        return letters

    asyncio.run(budget.each(waiting, work, 0.4))
    assert list(waiting) == ["ef", "gh"]
    asyncio.run(budget.each(waiting, work))
    assert ("".join(done), list(waiting)) == ("abcdefgh", [])


@pytest.mark.parametrize(
    ("message", "is_meant"),
    [
        ("Already borrowed", True),
        ("shelf changed size during indexing", True),
        ("Dictionary changed during iteration", True),
        ("dictionary changed size during iteration", False),
        ("dictionary keys changed during iteration", False),
        ("Set changed size during iteration", False),
        ("deque mutated during iteration", False),
        ("dict mutated during update", False),
        ("no such shelf", False),
    ],
)
def test_a_library_may_refuse_a_second_thread_but_not_stumble_over_one(message, is_meant):
    told = {"line": 0, "error": "RuntimeError", "gave": repr(message)}
    assert is_refusal(Answer({"calls": [told]})) == is_meant
