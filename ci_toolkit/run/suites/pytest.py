"""pytest: collect once, then fork workers from that state, or start fresh ones where that fails."""

import time
from collections.abc import Sequence

from ci_toolkit.run import canary, postmortem
from ci_toolkit.run.agents import Agents
from ci_toolkit.run.child import EXITED, Child, Message
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Inventory, Job, RunStopped, WorkerLost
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
        self._collector = Child(context, "collector", Blame(phase="collection"))
        self._forks = True
        self._raced_at_import = False
        self._inherited_hits: dict[str, int] = {}
        self._temporary_folder = str(context.temporary / "pytest")
        self._bundles: dict[str, list[str]] = {}
        self._fatal_files: list[str] = []

    def _settings(self, role: str, files: list[str] | None, temporary_folder: str) -> Message:
        context = self.context
        return {
            "framework": "pytest",
            "role": role,
            "args": [*context.suite.args, *context.arguments()],
            "default_tests": list(context.suite.tests),
            "files": files,
            "fatal_files": self._fatal_files,
            "threads": context.options.threads,
            "temporary_folder": temporary_folder,
        }

    async def _start_collector(self) -> Message:
        context, only = self.context, self.context.options.only
        files = sorted({test.partition("::")[0] for test in only}) if only else None
        while True:
            settings = self._settings("collector", files, self._temporary_folder)
            self.agents.spawn(self._collector, settings, {}, {})
            try:
                return await self.agents.wait_for(self._collector, "collected")
            except WorkerLost as lost:
                if self._collector.status == _USAGE_ERROR:
                    message = f"Collection failed. {_refusal(lost.detail)}"
                    raise RunStopped(message, lost.detail) from None
                message = f"Collection failed. {lost.message}"
                if lost.file in ("", _CONFTEST) or len(self._fatal_files) == MAX_FATAL_FILES:
                    raise RunStopped(message, lost.detail) from None
                context.recorder.problem(message, lost.detail)
                self._fatal_files.append(lost.file)
                self._collector = Child(context, "collector", Blame(phase="collection"))

    async def collect(self) -> Inventory:
        began = time.monotonic()
        found = await self._start_collector()
        collector = self._collector
        collector.read_logs()
        self.record_collection(found)
        if found["only_collect"]:
            raise RunStopped(f"--collect-only found {len(found['cases'])} tests, and ran none.")
        self._temporary_folder = found["temporary_folder"] or self._temporary_folder
        self._raced_at_import = collector.has_reported
        # From here on, only what imports left running in the collector can report there.
        collector.blame = Blame(phase="collection", uncertain=True)
        seconds = time.monotonic() - began
        if found["cases"] and (hazard := await self._hazard(found["hazard"])):
            self._stop_forking(hazard)
            self.start_seconds = seconds / 2
        cases = [Case(**fields) for fields in found["cases"]]
        return Inventory(cases, found["deselected"], found["maxfail"], collector.memory())

    async def _hazard(self, open_files: str) -> str:
        """Why forking would be unsafe or blind, if it would."""
        context = self.context
        if context.options.isolation in ("fresh", "each"):
            return "that was asked for"
        if context.suite.devices:
            return f"each must see its own {context.suite.devices.variable} from the start"
        if self._raced_at_import:
            return "a race at import would be silent in forked ones"
        check = await canary.check_fork(context, self._collector)
        self._inherited_hits = dict(check.inherited_hits)
        return check.hazard or open_files

    def _stop_forking(self, reason: str) -> None:
        self._forks = False
        note = f"Workers are fresh processes, which start more slowly than forks: {reason}."
        self.context.recorder.note(note)
        self.context.recorder.observer.note(note)

    def jobs(self, cases: Sequence[Case]) -> list[Job]:
        homes = self._homes(cases)
        return [Job((case,), self.context.weight(case), homes[case.file]) for case in cases]

    def _homes(self, cases: Sequence[Case]) -> dict[str, str]:
        files = list(dict.fromkeys(case.file for case in cases))
        isolation = self.context.options.isolation
        if self._forks or isolation == "ordered" or any(case.pinned for case in cases):
            count = 1
        elif self._raced_at_import or isolation == "each":
            count = len(files)
        else:
            count = min(len(files), self.context.budget * _BUNDLES_PER_SLOT)
        homes = {file: str(place * count // len(files)) for place, file in enumerate(files)}
        self._bundles = {}
        for file, home in homes.items():
            self._bundles.setdefault(home, []).append(file)
        return homes

    def worker(self, seat: Seat) -> Worker:
        if self._forks and self._collector.status is not None:
            cause = postmortem.cause_of_death(self._collector.status)
            self._stop_forking(f"the process that they were forked from {cause}")
        place = {
            "seat": seat.number,
            "seats": self.context.budget,
            "run": self.context.id,
            "temporary_folder": f"{self._temporary_folder}/{seat.name}",
        }

        def fork(child: Child) -> None:
            child.inherited_hits = self._inherited_hits
            child.fork_from(self._collector, {"canary": False, **place})

        def spawn(child: Child) -> None:
            settings = self._settings("worker", self._bundles[seat.home], self._temporary_folder)
            # The worker's own imports repeat the race, and must not silence it for the tests.
            options = {"suppress_equal_stacks": "0"} if self._raced_at_import else {}
            self.agents.spawn(child, settings | place, seat.variables, options)

        return AgentWorker(self.context, self.agents, seat, fork if self._forks else spawn)

    async def finish(self) -> None:
        """Lets pytest end its session, in which plugins report and projects clean up."""
        collector, recorder = self._collector, self.context.recorder
        if collector.status is not None:
            return
        collector.read_logs()
        collector.blame = Blame(phase="exit")
        collector.send({"do": "exit"})
        deadline = time.monotonic() + self.context.collection_timeout
        try:
            while (message := await collector.receive(deadline))["event"] != EXITED:
                if message.get("coverage") is not None:
                    self._keep_coverage(message)
        except TimeoutError:
            stacks = await postmortem.stacks(collector, is_agent=True)
            recorder.problem("pytest hung while ending its session.", stacks)
            return
        output = collector.close()
        recorder.save_text("pytest.txt", output)
        if collector.status:
            cause = postmortem.cause_of_death(collector.status, collector.reports)
            recorder.problem(f"pytest {cause} while ending its session.", output)

    def _keep_coverage(self, summary: Message) -> None:
        recorder = self.context.recorder
        path = recorder.save_text("coverage.txt", summary["table"])
        short = summary["coverage"] < summary["required"]
        goal = f", below the project's {summary['required']:g}%" if short else ""
        recorder.note(f"Coverage was {summary['coverage']:.0f}%{goal}. Its table is in {path}.")

    def close(self) -> None:
        self._collector.close()


def _refusal(output: str) -> str:
    """pytest's own line on why it would not start."""
    lines = output.splitlines()
    for mark in (": error: ", "ERROR: ", "E   "):
        for line in lines:
            if mark in line and "usage: " not in line:
                return f"pytest says: {line.partition(mark)[2].strip()}"
    return "pytest refused its arguments or settings."
