"""What one fix would cure is one bug, and a helper that two faults share joins nothing."""

from ci_toolkit import events
from ci_toolkit.report.merge import build_report
from tests.findings.test_judge import ENVIRONMENT, race, variable
from tests.report.folders import write_run

LINE = events.SourceLines(files={"/src/shop.c": {1: "into[at] = at;"}})


def bugs_of(folder, logs):
    document = build_report([write_run(folder, logs, environment=ENVIRONMENT, extra=[LINE])])
    tests = {finding.id: finding.tests[0] for finding in document.findings}
    return {(*sorted(map(tests.get, bug.findings)), bug.remedy) for bug in document.bugs}


def test_a_table_goes_with_its_flag_and_not_with_what_its_helper_fills_for_others(tmp_path):
    logs = {"counter": race("shop@count", memory=variable("total", "shop.so"))}
    for user in ("pack", "sum"):
        table, flag = (variable(f"{user}.{name}", "shop.so") for name in ("table", "setup"))
        filling = f"shop@setup_table shop@{user}"
        logs[f"{user} table"] = race(f"shop@{user}", filling, table, first="Read")
        logs[f"{user} flag"] = race(f"shop@{user}", memory=flag)
    assert bugs_of(tmp_path, logs) == {
        ("counter", "atomic"),
        ("pack flag", "pack table", "one-time-initialization"),
        ("sum flag", "sum table", "one-time-initialization"),
    }


def test_a_call_that_borrows_from_a_list_is_one_bug_wherever_it_uses_the_item(tmp_path):
    ways = ("shop@walk", "shop@weigh shop@walk", "shop@pack")
    logs = {
        way: race(way, "list_clear").replace("Objects/object.c", "Objects/listobject.c")
        for way in ways
    }
    assert bugs_of(tmp_path, logs) == {
        (*ways[:2], "strong-reference"),
        (ways[2], "strong-reference"),
    }
