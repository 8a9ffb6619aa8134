"""pytest: workers are forks of a process that has collected, or fresh ones where that fails."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ci_toolkit.agent.messages import Ended, Place, PytestCollected, PytestTask, Summary
from ci_toolkit.events import EXPLORED_PREFIX
from ci_toolkit.run.checks import canary
from ci_toolkit.run.checks.left_out import name_left_out
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Inventory, Job, RunStopped
from ci_toolkit.run.processes import postmortem
from ci_toolkit.run.processes.agents import Agents
from ci_toolkit.run.processes.child import Child
from ci_toolkit.run.processes.exits import Exits
from ci_toolkit.run.recorder import Blame
from ci_toolkit.run.selection import Selection
from ci_toolkit.run.suites.agent_worker import AgentWorker
from ci_toolkit.run.suites.base import Seat, Suite, Worker
from ci_toolkit.run.suites.pytest_collectors import Collectors, Part

# A fresh worker imports only the files of its bundle. More bundles balance better; fewer
# repeat the imports less often.
_BUNDLES_PER_SLOT = 3
_FORK_SECONDS = 0.5  # what it costs to go from one part to another, with the session's fixtures


@dataclass(eq=False)
class _Source:
    """Where the workers of a part's tests come from."""

    part: Part
    temporary_folder: str
    forks: bool = True
    inherited_hits: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Home:
    source: _Source
    files: list[str]


class PytestSuite(Suite):
    can_run_apart = True

    def __init__(self, context: Context, agents: Agents) -> None:
        super().__init__(context, agents)
        self._collectors: Collectors | None = None
        self._fork_exits, self._fresh_exits = Exits(context, "last"), Exits(context, "now")
        self._sources: dict[str, _Source] = {}  # by file
        self._homes: dict[str, _Home] = {}
        self._home_names: dict[str, str] = {}  # by file
        self._fatal_files: list[str] = []
        self._own_session_hook = ""
        self._controller_judges = False
        self._handover = context.temporary / "handover"
        self._handover.mkdir()

    def _task(self, files: list[str] | None, place: Place | None) -> PytestTask:
        context = self.context
        folder = place["temporary_folder"] if place else str(context.temporary / "pytest")
        return {
            "kind": "pytest",
            "place": place,
            "is_first": place is None,
            "args": [*context.suite.args, *context.arguments()],
            "default_tests": list(context.suite.tests),
            "files": files,
            "fatal_files": self._fatal_files,
            "only": None,
            "threads": context.options.threads,
            "temporary_folder": folder,
            "handover_folder": str(self._handover),
        }

    async def collect(self, selection: Selection) -> None:
        context, only = self.context, self.context.options.replay.only
        tests = [test for test in only or () if not test.startswith(EXPLORED_PREFIX)]
        task = self._task(
            sorted({test.partition("::")[0] for test in tests}) if only else None, None
        )
        parts: list[PytestCollected] = []

        async def deliver(part: Part, found: PytestCollected) -> None:
            parts.append(found)
            selection.add(await self._take_in(part, found))

        self._collectors = Collectors(context, self.agents, task, selection, deliver)
        await self._collectors.run()
        search, advice = parts[0]["search"], context.environment.without_tests
        has_tests = any(found["cases"] or found["deselected"] for found in parts)
        if advice and not (has_tests or selection.is_by_file or search["named"]):
            if not context.options.explore:
                raise RunStopped(advice)
            context.recorder.note(f"Exploring had only guesses and docstrings to go by. {advice}")
        name_left_out(context, search)

    async def _take_in(self, part: Part, found: PytestCollected) -> Inventory:
        cases = self.record_collection(found)
        if option := found["idle_option"]:
            raise RunStopped(f"{option} found {len(cases)} tests, and ran none.")
        self._own_session_hook = self._own_session_hook or found["own_session_hook"]
        self._controller_judges |= found["controller_judges"]
        source = _Source(part, found["temporary_folder"] or str(self.context.temporary))
        if cases and (hazard := await self._hazard(source, found)):
            self._stop_forking(source, hazard)
            self.start_seconds = max(self.start_seconds, part.seconds / 2)
        elif self._sources:
            self.start_seconds = max(self.start_seconds, _FORK_SECONDS)
        self._sources = dict.fromkeys((case.file for case in cases), source) | self._sources
        memory = part.child.memory()
        return Inventory(cases, part.files, found["deselected"], found["maxfail"], memory)

    async def cases_in(self, files: list[str]) -> list[Case]:
        child = Child(self.context, "collector-of-others", None, forks=True)
        folder = str(self.context.temporary / child.name)
        task: PytestTask = {
            **self._task(files, None),
            "is_first": False,
            "temporary_folder": folder,
        }
        with contextlib.closing(child):
            self.agents.spawn(child, task, {}, sanitized=False)
            found = await self.agents.wait_for(child, PytestCollected)
        source = _Source(Part(child, files, False, True, 0), folder, forks=False)
        self._sources = dict.fromkeys(files, source) | self._sources
        return [Case(**fields) for fields in found["cases"] if fields["file"] in files]

    async def _hazard(self, source: _Source, found: PytestCollected) -> str:
        """Why forking would be unsafe or blind, if it would."""
        context = self.context
        if context.options.isolation in ("fresh", "each"):
            return "that was asked for"
        if context.suite.devices:
            return f"each must see its own {context.suite.devices.variable} from the start"
        if source.part.has_raced:
            return "a race at import would be silent in forked ones"
        if hook := found["own_session_hook"]:
            return f"{hook} must see what the tests did"
        if found["was_alone"]:  # so its forks see all that the run's first canary saw
            return found["hazard"]
        blindness, source.inherited_hits = await canary.check_fork(context, source.part.child)
        return blindness or found["hazard"]

    def _stop_forking(self, source: _Source, reason: str) -> None:
        source.forks = False
        note = f"Workers are fresh processes, which start more slowly than forks: {reason}."
        if self.context.recorder.note(note):
            self.context.recorder.observer.note(note)

    def jobs(self, cases: Sequence[Case]) -> list[Job]:
        homeless: dict[_Source, list[Case]] = {}
        for case in cases:
            if case.file not in self._home_names:
                homeless.setdefault(self._sources[case.file], []).append(case)
        for source, own in homeless.items():
            self._make_homes(source, own)
        return [Job((one,), self.context.weight(one), self._home_names[one.file]) for one in cases]

    def _make_homes(self, source: _Source, cases: Sequence[Case]) -> None:
        files, options = list(dict.fromkeys(case.file for case in cases)), self.context.options
        apart = {case.file for case in cases if case.own_worker}
        spans_files = any(case.pinned and not case.own_worker for case in cases)
        if source.forks or options.replay.in_order or spans_files:
            count = 1
        elif source.part.has_raced or options.isolation == "each":
            count = len(files)
        else:
            per_slot = 1 if self._own_session_hook else _BUNDLES_PER_SLOT
            count = min(len(files), self.context.budget * per_slot)
        for place, file in enumerate(files):
            bundle = f"{source.part.child.name}/{place * count // len(files)}"
            name = self._home_names[file] = file if file in apart else bundle
            self._homes.setdefault(name, _Home(source, [])).files.append(file)

    def imported_all(self, case: Case) -> bool:
        assert self._collectors
        home = self._homes[self._home_names[case.file]]
        part = home.source.part
        has_all = home.source.forks or len(home.files) == len(self._sources)
        return has_all and not part.has_skipped and part.child in self._collectors.finished

    def worker(self, seat: Seat) -> Worker:
        home = self._homes[seat.home]
        source, parent = home.source, home.source.part.child
        may_fork = seat.sanitized and not seat.imports_all
        if may_fork and source.forks and parent.status is not None:
            cause = postmortem.cause_of_death(parent)
            self._stop_forking(source, f"the process that they were forked from {cause}")
        place = self._place(seat.number, f"{source.temporary_folder}/{seat.name}")

        def fork(child: Child) -> None:
            child.inherited_hits = source.inherited_hits
            child.fork_from(parent, "worker", place)

        def spawn(child: Child) -> None:
            files = sorted({case.file for case in seat.tests}) or home.files
            task = self._task(None if seat.imports_all else files, place)
            task["only"] = [case.id for case in seat.tests] if seat.is_sole else None
            raced, sanitized = source.part.has_raced, seat.sanitized
            self.agents.spawn(child, task, seat.variables, raced=raced, sanitized=sanitized)

        if may_fork and source.forks:
            return AgentWorker(self, seat, fork, self._fork_exits)
        return AgentWorker(self, seat, spawn, self._fresh_exits)

    def _place(self, seat: int, folder: str) -> Place:
        return {
            "seat": seat,
            "seats": self.context.budget,
            "run": self.context.id,
            "temporary_folder": folder,
        }

    async def finish(self, cases: Sequence[Case]) -> None:
        """Lets pytest end its sessions, in which plugins report and projects clean up."""
        assert self._collectors
        alive = [child for child in self._collectors.finished if child.status is None]
        exits, controller, helpers = self._fork_exits, alive[:1], alive[1:]
        await asyncio.gather(*(self._end_session(child, "worker") for child in helpers))
        await asyncio.gather(*(self._end_session(child, "controller") for child in controller))
        await asyncio.gather(*map(self._let_exit, alive), exits.finish())
        if controller:
            self.context.recorder.save_text("pytest.txt", controller[0].close())
        await self._judge_session(cases)

    async def _end_session(self, collector: Child, role: Literal["worker", "controller"]) -> None:
        # Its hooks saw no test. Only those written for xdist keep their verdict for such a process.
        exits, judge = self._fork_exits, role == "controller" and self._controller_judges
        collector.read_logs()
        collector.blame = Blame(phase="exit")
        collector.send({"do": "exit", "finalize": True, "role": role})
        summary = await exits.follow(collector, until=Summary, judge=judge)
        if summary and role == "controller":
            self._keep_coverage(summary)
        ended = await exits.follow(collector, until=Ended, judge=judge) if summary else None
        if not ended:
            collector.close()

    async def _let_exit(self, collector: Child) -> None:
        if not collector.is_closed:
            await self._fork_exits.follow(collector)

    async def _judge_session(self, cases: Sequence[Case]) -> None:
        """A hook may have failed a session only because it saw some of the tests.

        So all run once more, in one session and without the sanitizer, and that has the last word.
        """
        recorder, again = self.context.recorder, self._fresh_exits.objections
        objections = [*self._fork_exits.objections, *again]
        tests = [case for case in cases if case.skipped is None]
        if objections and tests and not recorder.cut_short:
            again.clear()
            seat = Seat(1, sanitized=False, tests=tests, imports_all=True, is_sole=True)
            if len(await self.run_apart(seat)) == len(tests):
                objections = again
        for objection in objections:
            recorder.session_failed(objection["message"], objection["detail"])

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
        if self._collectors:
            self._collectors.close()
