"""Every kind of report, as clang's and gcc's runtimes print it on this machine."""

import functools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_toolkit.findings.identity import finding_id, functions, general_kind
from ci_toolkit.records import RuleRecord
from ci_toolkit.sanitizer.description import rule_type
from ci_toolkit.sanitizer.matching import matching_rule
from ci_toolkit.sanitizer.parser import parse_text
from ci_toolkit.sanitizer.suppressions import read_rules, render_rules
from tests.sanitizer.runtimes import COMPILERS

pytestmark = pytest.mark.e2e

THREAD_FAULTS = {
    "race": ("data race", "load_total", "store_total"),
    "race-heap": ("data race", "store_block", "store_block"),
    "race-left": ("data race", "clear_left", "clear_left"),
    "race-template": ("data race", "shop::Till::add", "shop::Till::add"),
    "race-descriptor": ("data race", "close_descriptor", "write_descriptor"),
    "vptr-race": ("data race on vptr (ctor/dtor vs virtual call)", "Shape::~Shape", "draw_shape"),
    "use-after-free": ("heap-use-after-free", "store_block", "free_block"),
    "vptr-use-after-free": (
        "heap-use-after-free (virtual call vs free)",
        "Shape::~Shape",
        "free_shape",
    ),
    "external-race": ("race on Basket", "change_object", "change_object"),
    "thread-leak": ("thread leak", "leak_thread"),
    "destroy-locked": ("destroy of a locked mutex", "destroy_locked", "destroy_locked"),
    "double-lock": ("double lock of a mutex", "annotate_lock"),
    "invalid-mutex": (
        "use of an invalid mutex (e.g. uninitialized or destroyed)",
        "lock_destroyed",
    ),
    "bad-unlock": ("unlock of an unlocked mutex (or by a wrong thread)", "unlock_unlocked"),
    "bad-read-lock": ("read lock of a write locked mutex", "annotate_lock"),
    "bad-read-unlock": ("read unlock of a write locked mutex", "release_read_lock"),
    "signal-unsafe": ("signal-unsafe call inside of a signal", "allocate_in_handler"),
    "errno": ("signal handler spoils errno", "spoil_errno"),
    "deadlock": ("lock-order-inversion (potential deadlock)", "lock_pair", "lock_pair"),
    "segv": ("SEGV", "write_to_null"),
}
MEMORY_FAULTS = {
    "heap-overflow": [("heap-buffer-overflow", "write_past_block")],
    "use-after-free": [("heap-use-after-free", "write_block", "free_block")],
    "double-free": [("double-free", "free_again", "free_block")],
    "global-overflow": [("global-buffer-overflow", "write_past_table")],
    "stack-overflow": [("stack-buffer-overflow", "write_past_local")],
    "segv": [("SEGV", "write_block")],
    "leaks": [("direct leak", "lose_large"), ("direct leak", "lose_small")],
}


def described(log):
    parsed = parse_text(log)
    assert all(report.complete for report in parsed.reports), log
    assert not parsed.fatal_errors, log
    return [(general_kind(one.tool, one.kind), *functions(one)) for one in parsed.reports]


def ids(log):
    return [finding_id(report) for report in parse_text(log).reports]


@pytest.mark.parametrize("fault", THREAD_FAULTS)
def test_thread_sanitizer_kinds_have_one_id_in_both_compilers(runtimes, fault):
    clang, gcc = (runtimes.log(family, "thread", fault) for family in COMPILERS)
    assert described(clang)[0] == described(gcc)[0] == THREAD_FAULTS[fault]
    assert ids(clang)[0] == ids(gcc)[0]


def test_mutex_held_in_the_wrong_context(runtimes):
    """gcc 12's runtime does not have this kind."""
    log = runtimes.log("clang", "thread", "wrong-context")
    assert described(log) == [("mutex held in the wrong context", "hold_lock")]


@pytest.mark.parametrize("fault", MEMORY_FAULTS)
def test_address_and_leak_sanitizer(runtimes, fault):
    clang, gcc = (runtimes.log(family, "address", fault) for family in COMPILERS)
    assert described(clang) == described(gcc) == MEMORY_FAULTS[fault]
    assert ids(clang) == ids(gcc)


@pytest.mark.parametrize(
    ("options", "places"),
    [
        ("", ["memory.c:20", "memory.c:21"]),
        ("print_stacktrace=1", ["add_too_much", "shift_too_far"]),
    ],
)
def test_undefined_behaviour(runtimes, options, places):
    clang, gcc = (runtimes.log(one, "undefined", "undefined", options=options) for one in COMPILERS)
    kinds = ["signed integer overflow", "shift exponent N is too large for N-bit type T"]
    assert described(clang) == described(gcc) == list(zip(kinds, places, strict=True))
    assert ids(clang) == ids(gcc)


@pytest.mark.parametrize("family", COMPILERS)
class TestEachRuntime:
    @pytest.mark.parametrize(
        "options", ["color=always", "print_summary=0", "second_deadlock_stack=1"]
    )
    def test_options_do_not_change_a_finding(self, runtimes, family, options):
        plain = runtimes.log(family, "thread", "deadlock")
        changed = runtimes.log(family, "thread", "deadlock", options=options)
        assert (ids(changed), described(changed)) == (ids(plain), described(plain))

    def test_without_symbols_races_are_told_apart_by_offset(self, runtimes, family):
        left, again, right = (
            runtimes.log(family, "thread", fault, options="symbolize=0")
            for fault in ("race-left", "race-left", "race-right")
        )
        assert ids(left) == ids(again) != ids(right)
        assert re.fullmatch(r"threads\+0x[0-9a-f]+", described(left)[0][1])

    @pytest.mark.parametrize(
        ("fault", "options", "cause"),
        [
            ("fatal", "", "exceeds maximum supported size"),
            ("race", "suppressions=/no/such/file", "failed to read suppressions file"),
        ],
    )
    def test_fatal_errors(self, runtimes, family, fault, options, cause):
        parsed = parse_text(runtimes.log(family, "thread", fault, options=options))
        assert parsed.reports == []
        assert cause in parsed.fatal_errors[0]


def hits(runtimes, family, rules, *arguments, source=None):
    file = runtimes.folder / "rules.txt"
    file.write_text(render_rules(rules))
    options = f"suppressions={file} print_suppressions=1 atexit_sleep_ms=0"
    parsed = parse_text(runtimes.log(family, "thread", *arguments, options=options, source=source))
    return list(parsed.hits), parsed.reports


@pytest.mark.parametrize("fault", sorted(THREAD_FAULTS.keys() - {"segv", "signal-unsafe"}))
def test_each_kind_is_hidden_by_the_type_of_rule_that_we_say(runtimes, fault):
    [report] = parse_text(runtimes.log("clang", "thread", fault)).reports
    types = ("race", "mutex", "thread", "signal", "deadlock")
    rules = [RuleRecord(rule=f"{name}:{functions(report)[0][-3:]}") for name in types]
    assert matching_rule(report, rules).rule.startswith(f"{rule_type(report.kind, report.tool)}:")
    assert hits(runtimes, "clang", rules, fault) == ([matching_rule(report, rules).rule], [])


def test_a_file_as_people_type_it_works_in_the_runtime(runtimes, tmp_path):
    typed = tmp_path / "typed.txt"
    typed.write_bytes("\ufeff# Old.\r\n\r\nRace: store_total  # why\r\n".encode())
    rules = read_rules(typed, "typed.txt").rules
    assert hits(runtimes, "clang", rules, "race") == (["race:store_total"], [])


CHAINS = [
    ("0", "1", "g"),
    ("21", "34", "h"),
    ("543", "02", "m"),
    ("32", "2", "g"),
    ("4", "55", "m"),
    ("1053", "24", "h"),
]
PIECES = st.sampled_from(["Q", "Z", "QZ", "ZQ", "QQ", "Z_", "_Q", "ZZ", "Z.c", "Q/Z"])
GENERATED = st.builds(
    lambda start, pieces, end: start + "*".join(pieces) + end,
    st.sampled_from(["", "^", "*", "^*"]),
    st.lists(PIECES, min_size=1, max_size=3),
    st.sampled_from(["", "$", "*", "*$"]),
)
# The frames of the threads' creation and of the allocation, the top frame, and the module.
NAMED = st.sampled_from(
    ["start_threads", "^main$", "allocate_target", "ZZ_global", "memset", "/chains$", "^chains"]
)
RULES = st.lists(
    st.builds(
        "{}:{}".format, st.sampled_from(["race", "race", "race_top", "mutex"]), GENERATED | NAMED
    ),
    min_size=1,
    max_size=3,
)


@functools.cache
def unsuppressed(runtimes, family, chain):
    [report] = parse_text(runtimes.log(family, "thread", *chain, source="chains.c")).reports
    return report


@pytest.mark.parametrize("family", COMPILERS)
@settings(max_examples=120)
@given(chain=st.sampled_from(CHAINS), texts=RULES)
def test_our_matcher_credits_the_rule_that_the_runtime_does(runtimes, family, chain, texts):
    rules = [RuleRecord(rule=text) for text in texts]
    ours = matching_rule(unsuppressed(runtimes, family, chain), rules)
    credited, reports = hits(runtimes, family, rules, *chain, source="chains.c")
    assert credited == ([ours.rule] if ours else [])
    assert bool(reports) == (ours is None)


@pytest.mark.parametrize("family", COMPILERS)
def test_a_container_stands_for_whoever_shares_it(runtimes, family):
    log = runtimes.log(family, "thread", source="containers.cpp")
    callers = ("note_price", "note_customer", "note_order", "note_refund")
    assert set(described(log)) == {("data race", name, name) for name in callers}
