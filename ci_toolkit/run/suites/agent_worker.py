"""A worker with the agent inside, which tells when each test starts and ends."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from ci_toolkit.agent.messages import Finished, Ready, Run
from ci_toolkit.run.lines.tables import ranks_of
from ci_toolkit.run.model import Case, Job, Result, WorkerLost
from ci_toolkit.run.processes import postmortem
from ci_toolkit.run.processes.child import Child
from ci_toolkit.run.processes.exits import Exits
from ci_toolkit.run.recorder import Blame
from ci_toolkit.run.suites.base import Listener, Seat, Suite, Worker


@dataclass(frozen=True)
class _Running:
    case: Case
    began: float
    deadline: float


class AgentWorker(Worker):
    def __init__(
        self, suite: Suite, seat: Seat, start: Callable[[Child], None], exits: Exits
    ) -> None:
        # What runs for exploring's sake has had its chance to race, in this shard or another.
        blame = None if seat.explores else Blame(phase="collection", round=seat.round)
        super().__init__(suite.context, seat, blame)
        self.reusable = True
        self._agents, self._start, self._exits = suite.agents, start, exits
        self._ready = self._gone = self._handed_over = False
        self._prefixes = itertools.count(1)
        self._running: dict[str, _Running] = {}
        self._first_memory = 0

    async def _get_ready(self) -> None:
        self._start(self._child)
        await self._agents.wait_for(self._child, Ready)
        self._child.read_logs()
        self._child.take_output()
        self._child.has_reported = False  # every new worker would repeat a race at import
        self._ready = True

    async def lend(self) -> Child:
        try:
            await self._get_ready()
        except BaseException:
            self.close()
            raise
        return self._child

    async def run(self, job: Job, listener: Listener) -> None:
        try:
            if not self._ready:
                await self._get_ready()
            await self._run(job, listener)
        except WorkerLost:
            self.close()
            raise

    async def _run(self, job: Job, listener: Listener) -> None:
        child, prefix = self._child, f"t{next(self._prefixes)}"
        options = self._context.options
        waiting = {case.id: case for case in job.cases}
        order: Run = {
            "do": "run",
            "tests": list(waiting),
            "prefix": prefix,
            "seed": options.seed + options.replay.skipped_rounds + self._seat.round - 1,
            "report_again": child.has_silenced,
            "in_one_thread": job.in_one_thread,
            "ranks": ranks_of(job.cases[0].id) if options.explore else [0, 0],
        }
        child.send(order)
        child.has_silenced = False
        while waiting or self._running:
            try:
                message = await child.receive(self._deadline())
            except TimeoutError:
                await self._time_out(listener)
                return
            if message is None:
                self._died(listener)
                return
            if message["event"] == "started" and message["id"] in waiting:
                self._started(waiting.pop(message["id"]))
            elif message["event"] == "prepared":
                listener.prepared(message["seconds"])
            elif message["event"] == "next?":
                self._review(spent=message["spent"])
                following = listener.next_test() if self.reusable else None
                child.send({"do": "continue", "next_test": following})
            elif message["event"] == "finished" and message["id"] in self._running:
                self._finished(message, listener)
            elif message["event"] == "unknown" and message["id"] in waiting:
                why = "A new process did not find this test. Does its id change from run to run?"
                listener.result(waiting.pop(message["id"]), Result("not-run", message=why))
            else:
                raise child.reject(message)
        if len(job.cases) == 1:
            child.blame_by_prefix[prefix] = replace(child.blame, uncertain=True)

    def _deadline(self) -> float:
        if self._running:
            return min(one.deadline for one in self._running.values())
        return time.monotonic() + self._context.collection_timeout

    def _blame_running(self) -> None:
        self._child.blame = Blame(tuple(self._running), round=self._seat.round)

    def _started(self, case: Case) -> None:
        now = time.monotonic()
        if case.threaded_file:
            self._child.read_logs()
            self._child.send({"do": "continue", "next_test": None})
        limit = self._seat.timeout or self._context.timeout(case)
        self._running[case.id] = _Running(case, now, self._deadline_for(now + limit))
        self._blame_running()

    def _review(self, *, spent: bool) -> None:
        """Decides whether the worker can be trusted with another test."""
        child = self._child
        child.read_logs()
        memory = child.memory()
        self._first_memory = self._first_memory or memory
        grown = memory - self._first_memory > self._context.memory_growth_limit
        # The runtime prints a race only once in a process, and what a test left running would
        # be blamed on the next.
        if child.has_reported or grown or spent:
            self.reusable = False

    def _finished(self, message: Finished, listener: Listener) -> None:
        context, child = self._context, self._child
        running = self._running.pop(message["id"])
        seconds = time.monotonic() - running.began
        output = child.take_output()
        self._review(spent=message["spent"])
        if message["gil"]:
            context.recorder.gil_came_on(f"after {running.case.id}")
        if self._running:
            self._blame_running()
        else:
            child.blame = Blame((running.case.id,), round=self._seat.round, uncertain=True)
        if running.case.threaded_file:
            child.send({"do": "continue", "next_test": None})
        verdict, threaded = message["verdict"], message["threaded"]
        news = context.native_calls.reach(message.get("reached", ()))
        result = Result(
            **verdict, seconds=seconds, output=output, threaded=threaded, newly_reached=news
        )
        listener.result(running.case, result)

    async def _time_out(self, listener: Listener) -> None:
        now = time.monotonic()
        stacks = await self._stacks(is_agent=True)
        output = self.close()
        if not self._running:
            raise WorkerLost("A worker hung before its test began.", stacks)
        # Those that had time left get no result, and so run again.
        for late in (one for one in self._running.values() if one.deadline <= now):
            message = self._still_running(late.case, now - late.began)
            listener.result(late.case, Result("timeout", now - late.began, message, stacks, output))

    def _died(self, listener: Listener) -> None:
        now, child = time.monotonic(), self._child
        output = self.close()
        cause = postmortem.cause_of_death(child, output)
        if not self._running:
            raise WorkerLost(f"A worker {cause} before its test began.", output)
        others = len(self._running) - 1
        company = f", while {others} other tests were running in it" if others else ""
        for one in self._running.values():
            message = f"The process {cause}{company}."
            detail = "\n".join(child.fatal_errors)
            result = Result("crashed", now - one.began, message, detail, output)
            listener.result(one.case, replace(result, by_report=bool(child.last_report)))

    async def retire(self) -> None:
        if not self._gone:
            self._handed_over = True
            await self._exits.retire(
                self._child, is_sound=self.reusable, is_sole=self._seat.is_sole
            )

    def close(self) -> str:
        self.reusable, self._gone = False, True
        return "" if self._handed_over else self._child.close()
