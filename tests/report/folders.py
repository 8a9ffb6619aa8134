"""Run folders as the runner writes them, around logs that real runtimes printed."""

from ci_toolkit import events
from ci_toolkit.conventions import SOURCE_ROOT
from ci_toolkit.records import EnvironmentRecord, Library, NativeModule, RuleRecord
from ci_toolkit.runfolder import RunRecord, RunWriter
from tests.sanitizer.runtimes import recorded

ENVIRONMENT = EnvironmentRecord(
    key="key",
    libraries=(Library(name="shop", version="1", key="k", role="target"),),
    modules=(
        NativeModule(file="threads", owner="shop", instrumented=True),
        NativeModule(file="libblind.so", owner="blind", instrumented=False),
    ),
    uninstrumented=("blind",),
)


def log(name):
    return recorded(f"clang-{name}").replace("/src/", f"{SOURCE_ROOT}/shop/")


def write_run(
    folder, tests, *, selected=None, by_file=None, rules=(), extra=(), bare=False, **record
):
    """`tests` gives the sanitizer's output of each test. All of them pass in pytest's eyes."""
    record = {"id": folder.name, "environment": ENVIRONMENT, **record}
    numbered = [RuleRecord(rule=rule, file="rules.txt", line=n) for n, rule in enumerate(rules, 1)]
    start = RunRecord(toolkit="1", started="2026", name="shop", suppressions=numbered, **record)
    with RunWriter(folder, start) as writer:
        for check in ("gil", "canary"):
            writer.emit(events.Checked(check=check, passed=True))
        count = len(tests) if selected is None else selected
        whole = {"selected": count, "selection_digest": str(count)}
        writer.emit(events.Collected(tests=list(tests), **whole | (by_file or {})))
        for number, (test, text) in enumerate(tests.items()):
            if text:
                path = f"logs/{number:04}.log"
                (folder / path).write_text(text)
                writer.emit(events.SanitizerLog(path=path, test=test, unsuppressed=bare))
            writer.emit(events.TestFinished(id=test, outcome="passed", seconds=0.5, threaded=True))
        for event in (*extra, events.Finished(seconds=1)):
            writer.emit(event)
    return folder


# What a test's id, its output or a function's name could do to a page, a terminal or a job.
HOSTILE = (
    "</script><img src=x onerror=document.title='owned'>]]>&amp;[red]x[/red]"
    "\x1b]0;owned\x07\x00\n::error::owned\n```\n@someone [link](http://x.invalid) $(owned)"
)


def write_hostile_run(folder):
    failure = events.TestFinished(
        id=HOSTILE, outcome="failed", seconds=1, message=HOSTILE, detail=HOSTILE, output=HOSTILE
    )
    race = log("race").replace("load_total", HOSTILE.partition("\x1b")[0])
    extra = [failure, events.Note(message=HOSTILE)]
    return write_run(folder, {HOSTILE: "", f"{HOSTILE}2": race}, extra=extra)
