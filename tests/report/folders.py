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


CASE = "explore::shop.Till::object"


def explored(**fields):
    return events.Explored(exploration=events.Exploration(**fields))


def script(method):
    calls = {"first": f"pen.{method}(1)", "second": f"pen.{method}(2)"}
    return events.Script(modules=["shop"], setup=["pen = shop.Pen()"], **calls)


def pair_log(folder, text, **fields):
    """The event of a log that exploring got, which it writes into the run folder."""
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    path = f"logs/pair-{len(list((folder / 'logs').iterdir()))}.log"
    (folder / path).write_text(text)
    pair = events.RacedPair(**{"calls": ["shop.Pen.draw"] * 2, "sharing": "object"} | fields)
    return events.SanitizerLog(path=path, test=CASE, pair=pair)


def interleaved(function="Till.total", line=7, calls=("shop.Till.total",) * 2, **fields):
    place = {"file": "shop.py", "function": function}
    source = {line: "self.prices = []"}
    pair = events.RacedPair(
        calls=calls,
        sharing="object",
        exposure="any-caller",
        script=script("total"),
        replay=["tests/test_shop.py::test_total", CASE],
        schedule=[
            events.Step(thread=1, line=line, did="stopped here", source=source, **place),
            events.Step(thread=2, line=line + 2, did="ran to its end", **place),
        ],
    )
    usual = {
        "kind": "wrong result",
        "got": "the second call gave 0",
        "allowed": ["it gave 3"],
        "promise": "both calls only read",
        "memory": "Till.prices",
    }
    return events.Interleaved(test=CASE, pair=pair, **usual | fields)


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
