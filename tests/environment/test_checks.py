"""What goes unchecked makes a run incomplete, unless the recipe accepts it."""

import pytest

from ci_toolkit.build.outcome import BlindObject, Outcome, write_outcome
from ci_toolkit.build.steps import Plan
from ci_toolkit.cache.store import Store
from ci_toolkit.environment.checks import Checks
from ci_toolkit.environment.inventory import InstalledFiles
from ci_toolkit.recipe.schema import Suite
from ci_toolkit.records import NativeModule
from ci_toolkit.sanitizer.description import DEFAULT
from tests.build.plans import step

BLIND = Outcome(blind=[BlindObject(library="fast.so", name="src/old.f90")])
OMITTED = Outcome(not_built=["src/optional.c"])


@pytest.fixture
def check(tmp_path):
    def check(outcome=None, *, instrumented=True, rust=(), accepted=(), role="target", **fields):
        own = step("app", role=role, recipe={"build": {"uninstrumented": accepted}}, **fields)
        with Store(tmp_path) as store:
            entry, _ = store.obtain(own.wanted, lambda at: write_outcome(at, outcome or Outcome()))
        modules = {
            "fast.so": NativeModule(file="fast.so", owner="app", instrumented=instrumented),
            "stock.so": NativeModule(file="stock.so", owner="requirement", instrumented=False),
        }
        files = InstalledFiles(packages={}, modules=modules, rust=rust, stripped=(), linked={})
        plan = Plan(own.recipe, "default", Suite(), (own,), (), None, ())
        checks = Checks(plan, files, {own.key: entry}, DEFAULT)
        return " ".join(checks.problems), " ".join(checks.notes)

    return check


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"instrumented": False}, "fast.so of app would go unseen: it was not compiled"),
        ({"instrumented": False, "rust": ["fast.so"]}, "it holds Rust code"),
        ({"outcome": BLIND}, "Races in src/old.f90 would go unseen"),
        ({"outcome": BLIND, "accepted": "other.*"}, "Races in src/old.f90 would go unseen"),
        ({"outcome": OMITTED}, "src/optional.c did not compile"),
    ],
)
def test_unchecked_code_is_a_problem(check, facts, words):
    assert words in check(**facts)[0]


@pytest.mark.parametrize(
    ("facts", "named"),
    [
        ({"outcome": BLIND, "accepted": "old.*"}, "src/old.f90"),
        ({"outcome": BLIND, "accepted": "fast.so"}, "src/old.f90"),
        (
            {"outcome": Outcome(blind=[BlindObject(library="f", name="a.S", is_assembly=True)])},
            "a.S",
        ),
        ({"outcome": OMITTED, "accepted": "src/*.c"}, "src/optional.c"),
        ({"outcome": OMITTED, "role": "dependency"}, "src/optional.c"),
    ],
)
def test_what_is_accepted_or_cannot_be_helped_is_a_note(check, facts, named):
    problems, notes = check(**facts)
    assert (problems, named in notes) == ("", True)


@pytest.mark.parametrize("facts", [{}, {"instrumented": False, "prebuilt": True}])
def test_an_instrumented_build_and_a_stock_wheel_give_neither(check, facts):
    assert check(**facts) == ("", "")
