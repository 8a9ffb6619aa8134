"""Collects a pytest suite in several processes, and hands over its tests in parts.

Each collector walks the whole suite, and asks before it imports a file. So the files are shared
out as they come, and a shard imports only its own. A slow collector forks from time to time. That
fork holds the tests found since the last one, and can give them to workers at once.
"""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import psutil

from ci_toolkit.agent.messages import AskImport, Listed, PytestCollected, PytestTask
from ci_toolkit.machine import usable_memory
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import RunStopped, WorkerLost
from ci_toolkit.run.processes.agents import Agents
from ci_toolkit.run.processes.child import Child
from ci_toolkit.run.recorder import Blame
from ci_toolkit.run.selection import Selection

# A suite that is collected sooner stays in one piece. Later parts come at doubling intervals,
# since each is a process that holds memory and needs workers of its own.
FIRST_PART_SECONDS = 2.0
# A further collector must save this much, and takes over from one that a file holds this long.
HELP_SECONDS = 3.0
# Each file that crashes or hangs when imported costs another collection without it.
MAX_FATAL_FILES = 3
_WATCH_SECONDS = 0.25
_THREADS_WHEN_ALONE = 2  # the main one, and the runtime's
_USAGE_ERROR = 4
_CONFTEST = "conftest.py"  # as the agent names what pytest loads before any test module


@dataclass(eq=False)
class Part:
    """A process that imports no more, and the files whose tests it is the first to hold."""

    child: Child
    files: list[str]
    has_raced: bool  # at import
    has_skipped: bool  # a file that plain pytest would have imported before these
    seconds: float  # that a new process would take to import them


@dataclass(eq=False)
class _Collector:
    child: Child
    is_helper: bool
    began: float
    next_part_at: float = 0
    files: list[str] = field(default_factory=list)  # imported since its last part
    importing: str = ""
    since: float = 0
    is_warm: bool = False  # its first file, which imports what all need, is behind it
    has_skipped: bool = False
    seconds: float = 0  # spent on `files`

    def end_import(self) -> float:
        seconds = time.monotonic() - self.since if self.importing else 0
        self.importing, self.seconds = "", self.seconds + seconds
        return seconds


class Collectors:
    def __init__(
        self,
        context: Context,
        agents: Agents,
        task: PytestTask,
        selection: Selection,
        deliver: Callable[[Part, PytestCollected], Awaitable[None]],
    ) -> None:
        self._context, self._agents, self._task = context, agents, task
        self._selection, self._deliver = selection, deliver
        self._numbers = itertools.count(1)
        self._tasks = asyncio.TaskGroup()
        self._working: list[_Collector] = []
        self._changed = asyncio.Event()  # one has left `_working`
        self._sizes: dict[str, int] | None = None  # of all files, once they have been listed
        self._listing = asyncio.Lock()
        # One worker gains nothing from an early start, unless its time is limited.
        self._divides = context.budget > 1 or context.deadlines.run < math.inf
        self._is_second_try = False  # which imports every file, in one process
        self._claimed: set[str] = set()
        self._delivered: set[str] = set()
        self._delivered_ids: set[str] = set()
        self._fatal = task["fatal_files"]
        self._first_ask = self._start_seconds = self._warm_seconds = 0.0
        self._warm_files: list[str] = []
        self._helpers = 0
        self.children: list[Child] = []
        self.finished: list[Child] = []  # each still has its session of pytest's to end

    async def run(self) -> None:
        # A try that leaves files over has either lost a process, or met an error that a missing
        # import may have caused. After the first, each try ends or finds a fatal file.
        while not self.finished or self._claimed - self._delivered - set(self._fatal):
            self._tasks, self._claimed = asyncio.TaskGroup(), set()
            try:
                async with self._tasks:
                    self._start(is_helper=False)
                    await self._call_helpers()
            except ExceptionGroup as group:
                raise group.exceptions[0] from None
            self._is_second_try, self._divides = True, False

    def _new_child(self, name: str, blame: Blame | None) -> Child:
        self.children.append(
            Child(self._context, f"{name}{next(self._numbers)}", blame, forks=True)
        )
        return self.children[-1]

    def _start(self, *, is_helper: bool) -> None:
        task, now = self._task.copy(), time.monotonic()
        child = self._new_child("collector", Blame(phase="collection"))
        if len(self.children) > 1:
            task["is_first"] = False
            task["temporary_folder"] += f"-{child.name}"
        self._agents.spawn(child, task, {})
        self._working.append(_Collector(child, is_helper, now))
        self._tasks.create_task(self._follow(self._working[-1]))

    async def _follow(self, collector: _Collector) -> None:
        child = collector.child
        try:
            while True:
                message: AskImport | PytestCollected
                message = await self._agents.wait_for(child, AskImport, PytestCollected)
                self._note_pace(collector)
                if message["event"] == "collected":
                    break
                await self._before_answer(collector, message)
                if collector.is_helper and not self._divides:
                    child.close()
                    return
                child.send({"do": "answer", "imports": self._claim(collector, message["file"])})
            part = self._take_part(collector, child)
            # From here on, only what imports left running in the collector can report there.
            child.blame = Blame(phase="collection", uncertain=True)
            self.finished.append(child)
            await self._hand_over(part, message)
        except WorkerLost as lost:
            if not collector.is_helper:  # which may have failed only for being the second
                self._after_loss(child, lost)
        finally:
            self._working.remove(collector)
            self._changed.set()

    def _after_loss(self, child: Child, lost: WorkerLost) -> None:
        if child.status == _USAGE_ERROR:
            raise RunStopped(f"Collection failed. {_refusal(lost.detail)}", lost.detail)
        message = f"Collection failed. {lost.message}"
        if lost.file in ("", _CONFTEST) or len(self._fatal) == MAX_FATAL_FILES:
            raise RunStopped(message, lost.detail)
        self._context.recorder.problem(message, lost.detail)
        self._fatal.append(lost.file)

    def _note_pace(self, collector: _Collector) -> None:
        if file := collector.importing:
            seconds = collector.end_import()
            if collector.is_warm:
                self._warm_seconds += seconds
                self._warm_files.append(file)
            collector.is_warm = True

    async def _before_answer(self, collector: _Collector, asked: AskImport) -> None:
        """Lists the suite's files, and hands over a part, when either is due."""
        now, is_sharded = time.monotonic(), self._context.options.shard.total > 1
        if not self._first_ask:
            self._first_ask, self._start_seconds = now, now - collector.began
        if not asked["may_divide"]:
            self._divides = False
            return
        is_due = (
            self._divides
            and now >= max(collector.next_part_at, self._first_ask + FIRST_PART_SECONDS)
            and bool(collector.files)
            and self._is_to_import(asked["file"])
        )
        can_fork = is_due and _threads_in(collector.child) <= _THREADS_WHEN_ALONE
        if is_sharded or collector.is_helper or can_fork:
            async with self._listing:
                if self._sizes is None:
                    await self._list(collector.child)
        if can_fork and self._divides:
            collector.next_part_at = now + (now - self._first_ask)
            child = self._new_child("part", None)  # what it imports, the collector will import too
            child.fork_from(collector.child, "part")
            self._tasks.create_task(self._follow_part(self._take_part(collector, child)))

    async def _list(self, collector: Child) -> None:
        lister, self._sizes = self._new_child("lister", None), {}
        try:
            lister.fork_from(collector, "list")
            listed = await self._agents.wait_for(lister, Listed)
        except WorkerLost:
            listed = {"event": "listed", "sizes": {}, "obstacle": "its files could not be listed"}
        finally:
            lister.close()
        if obstacle := listed["obstacle"]:
            self._divides = False
            self._context.recorder.observer.note(f"One process collects all tests: {obstacle}.")
        else:
            self._sizes = listed["sizes"]
            self._selection.divide(self._sizes)

    def _is_to_import(self, file: str) -> bool:
        if file in self._fatal or file in self._delivered or not self._selection.wants(file):
            return False
        holders = [one for one in self._working if file in one.files]
        stuck = [one for one in holders if self._is_stuck(one) and one.importing != file]
        return file not in self._claimed or (bool(holders) and holders == stuck)

    @staticmethod
    def _is_stuck(collector: _Collector) -> bool:
        return bool(collector.importing) and time.monotonic() - collector.since > HELP_SECONDS

    def _claim(self, collector: _Collector, file: str) -> bool:
        imports = file not in self._fatal if self._is_second_try else self._is_to_import(file)
        if imports:
            collector.importing, collector.since = file, time.monotonic()
            if self._selection.wants(file):
                self._claimed.add(file)
                collector.files.append(file)
        collector.has_skipped |= not imports and file not in self._fatal
        return imports

    async def _call_helpers(self) -> None:
        while self._working:
            if self._is_help_needed():
                self._helpers += 1
                self._start(is_helper=True)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _WATCH_SECONDS)
            self._changed.clear()

    def _is_help_needed(self) -> bool:
        if not self._divides or self._helpers + 1 >= self._context.budget:
            return False
        sizes = self._sizes or {}
        left = sum(size for file, size in sizes.items() if self._is_to_import(file))
        pace = self._warm_seconds / (sum(sizes.get(file, 0) for file in self._warm_files) or 1)
        is_worth_it = left * pace / len(self._working) > max(2 * self._start_seconds, HELP_SECONDS)
        all_stuck = all(map(self._is_stuck, self._working)) and (left or self._sizes is None)
        largest = max(one.child.memory() for one in self._working)
        return bool(is_worth_it or all_stuck) and usable_memory() > 4 * largest

    def _take_part(self, collector: _Collector, child: Child) -> Part:
        collector.child.read_logs()
        seconds = self._start_seconds + collector.seconds
        if not self._first_ask:  # it never had to ask
            seconds = time.monotonic() - collector.began
        files, collector.files, collector.seconds = collector.files, [], 0
        return Part(child, files, collector.child.has_reported, collector.has_skipped, seconds)

    async def _follow_part(self, part: Part) -> None:
        with contextlib.suppress(WorkerLost):  # the next try has its files
            found = await self._agents.wait_for(part.child, PytestCollected)
            part.child.read_logs()
            part.has_raced |= part.child.has_reported
            await self._hand_over(part, found)

    async def _hand_over(self, part: Part, found: PytestCollected) -> None:
        """Without what another part has had, or another shard has, or the next try must judge."""
        broken = {name: name.partition("::")[0] for name in found["uncollected"]}
        doubted = set(broken.values()) & set(part.files) if part.has_skipped else set()
        dropped = doubted.union(self._selection.files_of_others, self._delivered)
        part.files = [file for file in part.files if file not in dropped]
        self._delivered.update(part.files)
        found["cases"] = [
            case
            for case in found["cases"]
            if case["file"] not in dropped and case["id"] not in self._delivered_ids
        ]
        self._delivered_ids.update(case["id"] for case in found["cases"])
        found["errors"] += (
            found["uncollected"][name] for name, file in broken.items() if file not in dropped
        )
        found["deselected"] = {
            file: counts for file, counts in found["deselected"].items() if file not in dropped
        }
        await self._deliver(part, found)

    def close(self) -> None:
        for child in reversed(self.children):
            child.close()


def _threads_in(child: Child) -> int:
    """A fork would inherit the locks that other threads hold."""
    try:
        return psutil.Process(child.pid).num_threads()
    except psutil.Error:
        return 0


def _refusal(output: str) -> str:
    """pytest's own line on why it would not start."""
    lines = output.splitlines()
    for mark in (": error: ", "ERROR: ", "E   "):
        for line in lines:
            if mark in line and "usage: " not in line:
                return f"pytest says: {line.partition(mark)[2].strip()}"
    return "pytest refused its arguments or settings."
