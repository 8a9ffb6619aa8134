"""Green means checked: every reason why a set of runs is less than that."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ci_toolkit.events import EXPLORED_PREFIX, Problem, TestFinished
from ci_toolkit.report.document import TestResult
from ci_toolkit.report.runs import Run
from ci_toolkit.report.shard_settings import Setting, settings_to_agree_on
from ci_toolkit.sanitizer.description import sanitizer_named
from ci_toolkit.wording import counted, listed

_CHECKS = {
    "gil": ("The GIL was not off", "never checked that the GIL was off"),
    "canary": ("The planted {} was not caught", "never checked that a planted {} is caught"),
}

# What shards of one run have in common; None where a run did not get far enough to tell.
_SHARED: tuple[Setting, ...] = (
    ("environment", lambda run: run.record.environment and run.record.environment.key),
    ("number of shards", lambda run: run.record.shards),
    ("test selection", lambda run: run.collected and run.collected.selection_digest),
    ("partition (other --durations)", lambda run: run.collected and run.collected.partition_digest),
    ("version of the test files", lambda run: run.record.environment and run.record.tests_digest),
    *settings_to_agree_on("must"),
    (
        "set of suppressions",
        lambda run: run.record.environment and frozenset(r.rule for r in run.record.suppressions),
    ),
)
_MAX_SHARDS_NAMED = 20


def find_problems(
    runs: Sequence[Run], tests: Sequence[TestResult], *, own_slice: bool
) -> list[Problem]:
    """`runs` are all that were given, repeated ones too."""
    if not runs:
        return []
    problems = list(_reported_problems(runs))
    messages = [message for run in runs for message in _run_problems(run)]
    if not own_slice:
        messages += [*_missing_and_repeated(runs), *_mismatches(runs)]
        if not problems and not messages:
            messages += _uncovered_selection(runs)
    messages += _test_problems(runs, tests, own_slice, explained=bool(problems or messages))
    return problems + [Problem(message=message) for message in messages]


def _reported_problems(runs: Sequence[Run]) -> Iterator[Problem]:
    """Each once, with its shards unless all have it."""
    shards: defaultdict[str, set[int]] = defaultdict(set)
    first: dict[str, Problem] = {}
    for run in runs:
        for problem in run.problems:
            shards[problem.message].add(run.record.shard)
            first.setdefault(problem.message, problem)
    total = runs[0].record.shards
    for message, problem in first.items():
        if len(shards[message]) >= total:
            yield problem
        elif not problem.only_if_in_all_shards:
            names = listed([f"{shard}/{total}" for shard in sorted(shards[message])])
            yield Problem(message=f"Shard {names}: {message}", detail=problem.detail)


def _planted(run: Run) -> str:
    first, *others = sanitizer_named(run.record.request.sanitizer).plants
    return "fault" if others else first["fault"]


def _run_problems(run: Run) -> Iterator[str]:
    for check in run.checks:
        if not check.passed:
            where = f" in shard {run.record.shard}/{run.record.shards}" * (run.record.shards > 1)
            yield f"{_CHECKS[check.check][0].format(_planted(run))}{where}. {check.detail}".rstrip()
    if run.finished is None:
        yield f"{run.label} did not finish: it was killed, or is still going."
    elif run.finished.interrupted:
        yield f"{run.label} was interrupted."
    elif all(check.passed for check in run.checks) and all(
        problem.only_if_in_all_shards for problem in run.problems
    ):
        # Otherwise a cause is already named, and these would only be its effects.
        yield from _missing_steps(run)


def _missing_steps(run: Run) -> Iterator[str]:
    if run.record.environment is None:
        yield f"{run.label} has no environment: its build did not finish."
        return
    for name, (_, never) in _CHECKS.items():
        is_due = name != "canary" or run.record.environment.is_sanitized
        if is_due and not any(check.check == name for check in run.checks):
            yield f"{run.label} {never.format(_planted(run))}."
    if run.collected is None:
        yield f"{run.label} never collected its tests."
    elif run.record.request.explore and run.explored is None and not run.problems:
        yield f"{run.label} never explored."


def _missing_and_repeated(runs: Sequence[Run]) -> Iterator[str]:
    total = Counter(run.record.shards for run in runs).most_common(1)[0][0]
    folders: defaultdict[int, list[str]] = defaultdict(list)
    for run in runs:
        if run.record.shards == total:
            folders[run.record.shard].append(run.name)
    looked_at = range(1, min(total, len(folders) + _MAX_SHARDS_NAMED) + 1)
    missing = [shard for shard in looked_at if shard not in folders]
    yield from (f"Shard {shard}/{total} is missing." for shard in missing)
    if (more := total - len(folders) - len(missing)) > 0:
        yield f"{more:,} more of the {total:,} shards are missing."
    for shard, names in sorted(folders.items()):
        if len(names) > 1:
            yield f"Shard {shard}/{total} is repeated: it is in {listed(names)}."


def _mismatches(runs: Sequence[Run]) -> Iterator[str]:
    differences: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for what, value_of in _SHARED:
        values = [(run, value) for run in runs if (value := value_of(run)) is not None]
        if not values:
            continue
        usual = Counter(value for _, value in values).most_common(1)[0][0]
        reference = next(run for run, value in values if value == usual)
        for run, value in values:
            if value != usual:
                differences[run.label, reference.name].append(what)
    for (label, other), what_differs in differences.items():
        yield f"{label} has another {listed(what_differs, limit=len(_SHARED))} than {other}."


def _uncovered_selection(runs: Sequence[Run]) -> Iterator[str]:
    """Shards that agree on everything else must still add up to the selection."""
    collections = [run.collected for run in runs if run.collected]
    shares = Counter(test for collected in collections for test in set(collected.tests))
    if twice := sorted(test for test, count in shares.items() if count > 1):
        yield f"More than one shard ran {listed(twice)}."
    if not collections:
        return
    selected = collections[0].selected
    if all_files := collections[0].all_files:
        versions: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)
        for name, file in (item for collected in collections for item in collected.files.items()):
            versions[name].add((file.selected, file.digest))
        if missing := [name for name in all_files if name not in versions]:
            yield f"No shard collected {listed(missing)}."
        if differing := [name for name, seen in versions.items() if len(seen) > 1]:
            yield f"The shards found different tests in {listed(differing)}."
        selected = sum(max(seen)[0] for seen in versions.values())
    if (held := sum(len(collected.tests) for collected in collections)) < selected:
        yield f"The shards hold {held:,} of the {selected:,} selected tests."


def _test_problems(
    runs: Sequence[Run], tests: Sequence[TestResult], own_slice: bool, *, explained: bool
) -> Iterator[str]:
    own = [test for test in tests if not test.id.startswith(EXPLORED_PREFIX)]
    if not_run := [test.id for test in tests if test.outcome == "not-run"]:
        yield f"{counted(len(not_run), 'test')} did not run: {listed(not_run)}."
    elif own and all(test.outcome == "skipped" for test in own):
        yield f"All tests were skipped ({len(own):,}), so nothing was checked."
    elif tests and not any(_was_called(attempt) for run in runs for attempt in run.attempts):
        if not any(test.is_failure for test in tests):
            yield f"No test's body ran ({len(tests):,} selected), so nothing was checked."
    elif not tests and not explained:
        selected = any(one.selected or one.all_files for run in runs if (one := run.collected))
        # Another shard may have all the tests, or all that there is to explore.
        if not (own_slice and (selected or runs[0].explored) and runs[0].record.shards > 1):
            yield "No test ran: the selection is empty."


def _was_called(attempt: TestFinished) -> bool:
    return attempt.called and attempt.outcome != "skipped"
