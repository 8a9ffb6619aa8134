"""Shards that ran with different settings, which merge all the same."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ci_toolkit.report.document import OwnSettings
from ci_toolkit.report.interleavings import interleaving_id
from ci_toolkit.report.runs import Run
from ci_toolkit.spec.model import RECORDED
from ci_toolkit.spec.option import Option
from ci_toolkit.wording import listed

Setting = tuple[str, Callable[[Run], object]]  # what it is called, and a run's value


def settings_to_agree_on(strength: str) -> list[Setting]:
    def setting(option: Option) -> Setting:
        def value_of(run: Run) -> object:
            value = getattr(run.record.request, option.name)
            in_order = dict(sorted(value.items())) if isinstance(value, dict) else value
            return option.typed(in_order) or "none"

        return option.metavar if option.positional else option.flag, value_of

    return [setting(option) for option in RECORDED if option.shards_agree == strength]


def _differing(runs: Sequence[Run]) -> Iterator[tuple[str, dict[object, list[Run]]]]:
    def sanitizer_option(name: str) -> Setting:
        return (
            f"the sanitizer option {name}",
            lambda run: run.record.sanitizer_options.get(name, "none"),
        )

    built = [run for run in runs if run.record.environment]  # the others never got any
    names = sorted({name for run in built for name in run.record.sanitizer_options})
    for what, value_of in (*settings_to_agree_on("should"), *map(sanitizer_option, names)):
        by_value = defaultdict(list)
        for run in built:
            by_value[value_of(run)].append(run)
        if len(by_value) > 1:
            yield what, by_value


def difference_notes(runs: Sequence[Run]) -> Iterator[str]:
    for what, by_value in _differing(runs):
        places = [
            f"{value} in {listed([f'{run.record.shard}/{run.record.shards}' for run in having])}"
            for value, having in by_value.items()
        ]
        yield (
            f"The shards differ in {what}: {'; '.join(places)}. "
            "`repro` runs each finding with the settings of its own shard."
        )


def own_settings(run: Run, usual: Run, findings: Sequence[str]) -> OwnSettings | None:
    """`findings` are the ids of those that `run` showed."""
    must = settings_to_agree_on("must")
    if not any(_differing([run, usual])) and all(get(run) == get(usual) for _, get in must):
        return None
    failed = (one.id for one in run.attempts if one.outcome in ("failed", "crashed", "timeout"))
    logged = (test for log in run.logs.values() for test in (log.test, *log.other_tests) if test)
    pairs = [*(log.pair for log in run.logs.values()), *(one.pair for one in run.interleaved)]
    replayed = (test for pair in pairs if pair for test in pair.replay)
    stopped = (name for one in run.interleaved for name in (one.test, interleaving_id(one)))
    return OwnSettings(
        request=run.record.request,
        sanitizer_options=run.record.sanitizer_options,
        showed=tuple(sorted({*findings, *failed, *logged, *replayed, *stopped})),
    )
