"""Ends workers in good order, and lets those finalize whose exit may still show something.

What runs at exit can crash over what the tests left behind, or race with a thread that still
lives. So a worker finalizes if it has threads, or if it stayed until its work was done.
"""

import asyncio
import signal
import time
from dataclasses import replace
from typing import Literal

from ci_toolkit.agent.messages import Ended, Event, Failed, M, is_a
from ci_toolkit.run.context import Context
from ci_toolkit.run.processes import postmortem
from ci_toolkit.run.processes.child import Child
from ci_toolkit.wording import listed

# Each fork that waits for the end of the run holds its memory until then.
MOST_WAITING = 8


class Exits:
    """`when` workers finalize. Forks wait, since exit handlers may remove what others use."""

    def __init__(self, context: Context, when: Literal["now", "last", "never"]) -> None:
        self._context, self._when = context, when
        self._waiting: dict[Child, bool] = {}  # with whether each has threads
        self.objections: list[Failed] = []  # of hooks that failed a session of pytest's

    async def retire(self, child: Child, *, is_sound: bool, is_sole: bool) -> None:
        """Closes the child, now or in `finish`. `is_sound`: it could have taken another test."""
        try:
            child.send(
                {"do": "exit", "finalize": is_sound, "role": "sole" if is_sole else "worker"}
            )
            if ended := await self.follow(child, until=Ended):
                has_threads = ended["has_threads"]
                wanted = self._when != "never" and (has_threads or is_sound)
                if wanted and self._when == "last" and self._has_room(child, has_threads):
                    child.signal(signal.SIGSTOP)  # its threads would take a core from the tests
                    self._waiting[child] = has_threads
                else:
                    await self._end(child, finalize=wanted and self._when == "now")
        finally:
            if child not in self._waiting:
                child.close()

    def _has_room(self, child: Child, has_threads: bool) -> bool:
        most = max(MOST_WAITING, self._context.budget)
        alike = sum(other == has_threads for other in self._waiting.values())
        # A process that it left behind must not outlive its turn.
        has_room = alike < most and all(map(postmortem.is_symbolizer, child.tree()[1:]))
        if has_threads and not has_room:
            self._context.recorder.note(
                "Some workers with live threads were ended without running their exit handlers, "
                "so a race at exit may be missed. --isolation fresh runs them all."
            )
        return has_room

    async def finish(self) -> None:
        turns = asyncio.Semaphore(self._context.budget)

        async def finalize(child: Child) -> None:
            async with turns:
                child.signal(signal.SIGCONT)
                await self._end(child, finalize=True)
                child.close()

        await asyncio.gather(*map(finalize, self._waiting))

    async def _end(self, child: Child, *, finalize: bool) -> None:
        if finalize:
            child.read_logs()
            child.blame = replace(child.blame, phase="exit")
        child.send({"do": "exit", "finalize": finalize})
        await self.follow(child)

    async def follow(
        self, child: Child, *, until: type[M] | None = None, judge: bool = True
    ) -> M | None:
        """Records what an ending agent says. None if it was gone before the awaited message."""
        recorder = self._context.recorder
        after = f"after {child.blame.tests[0]}" if child.blame.tests else "at its end"
        deadline = time.monotonic() + self._context.collection_timeout
        try:
            while message := await child.receive(deadline):
                if until and is_a(message, until):
                    return message
                self._record(child, message, after, judge=judge)
        except TimeoutError:
            stacks = await postmortem.stacks(child, is_agent=True)
            recorder.problem(f"{_name(child)} hung while exiting, {after}.", stacks)
            return None
        await child.linger()
        child.read_logs(final=True)
        if child.status or child.has_crashed:
            output = child.close()
            cause = postmortem.cause_of_death(child, output)
            recorder.problem(f"{_name(child)} {cause} while exiting, {after}.", output)
        return None

    def _record(self, child: Child, message: Event, after: str, *, judge: bool) -> None:
        recorder = self._context.recorder
        if message["event"] == "teardown-failed":
            recorder.problem(f"Tearing down fixtures failed {after}.", message["detail"])
        elif message["event"] == "session-failed":
            detail = message["detail"] or child.take_output()
            recorder.session_failed(message["message"], detail, child.blame.round)
        elif message["event"] == "objected":
            if judge:
                detail = message["detail"] or child.take_output()
                self.objections.append({**message, "detail": detail})
        elif message["event"] == "left-running":
            recorder.note(
                "A thread still ran when its process was ended, so the rest of its work was not "
                f"checked: {listed(message['threads'])}."
            )
        else:
            raise child.reject(message)

    def close(self) -> None:
        for child in self._waiting:
            child.close()


def _name(child: Child) -> str:
    return "pytest's collecting process" if child.name.startswith("collector") else "A worker"
