"""Takes in tests as collection finds them, and passes on those that this shard runs."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace

from ci_toolkit import events
from ci_toolkit.run.context import Context, matches
from ci_toolkit.run.model import Case, Inventory
from ci_toolkit.run.scheduling import shards


class Selection:
    def __init__(self, context: Context) -> None:
        self._context, self._options = context, context.options
        # Never the remembered ones: those differ from one machine to the next.
        self._durations = context.inputs.durations or {}
        self._plan: dict[str, list[int]] | None = None  # the shards of each file
        self._waiting: list[Inventory] = []
        self._news = asyncio.Event()
        self._by_file: dict[str, list[Case]] = {}
        self._deselected: dict[str, dict[str, int]] = {}
        self._partition = ""
        self.mine: list[Case] = []
        self.max_failures = self.worker_memory = 0
        self.is_complete = False

    @property
    def is_by_file(self) -> bool:
        """Whether other shards have files that this one knows nothing of."""
        return self._plan is not None

    @property
    def is_empty(self) -> bool:
        return not self.is_by_file and not any(self._by_file.values())

    @property
    def known(self) -> list[Case]:
        """Of any shard."""
        return [case for cases in self._by_file.values() for case in cases]

    @property
    def files_of_others(self) -> list[str]:
        return [file for file in self._plan or () if not self.wants(file)]

    def divide(self, sizes: Mapping[str, int]) -> None:
        """Gives each of the suite's files to a shard, so that the others need not collect it."""
        options = self._options
        if options.shard.total > 1 and options.replay.only is None:
            self._plan = shards.split_files(sizes, options.shard.total, self._durations)

    def wants(self, file: str) -> bool:
        return self._plan is None or self._options.shard.number in self._plan.get(file, ())

    def add(self, found: Inventory) -> None:
        """All tests of one file come together, and once."""
        self._waiting.append(found)
        self._news.set()

    async def batches(self, collecting: asyncio.Task[None]) -> AsyncIterator[list[Case]]:
        """This shard's tests, until `collecting` has ended. Raises what that raises."""
        options, recorder = self._options, self._context.recorder
        collecting.add_done_callback(lambda _: self._news.set())
        needs_all = options.replay.only is not None or (options.shard.total > 1)
        while not self.is_complete:
            await self._news.wait()
            self._news.clear()
            if collecting.done():
                collecting.result()
                batch, self.is_complete = self._take(), True
                recorder.emit(self._summary())
                yield batch
            elif (self.is_by_file or not needs_all) and (batch := self._take()):
                recorder.emit(events.CollectedSoFar(tests=self._public(batch)))
                yield batch

    def _take(self) -> list[Case]:
        found, self._waiting = self._waiting, []
        cases = [
            self._as_recipe_says(self._with_threads(case)) for one in found for case in one.cases
        ]
        self._context.recorder.name_tests(case.id for case in cases)
        cases = self._as_replayed(cases)
        for one in found:
            self._by_file |= {file: [] for file in one.files}
            self._deselected |= one.deselected
            self.max_failures = one.max_failures
            self.worker_memory = max(self.worker_memory, one.worker_memory)
        for case in cases:
            self._by_file.setdefault(case.file, []).append(case)
        assigned = self._assign(cases)
        batch = [case for case in cases if assigned[case.id] == self._options.shard.number]
        self.mine += batch
        return batch

    def _with_threads(self, case: Case) -> Case:
        kind, reason = self._context.suite.kind, case.single_threaded_reason
        if self._options.threads == 1:
            reason = ""
        elif kind != "pytest":
            reason = f"--threads applies to pytest suites, and this is {kind}"
        is_same = reason == case.single_threaded_reason
        return case if is_same else replace(case, single_threaded_reason=reason)

    def _as_recipe_says(self, case: Case) -> Case:
        suite = self._context.suite
        if any(matches(case.file, glob) for glob in suite.in_order):
            case = replace(case, group=case.file, pinned=True, own_worker=True)
        for glob, reason in suite.skip.items():
            if matches(case.id, glob):
                return replace(case, skipped=reason)
        return case

    def _as_replayed(self, cases: list[Case]) -> list[Case]:
        only, recorder = self._options.replay.only, self._context.recorder
        if only is None:
            return cases
        known = {recorder.public_id(case.id): case for case in cases}
        for test in only:
            if test not in known and not test.startswith(events.EXPLORED_PREFIX):
                recorder.problem(f"The test {test} was not collected.")
        return [known[test] for test in dict.fromkeys(only) if test in known]

    def _assign(self, cases: list[Case]) -> dict[str, int]:
        total = self._options.shard.total
        if total == 1:
            return {case.id: 1 for case in cases}
        if self._plan is None:
            assigned = shards.split(cases, total, self._durations)
            self._partition = shards.digest(sorted(assigned.items()))
            return assigned
        assigned = {}
        for file in {case.file for case in cases}:
            # Every shard meets what is in no file, such as a folder that skips itself.
            owners = self._plan.get(file, [1])
            pieces = shards.split(self._by_file[file], len(owners), self._durations)
            assigned |= {test: owners[piece - 1] for test, piece in pieces.items()}
        return assigned

    def _public(self, cases: list[Case]) -> tuple[str, ...]:
        return tuple(self._context.recorder.public_id(case.id) for case in cases)

    def _summary(self) -> events.Collected:
        public = self._context.recorder.public_id
        deselected = {
            file: Counter({public(why): count for why, count in counts.items()})
            for file, counts in self._deselected.items()
        }
        everything = self.known
        summary = events.Collected(
            tests=self._public(self.mine),
            selected=len(everything),
            selection_digest=shards.selection_digest(everything),
            partition_digest=self._partition,
            deselected=sum(deselected.values(), Counter()),
        )
        if self._plan is None:
            return summary
        files = {
            public(file): events.CollectedFile(
                selected=len(cases),
                digest=shards.selection_digest(cases),
                deselected=deselected.get(file, {}),
            )
            for file, cases in self._by_file.items()
        }
        by_file = {
            "selection_digest": shards.digest(sorted(self._plan)),
            "partition_digest": shards.digest(sorted(self._plan.items())),
            "all_files": tuple(map(public, self._plan)),
            "files": files,
        }
        return summary.model_copy(update=by_file)
