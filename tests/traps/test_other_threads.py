"""Threads and locks that the sanitizer's runtime does not know by itself."""

import re

import pytest

from tests.conftest import PROJECTS

pytestmark = pytest.mark.e2e

STARTS = """
    import ext, pytest, subprocess, sys

    WAYS = [name for name in vars(ext) if not name.startswith("_")]

    @pytest.mark.parametrize("way", WAYS)
    @pytest.mark.parametrize("twin", ["clean", "racy"])
    def test_it(way, twin):
        getattr(ext, way)(twin == "clean")

    def test_in_a_child():
        calls = "".join(f"; ext.{way}(True)" for way in WAYS)
        subprocess.run([sys.executable, "-c", f"import ext{calls}"], check=True)
"""
C11 = """
    import ext, pytest
    from both import both

    @pytest.mark.parametrize("name", [name for name in vars(ext) if not name.startswith("_")])
    def test_it(name):
        both(getattr(ext, name))
"""


def source(name):
    return (PROJECTS / "threading" / name).read_text()


def test_a_thread_may_start_in_any_way_and_its_race_shows(trap):
    run = trap({"ext.c": source("starts.c"), "tests/test_it.py": STARTS}).test(expect=1)
    assert len(run.tests) == 2 * len(re.findall(r"METHOD\(", source("starts.c"))) + 1
    assert not run.problems
    for name, test in run.tests.items():
        racy = "racy" in name
        assert test["outcome"] == ("failed" if racy else "passed"), run.output
        assert run.functions(name) == ({"count", "count_too"} if racy else set()), run.output


def test_what_c11_orders_is_clean_and_what_it_does_not_is_a_race(trap):
    run = trap({"ext.c": source("c11.c"), "tests/test_it.py": C11}).test(expect=1)
    for name in re.findall(r"METHOD\((\w+)", source("c11.c")):
        test, racy = f"test_it[{name}]", name.endswith("_racy")
        assert run.outcomes[test] == ("failed" if racy else "passed"), run.output
        assert run.functions(test) == ({name} if racy else set()), run.output
