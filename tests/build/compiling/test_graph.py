"""The order of steps, with a function in place of each build."""

import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ci_toolkit.build.compiling import graph
from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.cache.store import Store
from ci_toolkit.errors import BuildError, MachineError
from tests.build.plans import resolvers_for, step


@pytest.fixture
def run(monkeypatch):
    """Calls `build` with each step that is built and the entries so far. Returns the statuses."""

    def run(store, steps, build, jobs=2):
        class Wheel:
            def __init__(self, context, step, built, work):
                self.run = lambda folder: build(step, built)

        monkeypatch.setattr(graph, "WheelBuild", Wheel)
        running = graph.GraphRun(BuildContext(resolvers_for(store, jobs=jobs), ()))
        running.run(steps)
        return {result.name: result.status for result in running.results.values()}

    return run


def never(step, built):
    raise AssertionError(f"{step.name} was built")


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sets(st.integers(0, 4)), min_size=1, max_size=5), st.integers(1, 3))
def test_each_step_is_built_once_after_its_needs(run, tmp_path_factory, needs, jobs):
    steps, order = [], []
    for number, earlier in enumerate(needs):
        steps.append(step(f"s{number}", *(steps[n] for n in sorted(earlier) if n < number)))

    def build(step, built):
        assert all(need.key in built for need in step.needs)
        order.append(step.name)

    with Store(tmp_path_factory.mktemp("cache")) as store:
        assert set(run(store, steps * 2, build, jobs).values()) == {"built"}
        assert sorted(order) == [one.name for one in steps]
        assert set(run(store, steps, never).values()) == {"cached"}


def test_independent_steps_run_side_by_side(run, store):
    barrier = threading.Barrier(2, timeout=60)
    statuses = run(store, [step("left"), step("right")], lambda step, built: barrier.wait())
    assert statuses == {"left": "built", "right": "built"}


def test_a_failure_stops_its_dependents_and_keeps_the_other_work(run, store):
    bad, good = step("bad"), step("good")
    steps = [bad, good, step("app", bad, good)]

    def build(step, built):
        if step is bad:
            raise BuildError("bad failed")

    with pytest.raises(BuildError, match="bad failed"):
        run(store, steps, build)
    assert [graph.look_up(store, one).status for one in steps] == ["missing", "cached", "missing"]


def test_a_missing_command_is_told_before_anything_is_built(run, store):
    first = step("first")
    last = step("last", first, recipe={"system": {"commands": "no-such-program"}})
    with pytest.raises(MachineError, match="no-such-program is not on PATH"):
        run(store, [first, last], never)


def test_a_stock_wheel_is_not_built(run, store):
    assert run(store, [step("stock", prebuilt=True)], never) == {"stock": "prebuilt"}
