"""What is said of each sanitizer, and how `--sanitizer` is read."""

from typing import get_args

import pytest

from ci_toolkit.errors import InputError
from ci_toolkit.recipe.catalog import Catalog, load_target
from ci_toolkit.recipe.schema import SanitizerPart
from ci_toolkit.sanitizer.description import PARTS, rule_type, sanitizer_named
from ci_toolkit.sanitizer.options import accept, meant_for
from ci_toolkit.sanitizer.suppressions import read_rules
from ci_toolkit.shipped import NATIVE
from ci_toolkit.spec.model import Spec
from ci_toolkit.spec.values import SANITIZERS

BOTH = sanitizer_named("address,undefined")


def test_the_option_and_recipes_name_what_is_described():
    named = {part for name in SANITIZERS for part in name.split(",")}
    assert named == {*PARTS} == {*get_args(get_args(SanitizerPart)[0])}


def test_every_source_of_the_interpreter_is_linked_under_some_sanitizer():
    sources = {path.stem for path in NATIVE.glob("interpreter/*.c")}
    linked = {name for part in PARTS.values() for name in part.sources}
    assert sources - linked == {"address_layout", "noop_runtime", "start"}


@pytest.mark.parametrize("typed", ["undefined,address", "Address, Undefined", "address+undefined"])
def test_it_is_read_as_people_type_it(typed):
    assert Spec.read({"sanitizer": typed}).sanitizer == "address,undefined"


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("memory", "is not known"), ("", "is not known"), ("thread,address", "cannot share")],
)
def test_a_wrong_one_is_refused_at_once_with_the_valid_values(cold_toolkit, typed, cause):
    done = cold_toolkit("test", "--sanitizer", typed, expect=2)
    assert cause in done.output and all(repr(name) in done.output for name in SANITIZERS)
    assert not cold_toolkit.cache.exists()


@pytest.mark.e2e
def test_each_has_keys_of_its_own(toolkit):
    def key(*options):
        done = toolkit("build-tsan", "cpython", "--dry-run", "--json", *options, expect=0)
        return done.json["steps"][0]["key"]

    keys = [key("--sanitizer", name) for name in SANITIZERS]
    assert len(set(keys)) == len(SANITIZERS) and keys[0] == key()


def test_a_recipe_adds_what_it_has_for_each_part():
    def rule_files(name):
        return Catalog(load_target("numpy"), {}, name).get("numpy").source_suppressions

    assert rule_files("thread") == rule_files("address") == ()
    assert "ubsan" in rule_files("address,undefined")[0]


def test_a_suite_may_hold_the_options_of_all_but_no_misspelt_one():
    given = {"history_size": "5", "detect_leaks": "1", "detect_leak": "1"}
    assert meant_for(BOTH, given) == {"detect_leaks": "1", "detect_leak": "1"}
    with pytest.raises(InputError, match="detect_leak is not an option"):
        accept(meant_for(BOTH, given), "the suite", BOTH)
    with pytest.raises(InputError, match="from reporting memory errors"):
        accept({"poison_heap": "false"}, "ASAN_OPTIONS", BOTH)


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [
        ("left shift of 1 by 31 places cannot be represented in type 'int'", "shift-base"),
        ("member access within null pointer of type 'struct a'", "null"),
        ("null pointer passed as argument 2, which is declared to never be", "nonnull-attribute"),
        ("applying non-zero offset 8 to null pointer", "pointer-overflow"),
        ("what a later clang may say", "undefined"),
    ],
)
def test_undefined_behaviour_has_the_type_that_clang_gives_its_check(kind, wanted):
    assert rule_type(kind, "UndefinedBehaviorSanitizer") == wanted


@pytest.mark.parametrize("name", ["memory", "undefined", "race"])
def test_only_a_narrow_check_may_be_switched_off_whole(tmp_path, name):
    (file := tmp_path / "rules.txt").write_text(f"alignment:*\n{name}:*\n")
    with pytest.raises(InputError, match=r"rules.txt:2: .* would hide every report"):
        read_rules(file, "rules.txt")
