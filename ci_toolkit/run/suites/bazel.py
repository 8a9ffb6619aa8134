"""`bazel test`. Each test target is one test, and its log holds its sanitizer's reports.

No argument of ours holds a space, since conda's `bazel` is a script that splits them there.
"""

import math
import shutil
from collections.abc import Sequence

from ci_toolkit import events
from ci_toolkit.findings.memory import Circumstances
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Inventory, Job, Result, RunStopped, WorkerLost
from ci_toolkit.run.output import Output
from ci_toolkit.run.processes import postmortem
from ci_toolkit.run.processes.child import Child
from ci_toolkit.run.recorder import Blame
from ci_toolkit.run.selection import Selection
from ci_toolkit.run.suites.base import Listener, Seat, Suite, Worker
from ci_toolkit.run.suites.bazel_events import BuildEvents, TargetResult, canonical
from ci_toolkit.run.suites.command import split_arguments
from ci_toolkit.sanitizer.parser import parse_text

# Bazel picks its own interpreter and flags. This line, which verbosity=1 makes the runtime print,
# is the proof that a test ran under the sanitizer at all.
BANNER = b"Running under ThreadSanitizer"
# Without a log_path, our own interpreter would think its options lost, and log elsewhere.
_INTO_TEST_LOG = {"verbosity": "1", "log_path": "stderr"}
# 0: all passed; 3: a test failed; 4: no test matched. A status in neither table is one of Bazel's
# own faults, such as a lost server or a download that timed out, and is tried again.
_RESULT_STATUSES = (0, 3, 4)
_PROBLEMS = {1: "Bazel could not build every test.", 2: "Bazel refused its arguments."}
_POLL_SECONDS = 1.0
_QUERY_SECONDS = 3600  # the first call downloads every dependency


def _bazel(context: Context) -> list[str]:
    """The server must be a child of this run, and its output must outlive the project's copy."""
    base = context.environment.scratch / "bazel" / context.environment.recipe.name
    program, *start_up = context.suite.command or ("bazel",)
    chosen = any(word.startswith("--output_base") for word in start_up)
    return [program, "--batch", *([] if chosen else [f"--output_base={base}"]), *start_up]


class BazelSuite(Suite):
    checks_gil = False
    sees_loaded_modules = False

    async def collect(self, selection: Selection) -> None:
        context = self.context
        command = _bazel(context)
        variables = context.variables({})
        if "/" not in command[0] and not shutil.which(command[0], path=variables["PATH"]):
            raise RunStopped(f"This suite needs {command[0]}, which is not on PATH.")
        patterns = split_arguments(context.arguments())[0] or context.suite.tests or ("//...",)
        terms = " ".join(f'- "{p[1:]}"' if p[0] == "-" else f'+ "{p}"' for p in patterns)
        query = f"tests({terms.removeprefix('+ ')})"
        # As in `bazel test`, a wildcard leaves out what is tagged manual.
        if all(
            pattern.endswith(("...", ":all", ":*")) for pattern in patterns if pattern[0] != "-"
        ):
            query = f'let all = {query} in $all - attr(tags, "\\bmanual\\b", $all)'
        query_file, listing = context.temporary / "bazel-query", context.temporary / "bazel-targets"
        query_file.write_text(query, encoding="utf-8")
        child = Child(context, "query", Blame(phase="collection"))
        try:
            to_file = ["/bin/sh", "-c", 'exec "$@" >"$0"', str(listing)]
            asking = ["query", "--output=label", f"--query_file={query_file}"]
            child.spawn([*to_file, *command, *asking], variables, talks=False)
            await child.exits_within(_QUERY_SECONDS)
        finally:
            output = child.close()
        if child.status != 0:
            raise RunStopped("Collection failed: `bazel query` could not list the tests.", output)
        labels = dict.fromkeys(map(canonical, listing.read_text(errors="replace").split()))
        selection.add(Inventory([Case(label, file=label) for label in labels]))

    def jobs(self, cases: Sequence[Case]) -> list[Job]:
        """One call for all, with the whole budget: Bazel schedules its tests itself."""
        return [Job(tuple(cases), self.context.budget, alone=True)] if cases else []

    def worker(self, seat: Seat) -> Worker:
        return _BazelWorker(self.context, seat)


class _BazelWorker(Worker):
    def __init__(self, context: Context, seat: Seat) -> None:
        super().__init__(context, seat, None)  # what Bazel echoes is in the tests' logs too
        self._events_file = context.temporary / f"{seat.name}-events.json"

    def _command(self, job: Job) -> list[str]:
        context = self._context
        targets = context.temporary / f"{self._seat.name}-targets"
        targets.write_text("".join(f"{case.id}\n" for case in job.cases))
        for_tests = {
            "PYTHON_GIL": "0",
            "PYTHONHASHSEED": str(context.options.seed),
            "DEBUGINFOD_URLS": "",
            **context.sanitizer_variables(_INTO_TEST_LOG, ":"),
        }
        heaviest = max(map(context.weight, job.cases))
        return [
            *_bazel(context),
            "test",
            "--keep_going",
            f"--local_test_jobs={max(context.budget // heaviest, 1)}",
            f"--test_timeout={math.ceil(context.timeout(job.cases[0]))}",
            *context.suite.args,
            *split_arguments(context.arguments())[1],
            # By name alone, so that no value shows on a command line.
            *(f"--test_env={name}" for name in {**context.suite.env, **context.inputs.passed}),
            *(f"--test_env={name}" for name in self._seat.variables),
            *(f"--test_env={name}={value}" for name, value in for_tests.items()),
            # The sandbox has a /tmp of its own, into which it can mount a folder but not a file.
            f"--sandbox_add_mount_pair={context.temporary}",
            "--nocache_test_results",
            "--flaky_test_attempts=1",
            "--color=no",
            "--curses=no",
            f"--build_event_json_file={self._events_file}",
            f"--target_pattern_file={targets}",
        ]

    async def run(self, job: Job, listener: Listener) -> None:
        context, child = self._context, self._child
        variables = context.variables(self._seat.variables, report_bugs="0")  # for build tools
        child.spawn(self._command(job), variables, talks=False)
        waiting = {case.id: case for case in job.cases}
        build_events = BuildEvents(self._events_file)
        ended = False
        while not ended:
            ended = await child.exits_within(_POLL_SECONDS)
            for target in build_events.finished_targets():
                if case := waiting.pop(target.label, None):
                    listener.result(case, self._result(target))
        output = child.close()
        context.recorder.save_text("bazel.txt", output)
        if not waiting:
            return
        cause = f"Bazel {postmortem.cause_of_death(child)}"
        if child.status in _RESULT_STATUSES:
            left = Result("skipped", message="Bazel's filters left it out.")
        elif child.status in _PROBLEMS:
            context.recorder.problem(_PROBLEMS[child.status], output)
            left = Result("not-run", message=f"{cause}, and gave this target no result.")
        else:
            raise WorkerLost(f"{cause}.", output)
        for case in waiting.values():
            listener.result(case, left)

    def _result(self, target: TargetResult) -> Result:
        recorder = self._context.recorder
        output, sanitized = Output(recorder.secrets), bool(target.logs)
        for path in target.logs:
            try:
                log = path.read_bytes()
            except OSError:
                target.logs_are_complete = False
                continue
            output.add(log)
            sanitized &= BANNER in log
            parsed = parse_text(log.decode(errors="replace"))
            if parsed.reports or parsed.fatal_errors:
                text = "\n".join([*(one.text for one in parsed.reports), *parsed.fatal_errors])
                blame = Blame((target.label,), round=self._seat.round)
                recorder.sanitizer_log(
                    text, parsed.reports, blame, self._seat.name, Circumstances()
                )
            complete = target.outcome == "passed"
            if parsed.hits or not complete:
                recorder.emit(events.SuppressionHits(hits=parsed.hits, complete=complete))
        if target.outcome not in ("skipped", "not-run"):
            if not target.logs_are_complete:
                recorder.problem(f"The log of {target.label} is not on this machine.")
            elif not sanitized:
                recorder.problem(f"{target.label} did not run under ThreadSanitizer.")
        return Result(target.outcome, target.seconds, target.message, "", output.text(), True)
