"""Rebuilds a report's environment and reruns the tests behind its findings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_toolkit.environment.model import Environment
from ci_toolkit.environment.workspace import stage
from ci_toolkit.errors import ExitCode
from ci_toolkit.events import EXPLORED_PREFIX
from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.findings.model import Finding, all_ids
from ci_toolkit.pipeline.building import prepare
from ci_toolkit.pipeline.repro.differences import differences
from ci_toolkit.pipeline.repro.restoring import Restored
from ci_toolkit.pipeline.repro.subjects import Subject, got_through, ids_shown
from ci_toolkit.pipeline.testing import Run
from ci_toolkit.progress import Progress
from ci_toolkit.report.document import Document
from ci_toolkit.report.merge import build_report
from ci_toolkit.run.recorder import RunObserver
from ci_toolkit.spec.model import Spec
from ci_toolkit.wording import counted, listed


@dataclass
class Attempted:
    """How one subject fared."""

    subject: Subject
    runs: int = 0
    shown: int = 0
    needs_replay: bool = False  # it showed only after the tests that had run before it
    checked: bool = False  # in some run, one of its tests got through


@dataclass
class Reproduction:
    out: Path
    attempted: list[Attempted] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    others: dict[str, Finding] = field(default_factory=dict)  # not in the original report
    telling_run: Document | None = None  # the last that showed a finding, or else the last
    interrupted: bool = False
    runs: int = 0

    @property
    def exit_code(self) -> ExitCode:
        if self.interrupted:
            return ExitCode.INTERRUPTED
        if any(attempted.shown for attempted in self.attempted):
            return ExitCode.FAILED
        return ExitCode.INCOMPLETE if self.problems else ExitCode.CLEAN


def reproduce(restored: Restored, spec: Spec, result: Reproduction, progress: Progress) -> None:
    """Adds to `result` how the subjects fare under `spec`."""
    attempted = list(map(Attempted, restored.subjects))
    result.attempted += attempted
    result.differences += restored.notes
    with prepare(spec, progress) as environment:
        runs = _Runs(restored.original, attempted, environment, result, progress)
        for done in range(spec.tries):
            # The seeds of the original's rounds, in turn.
            one_round = _replaying(spec, skipped_rounds=done % spec.repeat).replace(repeat=1)
            result.runs += 1
            problems = runs.run(one_round, f"run-{result.runs}")
            if not runs.open or problems or result.interrupted:
                break
    if not problems and not result.interrupted:
        problems = [
            f"No test behind {each.subject.id} got through: {runs.obstacle(each.subject)}"
            for each in runs.open
            if not each.checked
        ]
    result.problems += problems


def _replaying(spec: Spec, **changes: object) -> Spec:
    return spec.replace(replay=spec.replay.model_copy(update=changes))


def _selection(subjects: Sequence[Subject]) -> tuple[str, ...] | None:
    """None, for all that the original selected, if no test is known to be behind one of them."""
    if not all(subject.tests for subject in subjects):
        return None
    return tuple(dict.fromkeys(test for subject in subjects for test in subject.tests))


@dataclass
class _Runs:
    original: Document
    attempted: list[Attempted]
    environment: Environment
    result: Reproduction
    progress: Progress
    last_alone: Document | None = None

    @property
    def open(self) -> list[Attempted]:
        return [each for each in self.attempted if not each.shown]

    def run(self, spec: Spec, name: str) -> list[str]:
        """The tests alone, then after their predecessors. Returns what kept it from telling."""
        only = _selection([attempted.subject for attempted in self.attempted])
        isolation = "fresh" if only is None else "each"
        doing = "the whole selection" if only is None else f"{counted(len(only), 'test')} alone"
        alone = self._once(_replaying(spec, only=only).replace(isolation=isolation), name, doing)
        if self.last_alone is None:
            found = differences(self.original, alone)
            self.result.differences += [one for one in found if one not in self.result.differences]
        self.last_alone = alone
        seen_alone = ids_shown(alone)
        seen, documents = set(seen_alone), [alone]
        missing = [each.subject for each in self.open if each.subject.id not in seen]
        histories = dict.fromkeys(subject.history for subject in missing if subject.history)
        for number, history in enumerate(histories, start=1):
            if self.result.interrupted or all(subject.id in seen for subject in missing):
                break
            doing = f"replaying {counted(len(history), 'test')} in their worker's order"
            replay = _replaying(spec, only=history, in_order=True).replace(isolation="auto")
            documents.append(self._once(replay, f"{name}-replay-{number}", doing))
            seen |= ids_shown(documents[-1])

        for attempted in self.attempted:
            identity = attempted.subject.id
            attempted.runs += 1
            attempted.shown += identity in seen
            attempted.needs_replay |= identity in seen - seen_alone
            attempted.checked |= any(
                got_through(attempted.subject, self.original, each) for each in documents
            )
        return self._problems(documents) if self.open else []

    def _once(self, spec: Spec, name: str, doing: str) -> Document:
        self.progress.start(name, doing)
        names = Baseline.model_validate(self.original, from_attributes=True)
        if (only := spec.replay.only) is not None:
            spec = spec.replace(explore=any(test.startswith(EXPLORED_PREFIX) for test in only))
        run = Run(spec.replace(out=self.result.out / name), RunObserver())
        with stage(self.environment) as workspace:
            folder = run.run_in(self.environment, workspace)
        document = build_report([folder], named_as=names)
        wanted = {attempted.subject.id for attempted in self.attempted}
        shown = sorted(wanted & ids_shown(document))
        self.progress.finish(name, f"showed {listed(shown) if shown else 'nothing'}")
        known = {finding.id for finding in self.original.findings}
        self.result.others |= {
            finding.id: finding
            for finding in document.findings
            if finding.status == "new" and known.isdisjoint(all_ids([finding]))
        }
        if shown or not any(attempted.shown for attempted in self.result.attempted):
            self.result.telling_run = document
        self.result.interrupted |= document.interrupted
        return document

    @staticmethod
    def _problems(documents: Sequence[Document]) -> list[str]:
        found = (
            "\n".join((problem, document.problem_details.get(problem, ""))).strip()
            for document in documents
            for problem in document.problems
        )
        return list(dict.fromkeys(found))

    def obstacle(self, subject: Subject) -> str:
        assert self.last_alone is not None
        tests = (test for test in self.last_alone.tests if test.id in subject.tests)
        return "; ".join(f"{test.id} {test.outcome}: {test.message}" for test in tests)
