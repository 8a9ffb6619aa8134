"""Runs the pieces of one step of exploring on all cores, within a share of the time."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from ci_toolkit.explore.lab import Station
from ci_toolkit.run.recorder import Recorder

T = TypeVar("T")


class Budget:
    def __init__(self, stations: Sequence[Station], recorder: Recorder, end: float) -> None:
        self._stations, self._recorder = stations, recorder
        self.began, self._end = time.monotonic(), end
        self._done, self._end_of_step = 0, end

    @property
    def step_has_time(self) -> bool:
        return time.monotonic() < self._end_of_step

    def share_after(self, part: float) -> float:
        """That which will have passed after a further part of the whole time."""
        whole = self._end - self.began
        return min((time.monotonic() - self.began) / whole + part, 1) if whole > 0 else 1

    async def each(
        self, waiting: deque[T], work: Callable[[Station, T], Awaitable[T | None]], share: float = 1
    ) -> None:
        """Until that share of the whole time has passed.

        The rest stays in `waiting`, with what `work` gives back of a piece that it has cut short.
        """
        self._end_of_step = self.began + (self._end - self.began) * share
        total = self._done + len(waiting)

        async def serve(station: Station) -> None:
            while waiting and self.step_has_time:
                if rest := await work(station, waiting.popleft()):
                    waiting.appendleft(rest)
                self._done += not rest
                left = max(self._end - time.monotonic(), 0)
                self._recorder.advance_exploring(self._done, total, left)

        try:
            async with asyncio.TaskGroup() as group:
                for station in self._stations:
                    group.create_task(serve(station))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
