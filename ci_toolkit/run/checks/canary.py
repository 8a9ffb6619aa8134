"""Plants faults, to prove that this run's options and suppressions let them be seen."""

import contextlib
from collections import Counter

from ci_toolkit.agent.messages import Checked
from ci_toolkit.environment.child_hook import JOURNAL_VARIABLE
from ci_toolkit.environment.project_code import target_modules
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import RunStopped, WorkerLost
from ci_toolkit.run.processes.agents import Agents
from ci_toolkit.run.processes.child import Child
from ci_toolkit.wording import listed

_FORKED_SECONDS = 60
_MOST_IMPORTS = 50


def _missed(context: Context, child: Child) -> list[str]:
    kinds = {report.kind for report in child.reports if report.is_planted}
    return [one["fault"] for one in context.sanitizer.plants if one["kind"] not in kinds]


def _why_missed(context: Context, child: Child) -> str:
    if len(missed := _missed(context, child)) < len(context.sanitizer.plants):
        return f"The sanitizer did not report the planted {listed(missed)}."
    if child.own_hits:
        return (
            f"It is hidden by the suppression {', '.join(child.own_hits)}, as real races would be."
        )
    if child.reports:
        return "The sanitizer could not name its function, so suppressions cannot work either."
    return " ".join(["The sanitizer reported nothing.", *child.fatal_errors])


async def check_interpreter(context: Context, agents: Agents, *, import_target: bool) -> None:
    """Records its checks, and raises RunStopped if running tests would show nothing."""
    child = Child(context, "canary", None)
    modules = [one.import_name for one in target_modules(context.environment) if one.import_name]
    recorder, is_sanitized = context.recorder, context.environment.is_sanitized
    try:
        imports = modules[:_MOST_IMPORTS] if import_target else []
        # With no journal, so that these imports do not count as a test's.
        agents.spawn(child, {"kind": "canary", "imports": imports}, {JOURNAL_VARIABLE: ""})
        checked = await agents.wait_for(child, Checked)
        gil = checked["gil"]
        with contextlib.suppress(WorkerLost):  # a bad import is for tests to find
            gil |= (await agents.wait_for(child, Checked))["gil"]
            await child.exits_within(context.collection_timeout)
    except WorkerLost as lost:
        detail = "\n".join([lost.detail, *child.fatal_errors]).strip()
        if not is_sanitized:
            raise RunStopped(f"The interpreter does not run here. {lost.message}", detail) from None
        recorder.check("canary", False, lost.message)
        raise RunStopped("The instrumented interpreter does not run here.", detail) from None
    finally:
        child.close()
    recorder.check("gil", not gil, "The GIL is on, and hides races." if gil else "")
    if not gil and not is_sanitized:
        return
    if context.sanitizer.compares_threads and not checked["tells_order"]:
        recorder.note(
            "The clocks of this sanitizer's runtime could not be read. Races are still found, but "
            "no line counts as raced, and no call as concurrent."
        )
    missed = _missed(context, child)
    if not gil:
        recorder.check("canary", not missed, _why_missed(context, child) if missed else "")
    if gil or missed:
        fault = "a race" if context.sanitizer.compares_threads else "such a fault"
        raise RunStopped(f"No test was run, since none could have shown {fault}.")


async def check_fork(context: Context, parent: Child) -> tuple[str, Counter[str]]:
    """Why forks are blind, if they are, and the suppression hits that they inherit.

    A child that was forked beside a live thread dies when it starts one, or sees nothing.
    """
    child = Child(context, f"canary-of-{parent.name}", None)
    try:
        child.fork_from(parent, "canary")
        await child.exits_within(_FORKED_SECONDS)
    finally:
        output = child.close()
    if not (missed := _missed(context, child)):
        return "", child.own_hits
    if "multi-threaded fork" in output + "".join(child.fatal_errors):
        return "importing the tests left a thread running", Counter()
    if not context.environment.is_sanitized:
        return "", Counter()
    return f"a forked process missed the planted {missed[0]}", Counter()
