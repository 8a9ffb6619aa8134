"""The suite `bazel`, on build events in the form that Bazel 7 writes.

A script replays those events, around logs that the instrumented interpreter really prints with
the options that the toolkit passed. test_real_bazel.py, a slow test, has the real program.
"""

import json

import pytest

from ci_toolkit.run.suites.bazel_events import BuildEvents

RECIPE = "name: zoo\nsuites: {default: {kind: bazel, command: [./bazel], tests: ['//tests:all']}}\n"
BAZEL = """#!/usr/bin/env python
import json, os, subprocess, sys
RACE = "import together, zoo; together.together(zoo.bump, zoo.bump)"
TESTS = {
    "//tests:clean": ("PASSED", [sys.executable, "-c", "import zoo"]),
    "//tests:race": ("PASSED", [sys.executable, "-c", RACE]),
    "//tests:slow": ("TIMEOUT", [sys.executable, "-c", "pass"]),
    "//tests:stock": ("PASSED", ["true"]),
}
if "query" in sys.argv:
    sys.exit(print(*TESTS, sep="\\n"))
options = dict(word.removeprefix("--test_env=").partition("=")[::2] for word in sys.argv)
variables = os.environ | {"TSAN_OPTIONS": options["TSAN_OPTIONS"]}
with open(options["--build_event_json_file"], "w") as events:
    for label in open(options["--target_pattern_file"]).read().split():
        status, command = TESTS[label]
        with open(os.path.abspath(label[8:] + ".log"), "w") as log:
            subprocess.run(command, cwd="tests", env=variables, stdout=log, stderr=log)
        name = {"label": "@@" + label}
        outputs = [{"name": "test.log", "uri": "file://" + log.name}]
        result = {"status": status, "testActionOutput": outputs, "testAttemptDuration": "1.500s"}
        for kind, content in (("testResult", result), ("testSummary", {"overallStatus": status})):
            print(json.dumps({"id": {kind: name}, kind: content}), file=events)
"""


@pytest.mark.e2e
def test_targets_get_their_races_and_must_run_under_the_sanitizer(zoo):
    project = zoo(files={"ci-toolkit.yaml": RECIPE, "bazel": BAZEL})
    (project.project / "bazel").chmod(0o755)
    run = project.test()
    assert run.code == 3, run.output
    assert run.report["problems"] == ["//tests:stock did not run under ThreadSanitizer."]
    assert run.outcomes == {
        "//tests:clean": "passed",
        "//tests:race": "failed",
        "//tests:slow": "timeout",
        "//tests:stock": "passed",
    }
    assert run.functions("//tests:race") == {"bump"}


def event(kind, label, **content):
    return json.dumps({"id": {kind: {"label": label}}, kind: content}) + "\n"


def attempt(label, uri):
    outputs = [{"name": "test.xml", "uri": "file:///x.xml"}, {"name": "test.log", "uri": uri}]
    return event("testResult", label, testActionOutput=outputs, testAttemptDurationMillis="250")


def test_events_are_followed_while_they_are_written(tmp_path):
    text = "".join(
        [
            attempt("//a", "file:///logs/shard%201/test.log"),
            "damaged\n",
            attempt("//remote", "bytestream://cache/blobs/1"),
            attempt("//a", "file:///logs/shard%202/test.log"),
            event("testSummary", "//a", overallStatus="FAILED"),
            event("testSummary", "//remote", overallStatus="FAILED_TO_BUILD"),
        ]
    )
    file = tmp_path / "events.json"
    events, finished = BuildEvents(file), []
    for end in (*range(0, len(text), 37), len(text)):
        file.write_text(text[:end])
        finished += events.finished_targets()
    sharded, remote = finished
    assert (sharded.outcome, sharded.seconds) == ("failed", 0.5)
    assert [log.parent.name for log in sharded.logs] == ["shard 1", "shard 2"]
    assert (remote.outcome, remote.logs_are_complete) == ("not-run", False)
