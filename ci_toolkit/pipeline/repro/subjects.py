"""What `repro` sets out to see again: a finding, or a test that failed without one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ci_toolkit.errors import InputError
from ci_toolkit.events import EXPLORED_PREFIX, SESSION_ID
from ci_toolkit.findings.model import Finding, all_ids
from ci_toolkit.report.document import Document, OwnSettings, TestResult
from ci_toolkit.report.formats.overview import finding_title

# A race that hundreds of tests reach needs few of them, and each costs a fresh process.
MAX_TESTS_PER_FINDING = 5


@dataclass(frozen=True)
class Subject:
    id: str  # of the finding or the test
    title: str
    tests: tuple[str, ...]  # empty if none is known to be behind it
    histories: tuple[tuple[str, ...], ...] = ()  # runs of one worker that ended in it
    rounds: int = 1  # of the original's that showed it

    @property
    def history(self) -> tuple[str, ...]:
        return min(self.histories, key=len, default=())


def tries_needed(subjects: Sequence[Subject], rounds: int) -> int:
    """Enough runs that what showed in only some of the original's `rounds` is seldom missed.

    They use each round's seed, and three times the mean wait leaves a chance of 5%.
    """
    rarest = min((max(subject.rounds, 1) for subject in subjects), default=rounds)
    return 1 if rarest >= rounds else max(rounds, math.ceil(3 * rounds / rarest))


def _fails_by_itself(test: TestResult) -> bool:
    return test.is_failure and not test.only_findings


def _of_finding(finding: Finding) -> Subject:
    tests = finding.replay or (finding.tests or finding.possible_tests)[:MAX_TESTS_PER_FINDING]
    histories = ((*before, test) for test, before in finding.preceding_tests.items() if before)
    return Subject(finding.id, finding_title(finding), tests, tuple(histories), finding.rounds)


def _of_test(test: TestResult) -> Subject:
    needs_all = test.id == SESSION_ID or test.id.startswith(EXPLORED_PREFIX)
    return Subject(
        test.id, test.outcome, () if needs_all else (test.id,), rounds=test.failed_rounds or 1
    )


def chosen_subjects(document: Document, wanted: str | None) -> list[Subject]:
    """By default what made the run red: its new findings, or else its failed tests."""
    failed = {test.id: test for test in document.tests if _fails_by_itself(test)}
    if wanted in failed:
        return [_of_test(failed[wanted])]
    if wanted:
        of_test = [finding for finding in document.findings if wanted in finding.tests]
        of_former = [finding for finding in document.findings if wanted in finding.former_ids]
        of_bug = [finding for finding in document.findings if finding.bug == wanted]
        return list(map(_of_finding, of_test or of_former or of_bug or [document.finding(wanted)]))
    subjects = (
        [_of_finding(finding) for finding in document.findings if finding.status == "new"]
        or list(map(_of_test, failed.values()))
        or list(map(_of_finding, document.findings))
    )
    if not subjects:
        raise InputError(
            "The report has no finding and no failed test to reproduce.",
            detail="\n".join(document.problems),
        )
    return subjects


def by_settings(
    document: Document, subjects: Sequence[Subject]
) -> list[tuple[Document, list[Subject]]]:
    """Each subject with one shard that showed it: that shard's settings, and its tests alone."""
    unusual = [run.own_settings for run in document.runs if run.own_settings]

    def settings_of(identity: str) -> OwnSettings | None:
        return next((one for one in unusual if identity in one.showed), None)

    groups: dict[int, tuple[Document, list[Subject]]] = {}
    for subject in subjects:
        own = settings_of((*subject.tests, subject.id)[0])
        fields = {"request": own.request, "sanitizer_options": own.sanitizer_options} if own else {}
        tests = tuple(test for test in subject.tests if settings_of(test) is own)
        histories = tuple(one for one in subject.histories if settings_of(one[-1]) is own)
        group = groups.setdefault(id(own), (document.model_copy(update=fields), []))
        group[1].append(replace(subject, tests=tests, histories=histories))
    return list(groups.values())


def ids_shown(document: Document) -> set[str]:
    """The ids of all subjects that a run showed."""
    failed = (test.id for test in document.tests if _fails_by_itself(test))
    return {*failed, *all_ids(document.findings)}


def got_through(subject: Subject, original: Document, now: Document) -> bool:
    """A test that newly fails may stop short of the race, so it cannot show that it is gone."""
    failed_then = {
        test.id: (test.outcome, test.message)
        for test in original.tests
        if test.id in subject.tests and _fails_by_itself(test)
    }
    # The tests before an explored case only teach it.
    telling = [test for test in subject.tests if test.startswith(EXPLORED_PREFIX)] or subject.tests
    return not subject.tests or any(
        test.outcome in ("passed", "xfailed")
        or test.only_findings
        or failed_then.get(test.id) == (test.outcome, test.message)
        for test in now.tests
        if test.id in telling
    )
