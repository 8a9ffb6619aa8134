"""pytest: collect once, then fork workers from that state, or start fresh ones where that fails."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

from ci_toolkit.agent.messages import Ended, Holding, Place, PytestCollected, PytestTask, Summary
from ci_toolkit.events import EXPLORED_PREFIX
from ci_toolkit.run.checks import canary
from ci_toolkit.run.checks.left_out import name_left_out
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Inventory, Job, RunStopped, WorkerLost
from ci_toolkit.run.processes import postmortem
from ci_toolkit.run.processes.agents import Agents
from ci_toolkit.run.processes.child import Child
from ci_toolkit.run.processes.exits import Exits
from ci_toolkit.run.recorder import Blame
from ci_toolkit.run.suites.agent_worker import AgentWorker
from ci_toolkit.run.suites.base import Seat, Suite, Worker

# A fresh worker imports only the files of its bundle. More bundles balance better; fewer
# repeat the imports less often.
_BUNDLES_PER_SLOT = 3
_USAGE_ERROR = 4
_CONFTEST = "conftest.py"  # as the agent names what pytest loads before any test module
# Each file that crashes or hangs when imported costs another collection without it.
MAX_FATAL_FILES = 3


class PytestSuite(Suite):
    def __init__(self, context: Context, agents: Agents) -> None:
        super().__init__(context, agents)
        self._collector = Child(context, "collector", Blame(phase="collection"), forks=True)
        self._forks = True
        self._fork_exits = Exits(context, "last")
        self._judging_hook = ""
        self._like_xdist = False
        self._raced_at_import = False
        self._inherited_hits: Counter[str] = Counter()
        self._temporary_folder = str(context.temporary / "pytest")
        self._bundles: dict[str, list[str]] = {}
        self._fatal_files: list[str] = []

    def _task(self, files: list[str] | None, place: Place | None) -> PytestTask:
        context = self.context
        return {
            "kind": "pytest",
            "place": place,
            "args": [*context.suite.args, *context.arguments()],
            "default_tests": list(context.suite.tests),
            "files": files,
            "fatal_files": self._fatal_files,
            "threads": context.options.threads,
            "temporary_folder": self._temporary_folder,
        }

    async def _start_collector(self) -> PytestCollected:
        context, only = self.context, self.context.options.replay.only
        tests = [test for test in only or () if not test.startswith(EXPLORED_PREFIX)]
        files = sorted({test.partition("::")[0] for test in tests}) if only else None
        while True:
            self.agents.spawn(self._collector, self._task(files, None), {})
            try:
                return await self.agents.wait_for(self._collector, PytestCollected)
            except WorkerLost as lost:
                if self._collector.status == _USAGE_ERROR:
                    message = f"Collection failed. {_refusal(lost.detail)}"
                    raise RunStopped(message, lost.detail) from None
                message = f"Collection failed. {lost.message}"
                if lost.file in ("", _CONFTEST) or len(self._fatal_files) == MAX_FATAL_FILES:
                    raise RunStopped(message, lost.detail) from None
                context.recorder.problem(message, lost.detail)
                self._fatal_files.append(lost.file)
                self._collector = Child(context, "collector", Blame(phase="collection"), forks=True)

    async def collect(self) -> Inventory:
        began = time.monotonic()
        found = await self._start_collector()
        collector = self._collector
        collector.read_logs()
        cases = self.record_collection(found)
        if option := found["idle_option"]:
            raise RunStopped(f"{option} found {len(cases)} tests, and ran none.")
        advice = self.context.environment.without_tests
        if advice and not (cases or found["deselected"] or found["search"]["named"]):
            raise RunStopped(advice)
        name_left_out(self.context, found["search"])
        self._judging_hook, self._like_xdist = found["judging_hook"], found["like_xdist"]
        self._temporary_folder = found["temporary_folder"] or self._temporary_folder
        self._raced_at_import = collector.has_reported
        # From here on, only what imports left running in the collector can report there.
        collector.blame = Blame(phase="collection", uncertain=True)
        seconds = time.monotonic() - began
        if cases and (hazard := await self._hazard(found)):
            self._stop_forking(hazard)
            self.start_seconds = seconds / 2
        return Inventory(cases, found["deselected"], found["maxfail"], collector.memory())

    async def _hazard(self, found: PytestCollected) -> str:
        """Why forking would be unsafe or blind, if it would."""
        context = self.context
        if context.options.isolation in ("fresh", "each"):
            return "that was asked for"
        if context.suite.devices:
            return f"each must see its own {context.suite.devices.variable} from the start"
        if self._raced_at_import:
            return "a race at import would be silent in forked ones"
        if self._judging_hook:
            return f"the project's {self._judging_hook} must see what the tests did"
        if found["was_alone"]:  # so its forks see all that the run's first canary saw
            return found["hazard"]
        blindness, self._inherited_hits = await canary.check_fork(context, self._collector)
        return blindness or found["hazard"]

    def _stop_forking(self, reason: str) -> None:
        self._forks = False
        note = f"Workers are fresh processes, which start more slowly than forks: {reason}."
        self.context.recorder.note(note)
        self.context.recorder.observer.note(note)

    def jobs(self, cases: Sequence[Case]) -> list[Job]:
        homes = self._homes(cases)
        return [Job((case,), self.context.weight(case), homes[case.file]) for case in cases]

    def lone_jobs(self, cases: Sequence[Case]) -> list[Job]:
        self._bundles |= {f"only {case.file}": [case.file] for case in cases}
        return [Job((one,), home=f"only {one.file}", in_one_thread=True) for one in cases]

    def _homes(self, cases: Sequence[Case]) -> dict[str, str]:
        files = list(dict.fromkeys(case.file for case in cases))
        isolation = self.context.options.isolation
        if (
            self._forks
            or self.context.options.replay.in_order
            or any(case.pinned for case in cases)
        ):
            count = 1
        elif self._raced_at_import or isolation == "each":
            count = len(files)
        else:
            per_slot = 1 if self._judging_hook else _BUNDLES_PER_SLOT
            count = min(len(files), self.context.budget * per_slot)
        homes = {file: str(place * count // len(files)) for place, file in enumerate(files)}
        self._bundles = {}
        for file, home in homes.items():
            self._bundles.setdefault(home, []).append(file)
        return homes

    def worker(self, seat: Seat) -> Worker:
        if self._forks and self._collector.status is not None:
            cause = postmortem.cause_of_death(self._collector)
            self._stop_forking(f"the process that they were forked from {cause}")
        place = self._place(seat.number, seat.name)

        def fork(child: Child) -> None:
            child.inherited_hits = self._inherited_hits
            child.fork_from(self._collector, place)

        def spawn(child: Child) -> None:
            task = self._task(self._bundles[seat.home], place)
            raced = self._raced_at_import
            self.agents.spawn(child, task, seat.variables, raced=raced, sanitized=seat.sanitized)

        if self._forks and seat.sanitized:
            return AgentWorker(self, seat, fork, self._fork_exits)
        return AgentWorker(self, seat, spawn, Exits(self.context, "now"))

    def _place(self, seat: int, name: str) -> Place:
        return {
            "seat": seat,
            "seats": self.context.budget,
            "run": self.context.id,
            "temporary_folder": f"{self._temporary_folder}/{name}",
        }

    def spawn_holding(self, child: Child, test: str, hold: Holding) -> None:
        task = self._task([test.partition("::")[0]], self._place(0, child.name))
        self.agents.spawn(child, task, {}, hold=hold)

    async def finish(self) -> None:
        """Lets pytest end its session, in which plugins report and projects clean up."""
        collector, exits = self._collector, self._fork_exits
        # Its own hooks saw no test, and have had their say in the workers. Those written for xdist
        # expect that, and may keep their verdict for this process.
        judge = not self._judging_hook or self._like_xdist
        if collector.status is None:
            collector.read_logs()
            collector.blame = Blame(phase="exit")
            collector.send({"do": "exit", "finalize": True})
            summary = await exits.follow(collector, until=Summary, judge=judge)
            ended = None
            if summary:
                self._keep_coverage(summary)
                ended = await exits.follow(collector, until=Ended, judge=judge)
            if ended:
                await asyncio.gather(exits.follow(collector), exits.finish())
                self.context.recorder.save_text("pytest.txt", collector.close())
                return
        await exits.finish()

    def _keep_coverage(self, summary: Summary) -> None:
        if (total := summary["coverage"]) is None:
            return
        recorder, required = self.context.recorder, summary["required"]
        path = recorder.save_text("coverage.txt", summary["table"])
        goal = f", below the project's {required:g}%" if total < required else ""
        recorder.note(
            f"Coverage was {total:.0f}%{goal}. Its table is in {path}. "
            "It leaves out what ran in other threads, since measuring those hides their races."
        )

    def close(self) -> None:
        self._fork_exits.close()
        self._collector.close()


def _refusal(output: str) -> str:
    """pytest's own line on why it would not start."""
    lines = output.splitlines()
    for mark in (": error: ", "ERROR: ", "E   "):
        for line in lines:
            if mark in line and "usage: " not in line:
                return f"pytest says: {line.partition(mark)[2].strip()}"
    return "pytest refused its arguments or settings."
