"""The report names each function that the source exempts from the sanitizer, and no other."""

import re

import pytest

pytestmark = pytest.mark.e2e

HEADER = """
    #define EXEMPT(what) __attribute__((no_sanitize(what)))
    #define UNSEEN \\
        EXEMPT("thread")
    #ifdef NEVER_DEFINED
    #define UNSEEN_ELSEWHERE UNSEEN
    #else
    #define UNSEEN_ELSEWHERE
    #endif
    void in_its_declaration(void) UNSEEN;
"""
FUNCTIONS = """
    #include "exempt.h"
    long count;
    __attribute__((no_sanitize("address", "thread"))) void among_others(void) { count++; }
    __attribute__((no_sanitize_thread))
    void in_one_word(void) { count++; }
    __attribute__((disable_sanitizer_instrumentation)) void altogether(void) { count++; }
    void in_its_declaration(void) { count++; }
    #pragma clang attribute push(UNSEEN, apply_to = function)
    void by_a_pragma(void) { count++; }
    #pragma clang attribute pop

    int after_the_pragma(void) { return 1; }
    /* no_sanitize("thread") */ int by_a_comment(void) { return 2; }
    __attribute__((no_sanitize("alignment"))) int from_another_sanitizer(void) { return 3; }
    UNSEEN_ELSEWHERE void in_another_build(void) { count++; }
    #ifdef NEVER_DEFINED
    UNSEEN void not_compiled(void) { count++; }
    #endif
"""
METHODS = """
    namespace shop {
    template <class T> struct Till {
        T sum;
        [[clang::no_sanitize("thread")]] T add(T more) { return sum += more; }
        T take(T less) { return sum -= less; }
    };
    template struct Till<long>;
    }
"""
EXTENSION = """
    #include "ext.h"
    #include "exempt.h"
    long visits;
    {mark} RACY(visit, visits++)
    MODULE(METHOD(visit))
"""
SETUP = """
    from glob import glob
    from setuptools import Extension, setup
    setup(py_modules=[], ext_modules=[Extension("ext", ["ext.c", *glob("more.c"), *glob("*.cpp")])])
"""
COMMON = {
    "setup.py": SETUP,
    "exempt.h": HEADER,
    "tests/test_it.py": "import ext\nfrom both import both\ndef test_it(): both(ext.visit)",
}


def named(run):
    notes = (note for note in run.report["notes"] if "exempts" in note)
    return {name for note in notes for name in re.split(", | and ", note[:-1].partition(": ")[2])}


def test_each_way_to_exempt_a_function_is_named(trap):
    sources = {"ext.c": EXTENSION.format(mark="UNSEEN"), "more.c": FUNCTIONS, "till.cpp": METHODS}
    assert named(trap(COMMON | sources).test(expect=0)) == {
        "visit",
        "among_others",
        "in_one_word",
        "altogether",
        "in_its_declaration",
        "by_a_pragma",
        "shop::Till::add",
    }


def test_without_the_mark_the_race_shows_and_nothing_is_named(trap):
    run = trap(COMMON | {"ext.c": EXTENSION.format(mark="")}).test(expect=1)
    assert (run.functions("test_it"), named(run)) == ({"visit"}, set())
