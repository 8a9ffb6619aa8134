"""Runaway recursion is a crash, with its cause."""

import pytest

pytestmark = pytest.mark.e2e

TESTS = """
    import ext, pytest

    @pytest.mark.parametrize("levels", [50, 10**9])
    @pytest.mark.parametrize("way", ["descend", "descend_widely", "descend_natively"])
    def test_it(way, levels):
        getattr(ext, way)(levels)
"""
DEEP = """
    import ext, pytest
    from both import both

    def nest():
        deepest = []
        for _ in range(60_000):
            deepest = [deepest]
        return deepest

    def compare_and_free():
        with pytest.raises(RecursionError):
            assert nest() == nest()

    def test_python_stops_itself():
        both(compare_and_free)

    @pytest.mark.parametrize("levels", [60_000, 70_000])
    def test_native(levels):
        ext.descend(levels)
"""


@pytest.mark.parametrize("threads", [1, 4])
def test_an_overflow_is_named(trap, threads):
    run = trap({"tests/test_it.py": TESTS}).test("--threads", threads, "--timeout", 120, expect=1)
    for name, test in run.tests.items():
        assert test["outcome"] == ("passed" if "-50]" in name else "crashed")
        assert "-50]" in name or "stack overflow" in test["message"]
    assert "overflow in narrow" in run.tests["test_it[descend-1000000000]"]["message"]
    assert "overflow in narrow" in run.tests["test_it[descend_natively-1000000000]"]["message"]
    assert "overflow in wide" in run.tests["test_it[descend_widely-1000000000]"]["message"]


def test_only_native_recursion_gets_too_deep_for_the_sanitizer(trap):
    run = trap({"tests/test_it.py": DEEP}).test(expect=1)
    assert run.outcomes == {
        "test_python_stops_itself": "passed",
        "test_native[60000]": "passed",
        "test_native[70000]": "crashed",
    }
    assert "too deep for the sanitizer" in run.tests["test_native[70000]"]["message"]


def test_an_overflow_in_a_command_is_a_crash_whatever_its_status(trap):
    suite = "suites: {default: {kind: command, command: [python], tests: ['tests/run_*.py']}}"
    scripts = {f"tests/run_{n}.py": f"import ext; ext.descend({n})" for n in (50, 10**9)}
    run = trap({"ci-toolkit.yaml": suite, **scripts}).test("--timeout", 120)
    assert run.outcomes == {"tests/run_50.py": "passed", "tests/run_1000000000.py": "crashed"}
