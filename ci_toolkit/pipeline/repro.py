"""Rebuilds a report's environment and reruns the tests behind its findings."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ci_toolkit.environment.model import Environment
from ci_toolkit.errors import SourceError
from ci_toolkit.pipeline.building import build, prepare
from ci_toolkit.pipeline.repro_differences import differences
from ci_toolkit.pipeline.repro_request import Restored, unexpected_pins
from ci_toolkit.pipeline.testing import run_in
from ci_toolkit.progress import Progress
from ci_toolkit.report.document import Document, Finding
from ci_toolkit.report.merge import build_report
from ci_toolkit.report.phrases import counted, listed
from ci_toolkit.run.settings import Isolation, TestOptions
from ci_toolkit.sources.lock import Lock

# A race that hundreds of tests reach needs few of them, and each costs a fresh process.
MAX_TESTS_PER_FINDING = 5


@dataclass
class Attempted:
    """How one finding fared."""

    finding: Finding
    runs: int = 0
    shown: int = 0
    needs_replay: bool = False  # it showed only after the tests that had run before it
    checked: bool = False  # in some run, one of its tests got through


@dataclass
class Reproduction:
    findings: list[Attempted]
    differences: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    others: dict[str, Finding] = field(default_factory=dict)  # not in the original report
    telling_run: Document | None = None  # the last that showed a finding, or else the last
    interrupted: bool = False

    @property
    def open(self) -> list[Attempted]:
        return [attempted for attempted in self.findings if not attempted.shown]


def _lock_of(original: Document) -> Lock:
    return Lock.parse(original.lock, "The report's lock") if original.lock else Lock()


def unvouched_pins(original: Document, restored: Restored, progress: Progress) -> list[str]:
    """What the report's lock would fetch that the user's own checkout would not."""
    reported = _lock_of(original)
    if restored.build.lock_file or not reported.pins:
        return []
    own = Lock()
    # What the report names is not even resolved before the user agrees, so then all is listed.
    if not restored.named:
        plan = replace(restored.build, dry_run=True)
        with contextlib.suppress(SourceError):
            planned = build([restored.target], plan, progress, suite=restored.request.suite)
            own = Lock.parse(planned.lock, "The project's lock")
    return unexpected_pins(reported, own)


@contextlib.contextmanager
def with_reported_lock(original: Document, restored: Restored) -> Iterator[Restored]:
    if restored.build.lock_file:
        yield restored
        return
    with tempfile.TemporaryDirectory(prefix="ci-toolkit-") as folder:
        lock = Path(folder, "lock.json")
        lock.write_text(_lock_of(original).text(), encoding="utf-8")
        yield replace(restored, build=replace(restored.build, lock_file=lock))


def reproduce(
    original: Document,
    findings: Sequence[Finding],
    restored: Restored,
    *,
    repeat: int,
    out: Path,
    progress: Progress,
) -> Reproduction:
    request = restored.request
    options = TestOptions(
        build=restored.build,
        target=restored.target,
        suite=request.suite,
        args=request.args,
        jobs=restored.build.jobs,
        threads=request.threads,
        timeout=request.timeout,
        rules=original.rules,
        env=request.env,
        sanitizer_options=original.sanitizer_options,
    )
    result = Reproduction([Attempted(finding) for finding in findings], list(restored.notes))
    with prepare(restored.target, restored.build, progress, suite=request.suite) as environment:
        runs = _Runs(original, environment, result, progress)
        for number in range(1, repeat + 1):
            # The seeds of the original's rounds, in turn.
            seed = request.seed + (number - 1) % max(request.repeat, 1)
            runs.run(replace(options, seed=seed), out, f"run-{number}")
            if not result.open or result.problems or result.interrupted:
                break
    if not result.problems and not result.interrupted:
        result.problems += [
            f"No test behind {each.finding.id} got through: {runs.obstacle(each.finding)}"
            for each in result.open
            if not each.checked
        ]
    return result


def _tests_behind(finding: Finding) -> tuple[str, ...]:
    return (finding.tests or finding.possible_tests)[:MAX_TESTS_PER_FINDING]


def _selection(findings: Sequence[Finding]) -> tuple[str, ...] | None:
    """None, for all that the original selected, if no test is known to be behind one of them."""
    if not all(map(_tests_behind, findings)):
        return None
    return tuple(dict.fromkeys(test for finding in findings for test in _tests_behind(finding)))


def _replays(findings: Sequence[Finding]) -> list[tuple[str, ...]]:
    """For each finding, the shortest history of a worker in which it showed."""
    histories = (
        [(*before, test) for test, before in finding.preceding_tests.items() if before]
        for finding in findings
    )
    return list(dict.fromkeys(min(known, key=len) for known in histories if known))


@dataclass
class _Runs:
    original: Document
    environment: Environment
    result: Reproduction
    progress: Progress
    last_alone: Document | None = None

    def run(self, options: TestOptions, out: Path, name: str) -> None:
        """One run: the tests alone, then, for what they do not show, after their predecessors."""
        only = _selection([attempted.finding for attempted in self.result.findings])
        isolation: Isolation = "fresh" if only is None else "each"
        doing = "the whole selection" if only is None else f"{counted(len(only), 'test')} alone"
        alone = self._once(replace(options, only=only, isolation=isolation, out=out / name), doing)
        if self.last_alone is None:
            self.result.differences += differences(self.original, alone)
        self.last_alone = alone
        seen_alone = {finding.id for finding in alone.findings}
        seen, documents = set(seen_alone), [alone]
        missing = [each.finding for each in self.result.open if each.finding.id not in seen]
        for number, history in enumerate(_replays(missing), start=1):
            if self.result.interrupted or all(finding.id in seen for finding in missing):
                break
            folder = out / f"{name}-replay-{number}"
            doing = f"replaying {counted(len(history), 'test')} in their worker's order"
            replay = replace(options, only=history, isolation="ordered", out=folder)
            documents.append(self._once(replay, doing))
            seen |= {finding.id for finding in documents[-1].findings}

        for attempted in self.result.findings:
            identity = attempted.finding.id
            attempted.runs += 1
            attempted.shown += identity in seen
            attempted.needs_replay |= identity in seen - seen_alone
            attempted.checked |= any(self._got_through(attempted.finding, d) for d in documents)
        if self.result.open:
            self.result.problems += self._problems(documents)

    def _once(self, options: TestOptions, doing: str) -> Document:
        assert options.out is not None
        self.progress.start(options.out.name, doing)
        document = build_report([run_in(self.environment, options)])
        wanted = {attempted.finding.id for attempted in self.result.findings}
        shown = sorted(wanted & {finding.id for finding in document.findings})
        self.progress.finish(options.out.name, f"showed {listed(shown) if shown else 'nothing'}")
        known = {finding.id for finding in self.original.findings}
        self.result.others |= {
            finding.id: finding
            for finding in document.findings
            if finding.status == "new" and finding.id not in known
        }
        if shown or not any(attempted.shown for attempted in self.result.findings):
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

    def _got_through(self, finding: Finding, document: Document) -> bool:
        """A test that newly fails may stop short of the race, so it cannot show that it is gone."""
        behind = set(_tests_behind(finding))
        failed_then = {
            test.id: (test.outcome, test.message)
            for test in self.original.tests
            if test.id in behind and test.is_failure and not test.only_findings
        }
        return not behind or any(
            test.outcome in ("passed", "xfailed")
            or test.only_findings
            or failed_then.get(test.id) == (test.outcome, test.message)
            for test in document.tests
            if test.id in behind
        )

    def obstacle(self, finding: Finding) -> str:
        assert self.last_alone is not None
        behind = _tests_behind(finding)
        tests = (test for test in self.last_alone.tests if test.id in behind)
        return "; ".join(f"{test.id} {test.outcome}: {test.message}" for test in tests)
