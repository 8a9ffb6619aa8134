"""`--explore`: after the tests, adds the cases that race what they used."""

import contextlib
import time
from collections.abc import Sequence

from ci_toolkit import events
from ci_toolkit.agent.messages import ExploreTask, Ready, Surveyed, is_a
from ci_toolkit.explore.cases import CaseName
from ci_toolkit.explore.exploration import Exploration, Settings
from ci_toolkit.explore.explorers import Clock, Explorers
from ci_toolkit.explore.lab import Lab
from ci_toolkit.explore.lessons import Lessons
from ci_toolkit.explore.search import Race
from ci_toolkit.explore.teaching import learn_what_was_missed, taught
from ci_toolkit.findings.memory import Circumstances
from ci_toolkit.redaction import redact
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Result, WorkerLost
from ci_toolkit.run.processes.child import Child
from ci_toolkit.run.recorder import Blame
from ci_toolkit.run.selection import Selection
from ci_toolkit.run.suites.base import Suite
from ci_toolkit.wording import counted

REPEATING_PART = 0.5  # of what --walltime leaves, at most
SURVEY_PART = 0.5  # of the budget, at most
CHECKING_SECONDS = 30.0  # beyond it, for the reproducers of the last findings
_RESERVE_SECONDS, _RESERVE_PART = 10.0, 0.2  # of --walltime, for trials that are under way
_RULE = "==================\n"


async def explore(suite: Suite, selection: Selection) -> None:
    await Exploring(suite.context, suite).run(selection)


class Exploring:
    def __init__(self, context: Context, suite: Suite) -> None:
        self._context, self._suite, self._recorder = context, suite, context.recorder
        left = context.deadlines.run - time.monotonic()
        self._reserve = min(_RESERVE_SECONDS, left * _RESERVE_PART)
        self._latest = context.deadlines.run - self._reserve
        self._code = suite.agents.code
        self._clock, self._began, self._end = Clock(), 0.0, 0.0
        self._labs = contextlib.ExitStack()
        self._scratch = context.temporary / "explored"
        self._scratch.mkdir()

    def _holds_secret(self, text: str) -> bool:
        return redact(text, self._recorder.secrets) != text

    def _task(self, import_in_forks: bool) -> ExploreTask:
        return {
            "kind": "explore",
            "extensions": self._code.extensions,
            "modules": sorted(self._context.native_calls.modules),
            "scratch": str(self._scratch),
            "stacks_prefix": self._context.python_stacks.prefix,
            "import_in_forks": import_in_forks,
        }

    async def _start(self, child: Child, import_in_forks: bool) -> Surveyed:
        self._suite.agents.spawn(child, self._task(import_in_forks), {})
        return await self._suite.agents.wait_for(child, Surveyed)

    async def run(self, selection: Selection) -> None:
        context, options, recorder = self._context, self._context.options, self._recorder
        if not self._code.extensions:
            name = context.environment.recipe.name
            recorder.problem(f"Nothing could be explored: {name} has no extension module.")
            return
        recorder.observer.stage("exploring")
        seconds = (self._latest - time.monotonic()) * REPEATING_PART
        await learn_what_was_missed(self._suite, selection, self._task(False), seconds)
        lessons = Lessons.of(taught(context), self._holds_secret)
        context.native_calls.read()
        with self._labs:
            lab = Explorers(context, self._start, self._clock, context.budget)
            self._labs.callback(lab.close)
            found = await lab.open()
            self._began = time.monotonic()
            self._end = min(self._began + options.explore_time, self._latest)
            self._clock.end = self._began + (self._end - self._began) * SURVEY_PART
            self._clock.end_of_checks = min(
                self._end + CHECKING_SECONDS, self._latest + self._reserve / 2
            )
            calls, limits = context.native_calls, context.environment.recipe.explore
            calls.add(found["operations"], found["names"])
            catalog = calls.catalog(limits.skip, limits.not_shared)
            exploration = Exploration(self, lab, catalog, found, lessons, self._settings())
            summary = await exploration.run()
        calls.explored(exploration.met_themselves)
        times = {"budget": options.explore_time, "seconds": time.monotonic() - self._began}
        recorder.emit(events.Explored(exploration=summary.model_copy(update=times)))
        self._add_notes(found, exploration)
        if not summary.pairs:
            recorder.problem(_nothing_explored(summary), in_all_shards=True)

    def _settings(self) -> Settings:
        options = self._context.options
        only = options.replay.only
        return Settings(
            seed=options.seed,
            shard=options.shard.number,
            shards=options.shard.total,
            only=None if only is None else list(filter(None, map(CaseName.parse, only))),
        )

    def _add_notes(self, found: Surveyed, exploration: Exploration) -> None:
        note = self._recorder.note
        for module, error in found["import_errors"].items():
            note(f"{module} was not explored, since importing it alone failed: {error}")
        for setting, glob in exploration.catalog.idle_globs():
            note(f"{setting}: {glob} matches nothing that was found to explore.")
        guards = {"Landlock": found["has_landlock"], "seccomp": found["has_seccomp"]}
        if lacking := " and ".join(name for name, is_there in guards.items() if not is_there):
            note(
                f"This kernel lacks {lacking}, so only the calls that tests made were explored. "
                "No arguments were guessed, and what no test calls was left out."
            )
        if found["has_seccomp"] and not found["has_landlock"]:
            note("Without Landlock, explored calls could write no file at all.")

    async def lab_holding(self, kind: str, test: str) -> Lab | None:
        seed = self._context.options.seed

        async def start(child: Child, import_in_forks: bool) -> Surveyed:
            if import_in_forks:
                raise WorkerLost("Its test runs beside a thread.")
            self._suite.spawn_holding(child, test, {"type": kind, "task": self._task(False)})
            await self._suite.agents.wait_for(child, Ready)
            child.send(
                {
                    "do": "run",
                    "tests": [test],
                    "prefix": "held",
                    "seed": seed,
                    "in_one_thread": True,
                }
            )
            deadline = time.monotonic() + self._context.timeout(Case(test))
            with contextlib.suppress(TimeoutError):
                while message := await child.receive(min(deadline, self._end)):
                    if is_a(message, Surveyed):
                        return message
                    if message["event"] not in ("started", "prepared"):
                        break
            raise WorkerLost("Run alone, that test did not get to use one.")

        lab = Explorers(self._context, start, self._clock, 1, always_apart=True)
        self._labs.callback(lab.close)
        try:
            await lab.open()
        except WorkerLost as lost:
            self._recorder.note(f"{kind} could not be taken from {test}. {lost.message}")
            return None
        return lab

    def surveyed(self) -> None:
        self._clock.end = self._end

    def advance(self, done: int, total: int) -> None:
        self._recorder.advance_exploring(done, total, max(self._end - time.monotonic(), 0))

    def race(self, case: CaseName, race: Race, pair: events.RacedPair) -> None:
        text = "".join(f"{_RULE}{report.text}\n{_RULE}" for report in race.reports)
        seen = Circumstances(race.python, pair)
        self._recorder.sanitizer_log(text, race.reports, Blame((str(case),)), "", seen)

    def finished(self, case: CaseName, pairs: int, mishaps: Sequence[events.Incident]) -> None:
        result = Result("passed", message=counted(pairs, "pair"), threaded=True)
        if mishaps:
            lines = [f"{' and '.join(one.calls)}, called at once, {one.effect}." for one in mishaps]
            result = Result(
                "timeout" if "deadlock" in mishaps[0].effect else "crashed",
                message=f"{lines[0]} One after the other, they do not.",
                detail="\n".join([*lines, "", mishaps[0].source]),
                threaded=True,
            )
        self._recorder.result(Case(str(case)), result, round=1, final=False)


def _nothing_explored(summary: events.Exploration) -> str:
    if summary.ran_out:
        return "Nothing could be explored: the time ran out before the first pair."
    reasons = dict.fromkeys(summary.operations_left_out.values())
    why = "; ".join(reasons) if reasons else "the project has no native function or type"
    return f"Nothing could be explored: {why}."
