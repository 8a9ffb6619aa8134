"""Makes one report of run folders and raw logs, and decides its verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ci_toolkit import __version__
from ci_toolkit.errors import InputError
from ci_toolkit.events import EXPLORED_PREFIX, Problem
from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.findings.judge import Judge
from ci_toolkit.findings.known_bugs import KnownBugs
from ci_toolkit.findings.memory import Types
from ci_toolkit.findings.model import Finding
from ci_toolkit.findings.owners import Ownership
from ci_toolkit.findings.source_lines import collect_from_checkout
from ci_toolkit.records import EnvironmentRecord
from ci_toolkit.redaction import redact
from ci_toolkit.report import exploring
from ci_toolkit.report.checked import checked_in
from ci_toolkit.report.completeness import find_problems
from ci_toolkit.report.document import (
    Document,
    Retry,
    RuleHits,
    SetAside,
    ShardSummary,
    TestResult,
    UnverifiedGroup,
    Verdict,
    load_baseline,
)
from ci_toolkit.report.finding_set import MAX_FINDINGS, FindingSet
from ci_toolkit.report.inputs import GatheredPaths, gather, strays_of
from ci_toolkit.report.outcomes import merge_tests
from ci_toolkit.report.phrases import visible
from ci_toolkit.report.problems import by_cause
from ci_toolkit.report.reading import LogIntake
from ci_toolkit.report.runs import Run, load_run
from ci_toolkit.report.shard_settings import difference_notes, own_settings
from ci_toolkit.sanitizer.description import DEFAULT, Sanitizer, sanitizer_named
from ci_toolkit.wording import counted, listed

_MOST_TESTS_NAMED = 50


def build_report(
    paths: Sequence[Path],
    *,
    baseline: Baseline | Path | None = None,
    uninstrumented: Sequence[str] = (),
    own_slice: bool = False,
    problems: Sequence[Problem | str] = (),
    checkout: Path | None = None,
    named_as: Baseline | None = None,
    strays: bool = True,
) -> Document:
    """`problems` are causes known to the caller alone. Raw logs may name files in `checkout`.

    Findings keep the ids that they have in `named_as`, without becoming known. `strays`: also read
    the files in and beside run folders that no run names.
    """
    if isinstance(baseline, Path):
        baseline = load_baseline(baseline)
    with gather(paths) as inputs:
        given, unreadable = _load_runs(inputs)
        runs = _without_copies(given)
        judge = Judge([run.record for run in runs], uninstrumented, checkout, _types(runs))
        found, ownership = FindingSet(judge, baseline or named_as), judge.owners
        intake = LogIntake(found)
        for run in runs:
            intake.read_run(run)
        intake.read_raw(inputs.logs)
        if strays:
            intake.read_strays([*inputs.beside_runs, *(f for run in runs for f in strays_of(run))])
        # The one that got furthest stands for all.
        usual = max(runs, key=_progress, default=None)
        setup = _setup(usual) if usual else {}

    sources = [source for run in runs for source in run.sources]
    if checkout and inputs.logs:
        here = collect_from_checkout(found.examples, checkout, ownership.repository_path)
        sources.insert(0, here)
    found.places.learn(found.examples, sources)
    explored = exploring.merge([run.explored for run in runs if run.explored])
    known = KnownBugs(baseline) if baseline else None
    bugs, findings = found.finish(runs, known, explored)
    tests = merge_tests(runs, findings)
    ran = {test.id for test in tests if test.outcome in ("passed", "failed", "xfailed")}
    causes = [
        *(Problem(message=p) if isinstance(p, str) else p for p in (*problems, *unreadable)),
        *find_problems(given, tests, own_slice=own_slice),
        *(Problem(message=message) for message in _input_problems(inputs, intake, found)),
    ]
    if not paths and not causes:
        causes.append(Problem(message="There is no run folder and no log to report on."))
    environment = _environment(runs, ownership.matched_patterns)
    notes = [*_blind_spots(runs, environment, ownership), *_notes(runs, tests, own_slice)]
    notes += difference_notes(runs)
    notes += [*_masked_spots(findings, found, runs), *intake.notes]
    counting = _counting_failures(runs, tests)
    if excused := sum(test.is_failure and not test.only_findings for test in tests) - len(counting):
        notes.append(
            f"{counted(excused, 'failed test')} did not count, because of --fail-on findings. "
            "What they did not get to was not checked."
        )
        if not any(test.outcome == "passed" or test.findings for test in _own(tests)):
            causes.append(Problem(message="No test passed, so next to nothing was checked."))
    notes += _reach_of_a_part(runs, tests)
    causes = by_cause(causes)
    verdict = _verdict(causes, findings, counting)
    if explored:
        notes[:0] = exploring.notes(explored, runs[0].record.request)  # a summary has few notes
    elif _sanitizer(runs).compares_threads and not any(one.record.request.explore for one in runs):
        notes += exploring.suggestion(ownership, verdict)
    return Document(
        verdict=verdict,
        problems=tuple(dict.fromkeys(_shown(cause.message) for cause in causes)),
        problem_details={_shown(c.message): _shown(c.detail) for c in causes if c.detail},
        notes=tuple(dict.fromkeys(map(_shown, notes))),
        toolkit=__version__,
        runs=tuple(_summarise(run, usual or run, found) for run in runs),
        own_slice=own_slice and any(run.record.shards > 1 for run in runs),
        interrupted=any(run.finished and run.finished.interrupted for run in runs),
        single_threaded=_is_single_threaded(runs, tests),
        logs_read=intake.raw_logs,
        environment=environment,
        prebuilt=_prebuilt(runs),
        outcomes=dict(sorted(Counter(test.outcome for test in tests).items())),
        checked=checked_in(runs, findings),
        bugs=tuple(bugs),
        findings=tuple(findings),
        explored=explored,
        unverified=_unverified_groups(findings),
        known_not_seen=tuple(known.not_seen(findings, ran, _sanitizer(runs))) if known else (),
        suppressions=_rule_hits(runs, found.hits),
        set_aside=tuple(SetAside(reason=r, count=n) for r, n in sorted(found.set_aside.items())),
        hits_complete=all(run.hits_complete for run in runs),
        deselected=_deselected(runs),
        skipped=_skip_reasons(tests),
        infrastructure_retries=tuple(
            Retry(cause=redact(retry.cause), test=retry.test) for r in runs for retry in r.retries
        ),
        tests=tuple(tests),
        **setup,
    )


def _sanitizer(runs: Sequence[Run]) -> Sanitizer:
    return sanitizer_named(runs[0].record.request.sanitizer) if runs else DEFAULT


def _shown(text: str) -> str:
    return visible(redact(text))


def _load_runs(inputs: GatheredPaths) -> tuple[list[Run], list[str]]:
    """The runs in a fixed order, and why others could not be read."""
    runs, errors = [], []
    for folder, name in inputs.runs:
        try:
            runs.append(load_run(folder, name))
        except InputError as error:
            errors.append(error)
    if errors and not runs:
        raise errors[0]
    runs.sort(key=lambda run: (run.record.shards, run.record.shard, run.record.id, run.name))
    return runs, sorted(error.message for error in errors)


def _without_copies(runs: Sequence[Run]) -> list[Run]:
    """A copy makes the report incomplete, and must not double its counts too."""
    distinct: dict[tuple[str, int], Run] = {}
    for run in runs:
        distinct.setdefault((run.record.id, run.record.shard), run)
    return list(distinct.values())


def _types(runs: Sequence[Run]) -> Types:
    pairs = [log.pair for run in runs for log in run.logs.values() if log.pair]
    return Types([run.calls for run in runs], pairs)


def _progress(run: Run) -> tuple[bool, bool]:
    return bool(run.record.environment), bool(run.collected)


def _setup(run: Run) -> dict[str, Any]:
    record = run.record
    return {
        "name": record.name,
        "suite_kind": record.suite_kind,
        "request": record.request,
        "rules": record.suppressions,
        "sanitizer_options": record.sanitizer_options,
        "tests_digest": record.tests_digest,
        "repository_path": record.repository_path,
        "lock": run.lock(),
    }


def _environment(runs: Sequence[Run], uninstrumented: Sequence[str]) -> EnvironmentRecord:
    environments = [run.record.environment for run in runs if run.record.environment]
    names = {name for environment in environments for name in environment.uninstrumented}
    names.update(visible(name.strip()) for name in uninstrumented)
    first = environments[0] if environments else EnvironmentRecord(key="")
    return first.model_copy(update={"uninstrumented": tuple(sorted(names))})


def _input_problems(inputs: GatheredPaths, intake: LogIntake, found: FindingSet) -> Iterator[str]:
    yield from (f"{path} holds no run folder and no log." for path in sorted(inputs.empty))
    yield from intake.fatal_errors()
    yield from intake.problems
    if found.left_out:
        yield (
            f"There are more than the limit of {MAX_FINDINGS:,} findings, "
            f"so {counted(found.left_out, 'report')} could not be listed."
        )


def _own(tests: Sequence[TestResult]) -> list[TestResult]:
    return [test for test in tests if not test.id.startswith(EXPLORED_PREFIX)]


def _counting_failures(runs: Sequence[Run], tests: Sequence[TestResult]) -> list[TestResult]:
    """A deadlock of explored calls is as much a finding as a report of the sanitizer's."""
    failed = [test for test in tests if test.is_failure and not test.only_findings]
    if any(run.record.request.fail_on == "all" for run in runs):
        return failed
    return [test for test in failed if test.id.startswith(EXPLORED_PREFIX)]


def _reach_of_a_part(runs: Sequence[Run], tests: Sequence[TestResult]) -> Iterator[str]:
    ran = sum(test.outcome != "not-run" for test in _own(tests))
    every = {name for run in runs for name in (*run.calls.concurrent, *run.calls.not_concurrent)}
    if every and 0 < ran < len(_own(tests)):
        reached = {name for run in runs for name in run.calls.reached}
        yield (
            f"The {ran:,} of {counted(len(_own(tests)), 'test')} that ran reached "
            f"{len(reached):,} of {counted(len(every), 'native function')}."
        )


def _verdict(
    causes: Sequence[Problem], findings: Sequence[Finding], failures: Sequence[TestResult]
) -> Verdict:
    if causes:
        return "incomplete"
    failed = any(f.status == "new" for f in findings) or bool(failures)
    return "failed" if failed else "clean"


def _blind_spots(
    runs: Sequence[Run], environment: EnvironmentRecord, ownership: Ownership
) -> Iterator[str]:
    if prebuilt := _prebuilt(runs):
        yield f"Prebuilt, and so not checked: {', '.join(prebuilt)}."
    if blind := environment.uninstrumented:
        faults = _sanitizer(runs).faults
        yield f"Not instrumented, so {faults} inside them cannot be seen: {', '.join(blind)}."
    yield from ownership.unmatched_note()


def _masked_spots(
    findings: Sequence[Finding], found: FindingSet, runs: Sequence[Run]
) -> Iterator[str]:
    """The runtime stops watching an address once it has raced, until the next test."""
    races = [one for one in findings if one.rule_type == "race"]
    for status, race in (("known", "a known race"), ("accepted", "an accepted race")):
        excused = (one for one in races if one.status == status)
        if tests := sorted({test for one in excused for test in (*one.tests, *one.possible_tests)}):
            yield (
                f"Not fully checked, since {race} hides any later one on the same memory in the "
                f"same test: {listed(tests, limit=_MOST_TESTS_NAMED)}."
            )
    own = {rule.rule for run in runs for rule in run.record.suppressions if not rule.shipped}
    if rules := sorted(rule for rule in own if found.hits[rule] and rule.startswith("race")):
        yield (
            "A suppressed race also hides any later one on the same memory in the same test, "
            f"so the tests that hit {listed(rules)} were not fully checked."
        )
    if found.ids.undecided:
        yield (
            f"The baseline gives no `locations` for {listed(sorted(found.ids.undecided))}, so the "
            "races in all files that have a function of that name count as known."
        )


def _notes(runs: Sequence[Run], tests: Sequence[TestResult], own_slice: bool) -> Iterator[str]:
    for run in runs:
        yield from run.notes
    environment = runs[0].record.environment if runs else None
    if _is_single_threaded(runs, tests) and (not environment or environment.is_sanitized):
        where = " of this shard" if own_slice and runs[0].record.shards > 1 else ""
        request = runs[0].record.request
        options = ["--explore"] * (not request.explore) + ["--threads 4"] * (request.threads == 1)
        advice = f" Try {' or '.join(options)}." if options else ""
        yield f"No test{where} ran a second thread, so no data race could show.{advice}"


def _is_single_threaded(runs: Sequence[Run], tests: Sequence[TestResult]) -> bool:
    ran = any(test.outcome not in ("skipped", "not-run") for test in tests)
    ran &= _sanitizer(runs).compares_threads
    # Only pytest's tests are watched for threads, and only they can be given more.
    return ran and runs[0].record.suite_kind == "pytest" and not _any_thread(runs, tests)


def _any_thread(runs: Sequence[Run], tests: Sequence[TestResult]) -> bool:
    # A finding may come from the threads of a child process, which nobody counted.
    threaded = any(attempt.threaded for run in runs for attempt in run.attempts)
    threaded |= any(run.explored and run.explored.python_calls for run in runs)
    return threaded or any(test.findings and test.outcome != "crashed" for test in tests)


def _prebuilt(runs: Sequence[Run]) -> tuple[str, ...]:
    names = {name for run in runs for name in run.record.request.prebuilt}
    for run in runs:
        if run.record.environment:
            names.update(lib.name for lib in run.record.environment.libraries if lib.prebuilt)
    return tuple(sorted(names))


def _summarise(run: Run, usual: Run, found: FindingSet) -> ShardSummary:
    return ShardSummary(
        id=run.record.id,
        shard=run.record.shard,
        shards=run.record.shards,
        started=run.record.started,
        seconds=run.finished.seconds if run.finished else None,
        tests=len(run.tests),
        own_settings=own_settings(run, usual, found.shown_by[run.record.id]),
    )


def _unverified_groups(findings: Sequence[Finding]) -> tuple[UnverifiedGroup, ...]:
    counts: defaultdict[str, list[int]] = defaultdict(list)
    for finding in findings:
        if finding.status == "unverified":
            counts[finding.owner].append(finding.count)
    return tuple(
        UnverifiedGroup(library=library, findings=len(reports), reports=sum(reports))
        for library, reports in sorted(counts.items())
    )


def _rule_hits(runs: Sequence[Run], hits: Counter[str]) -> tuple[RuleHits, ...]:
    rules: dict[str, RuleHits] = {}
    for rule in (rule for run in runs for rule in run.record.suppressions):
        rules.setdefault(rule.rule, RuleHits(hits=hits[rule.rule], **rule.model_dump()))
    for text, count in sorted(hits.items()):
        rules.setdefault(text, RuleHits(rule=text, hits=count))
    return tuple(rules.values())


def _deselected(runs: Sequence[Run]) -> dict[str, int]:
    collections = [run.collected for run in runs if run.collected]
    if files := {name: file for one in collections for name, file in one.files.items()}:
        return dict(sum((Counter(file.deselected) for file in files.values()), Counter[str]()))
    return collections[0].deselected if collections else {}


def _skip_reasons(tests: Sequence[TestResult]) -> dict[str, int]:
    reasons = (test.message or "no reason given" for test in tests if test.outcome == "skipped")
    return dict(Counter(reasons).most_common())
