"""The plainest race shows in every round, however its threads come about."""

import pytest

pytestmark = pytest.mark.e2e

UNDER_THREADS = """
    import ext, pytest

    @pytest.fixture
    def counter():
        return bytearray(8)

    def test_global():
        ext.take{twin}()

    def test_fixture(counter):
        ext.take{twin}_from(counter)
"""
OWN_THREADS = """
    import ext, pytest, threading

    gate = threading.Barrier(4)

    def run(threads):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def customer():
        gate.wait()
        ext.take{twin}()

    class Customer(threading.Thread):
        def run(self):
            ext.take{twin}()

    @pytest.fixture
    def counter():
        return bytearray(8)

    def test_behind_a_barrier():
        run([threading.Thread(target=customer) for _ in range(4)])

    def test_one_after_the_other():
        run([threading.Thread(target=ext.take{twin}) for _ in range(4)])

    def test_subclass():
        run([Customer() for _ in range(4)])

    def test_fixture_in_a_closure(counter):
        gate, results = threading.Barrier(4), []

        def customer():
            gate.wait()
            results.append(ext.take{twin}_from(counter))

        run([threading.Thread(target=customer) for _ in range(4)])
"""
# In these, much of the code runs for the first time in its process.
FIRST_THREAD = """
    import ext, multiprocessing, pytest, subprocess, sys, threading
    from both import both

    def race():
        both(ext.take{twin})

    def test_beside_the_test():
        race()

    @pytest.mark.parametrize("method", ["fork", "spawn"])
    def test_in_multiprocessing(method):
        child = multiprocessing.get_context(method).Process(target=both, args=[ext.take{twin}])
        child.start()
        child.join()

    def test_in_a_program():
        program = "import both, ext; both.both(ext.take{twin})"
        subprocess.run([sys.executable, "-c", program], cwd="tests")

    def test_between_first_reads():
        class Shop:
            def open(self): pass
            def close(self): pass

        shop, counter = Shop(), bytearray(8)
        shop.first, shop.last, shelf, prices = [], [], [[], []], {{"a": [], "b": []}}

        def customer():
            shop.open(), shop.first, shelf[0], prices["a"]
            ext.take{twin}_from(counter)
            shop.close(), shop.last, shelf[1], prices["b"], counter
            shop.open(), shop.first, shelf[0], prices["a"]

        both(customer)
"""
# Only the cache of types orders the last thread after the first, which made what it finds there.
THROUGH_A_TYPE = """
    import ext, threading, time

    class Shop:
        counter = None

    def test_it():
        def publish():
            counter = bytearray(8)
            ext.take_from(counter)
            Shop.counter = counter

        def look(delay, use):
            time.sleep(delay)
            while not (counter := Shop.counter):
                time.sleep(0.01)
            use(counter)

        threads = [
            threading.Thread(target=look, args=(0.5, ext.take_from)),
            threading.Thread(target=look, args=(0, len)),
            threading.Thread(target=publish),
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
"""
WAYS = pytest.mark.parametrize(
    ("tests", "threads"), [(UNDER_THREADS, 4), (OWN_THREADS, 1)], ids=["--threads", "own"]
)
ALL_WAYS = pytest.mark.parametrize(
    ("tests", "threads"),
    [(UNDER_THREADS, 4), (OWN_THREADS, 1), (FIRST_THREAD, 1)],
    ids=["--threads", "own", "first"],
)


@ALL_WAYS
@pytest.mark.parametrize("rounds", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_each_test_shows_it_in_every_round(trap, tests, threads, rounds):
    project = trap({"tests/test_it.py": tests.format(twin="")})
    run = project.test("--threads", threads, "--repeat", rounds, expect=1)
    shown = {(log["test"], log["round"]) for log in run.events("log")}
    assert shown == {(test["id"], n + 1) for test in run.report["tests"] for n in range(rounds)}
    assert {name for one in run.report["findings"] for name in one["functions"]} == {
        "take",
        "take_from",
    }


@ALL_WAYS
def test_the_twins_are_clean(trap, tests, threads):
    project = trap({"tests/test_it.py": tests.format(twin="_safely")})
    run = project.test("--threads", threads, expect=0)
    assert run.report["environment"]["libraries"][0]["options"]["refcounts"] == "relaxed"
    assert "cpython.refcounts=relaxed" in run.notes


def test_what_a_thread_puts_into_a_type_is_ordered_before_all_who_find_it(trap):
    trap({"tests/test_it.py": THROUGH_A_TYPE}).test(expect=0)


def test_the_patch_is_an_option_and_fails_clearly_on_another_tree(trap, tmp_path):
    project = trap({})

    def key(*options):
        plan = project.toolkit("build-tsan", "cpython", "--dry-run", "--json", *options, expect=0)
        return plan.json["steps"][0]["key"]

    assert key() != key("--option", "cpython.refcounts=stock")
    (tmp_path / "Include").mkdir()
    for version in ("3.14.1", "3.99.0"):
        (tmp_path / "Include/patchlevel.h").write_text(f'#define PY_VERSION "{version}"\n')
        done = project.toolkit("build-tsan", "cpython", f"--source=cpython={tmp_path}", expect=3)
        assert "does not apply" in done.output
        assert "--option cpython.refcounts=stock" in done.output


@WAYS
@pytest.mark.parametrize(("twin", "code"), [("", 1), ("_safely", 0)])
def test_coverage_orders_no_threads(trap, tests, threads, twin, code):
    project = trap({"tests/test_it.py": tests.format(twin=twin)})
    covered = ("--with", "pytest-cov", "--", "--cov=tests")
    run = project.test("--threads", threads, "--repeat", 2, *covered, expect=code)
    shown = {(log["test"], log["round"]) for log in run.events("log")}
    assert len(shown) == len(run.report["tests"]) * 2 * code
    assert "Coverage was" in run.notes
