"""From a target to a run folder: build what is missing, stage the tests, and run them."""

import contextlib
import math
import shutil
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from ci_toolkit import __version__
from ci_toolkit.environment.model import Environment
from ci_toolkit.environment.workspace import Workspace, stage
from ci_toolkit.errors import InputError, ToolkitError
from ci_toolkit.findings.judge import Judge
from ci_toolkit.pipeline.building import prepare
from ci_toolkit.pipeline.reporting import Reported, get_ready_to_save, save
from ci_toolkit.progress import Progress
from ci_toolkit.report.document import load_baseline
from ci_toolkit.report.merge import build_report
from ci_toolkit.run import outfolder
from ci_toolkit.run.context import LIVE_FOLDER, Context
from ci_toolkit.run.inputs import read_inputs
from ci_toolkit.run.recorder import Recorder, RunObserver
from ci_toolkit.run.request import request_for
from ci_toolkit.run.sanitizing import sanitizing_for
from ci_toolkit.run.session import Stage, run_session
from ci_toolkit.run.walltime import Deadlines
from ci_toolkit.runfolder import RunRecord, RunWriter
from ci_toolkit.spec.model import Spec

# Of --walltime, this part is kept for ending the workers and writing the report.
_RESERVE_PART, _LEAST_RESERVE, _MOST_RESERVE = 0.05, 3.0, 60.0


class _OutOfTime(KeyboardInterrupt):
    """Ends a build the way that Ctrl-C does."""


def _deadline(spec: Spec) -> float | None:
    if spec.walltime is None:
        return None
    reserve = min(max(spec.walltime * _RESERVE_PART, _LEAST_RESERVE), _MOST_RESERVE)
    return time.monotonic() + max(spec.walltime - reserve, spec.walltime / 2)


@contextlib.contextmanager
def _interrupted_at(deadline: float | None) -> Iterator[None]:
    if deadline is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    earlier = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def _after_tests(spec: Spec) -> Stage | None:
    if not spec.explore:
        return None
    from ci_toolkit.explore.stage import explore  # only now, since it slows every start

    return explore


def run_tests(spec: Spec, progress: Progress, observer: RunObserver) -> Reported:
    """Only bad input raises. All else that goes wrong is in the report."""
    # Read now: it may lie in the folder that this run is about to replace.
    known = load_baseline(spec.baseline) if spec.baseline else None
    folder = Run(spec, observer).build_and_run(progress)
    # `--out` may name a folder that holds other things, and those are not this run's results.
    document = build_report([folder], baseline=known, own_slice=True, strays=False)
    return save(document, folder, interrupted=document.interrupted)


class Run:
    """Its clock starts when it is made. Each of its two ways to run returns the run folder."""

    def __init__(self, spec: Spec, observer: RunObserver) -> None:
        self._spec, self._observer = spec, observer
        self._began, self._deadline = time.monotonic(), _deadline(spec)
        self._inputs = read_inputs(spec)

    def build_and_run(self, progress: Progress) -> Path:
        outfolder.check(self._spec.out)
        with contextlib.ExitStack() as stack:
            try:
                with _interrupted_at(self._deadline):
                    environment = stack.enter_context(prepare(self._spec, progress))
                    workspace = stack.enter_context(stage(environment))
            except InputError:
                raise
            except (ToolkitError, KeyboardInterrupt) as error:
                return self._record_failed_build(error)
            return self.run_in(environment, workspace)

    def _new_record(self, name: str) -> RunRecord:
        return RunRecord(
            id=uuid.uuid4().hex,
            toolkit=__version__,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            name=name,
            request=request_for(self._spec, self._inputs),
            shard=self._spec.shard.number,
            shards=self._spec.shard.total,
        )

    def _record_failed_build(self, error: BaseException) -> Path:
        folder = outfolder.claim(self._spec.out)
        name = Path(self._spec.target or ".").resolve().name
        with RunWriter(folder, self._new_record(name)) as writer:
            recorder = Recorder(writer, self._observer, secrets=self._inputs.secrets)
            if isinstance(error, ToolkitError):
                recorder.problem(f"{error.message} {error.hint}".strip(), error.detail)
            elif isinstance(error, _OutOfTime):
                recorder.problem("--walltime ran out during the build, so no test was run.")
            else:
                recorder.problem("The build was interrupted, so no test was run.")
            interrupted = type(error) is KeyboardInterrupt
            recorder.finish(time.monotonic() - self._began, interrupted=interrupted)
        return folder

    def run_in(self, environment: Environment, workspace: Workspace) -> Path:
        spec, inputs = self._spec, self._inputs
        sanitizing = sanitizing_for(environment, spec, inputs)
        record = self._new_record(environment.recipe.name).model_copy(
            update={
                "suite_kind": environment.suite.kind,
                "environment": environment.record,
                "tests_digest": workspace.digest,
                "repository_path": workspace.repository_path,
                "suppressions": sanitizing.rules,
                "sanitizer_options": sanitizing.options,
                "accept": environment.recipe.explore.accept,
            }
        )
        folder = outfolder.claim(spec.out)
        with (
            RunWriter(folder, record, environment.lock) as writer,
            TemporaryDirectory(prefix="ci-toolkit-", ignore_cleanup_errors=True) as temporary,
        ):
            recorder = Recorder(
                writer,
                self._observer,
                secrets=inputs.secrets,
                judge=Judge([record]),
                source_roots=environment.source_roots,
                # Tracebacks should name files as the project does, and not by a passing folder.
                shown_as={f"{workspace.cwd}/": "", f"{environment.prefix}/": "<env>/"},
            )
            notes = (*environment.notes, *inputs.notes, *inputs.withheld_note(), *sanitizing.notes)
            for note in notes:
                recorder.note(note)
            for problem in environment.problems:
                recorder.problem(problem)
            ends = Deadlines.until(self._deadline or math.inf, spec)
            context = Context(
                environment, workspace, spec, inputs, sanitizing, recorder, Path(temporary), ends
            )
            interrupted = run_session(context, get_ready_to_save, _after_tests(spec))
            shutil.rmtree(writer.logs / LIVE_FOLDER, ignore_errors=True)
            recorder.finish(time.monotonic() - self._began, interrupted=interrupted)
        return folder
