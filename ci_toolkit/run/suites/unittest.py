"""absltest scripts and CPython's regrtest: a fresh process for each file, followed test by test."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from ci_toolkit.agent.messages import Collected, UnittestTask
from ci_toolkit.errors import InputError
from ci_toolkit.recipe.build_file import scripts_in
from ci_toolkit.run.model import Case, Inventory, Job, RunStopped, WorkerLost
from ci_toolkit.run.processes.child import Child
from ci_toolkit.run.processes.exits import Exits
from ci_toolkit.run.recorder import Blame
from ci_toolkit.run.selection import Selection
from ci_toolkit.run.suites.agent_worker import AgentWorker
from ci_toolkit.run.suites.base import Seat, Suite, Worker, expand

# Tests that run at once share a process, which prints each race only once and loses them all
# when it crashes. So a long file is run in several.
MOST_TESTS_AT_ONCE = 200


def _is_script(word: str) -> bool:
    return word.partition("::")[0].endswith(".py") and not word.startswith("-")


class _UnittestSuite(Suite):
    _exit: Literal["now", "never"] = "now"
    _raced_at_import: frozenset[str] = frozenset()

    @abstractmethod
    def _arguments(self, file: str) -> list[str]: ...

    def _spawn(self, child: Child, file: str, seat: Seat | None) -> None:
        context = self.context
        folder = context.temporary / f"tmp-{child.name}"
        folder.mkdir()
        task: UnittestTask = {
            "kind": "regrtest" if context.suite.kind == "regrtest" else "absltest",
            "is_worker": seat is not None,
            "file": file,
            "args": self._arguments(file),
            "default_tests": list(context.suite.tests),
            "temporary_folder": str(folder),
        }
        variables = {"TEST_TMPDIR": str(folder), **(seat.variables if seat else {})}
        self.agents.spawn(child, task, variables, raced=file in self._raced_at_import)

    async def _list(self, file: str) -> Inventory:
        context = self.context
        child = Child(context, context.new_worker_name(), Blame(phase="collection"))
        began = time.monotonic()
        try:
            self._spawn(child, file, None)
            found = await self.agents.wait_for(child, Collected)
            memory = child.memory()
            await child.exits_within(context.collection_timeout)
        finally:
            child.close()
        cases = self.record_collection(found)
        files = {case.file for case in cases}
        self.start_seconds = max(self.start_seconds, (time.monotonic() - began) / (len(files) or 1))
        if child.has_reported:
            self._raced_at_import |= files
        return Inventory(cases, [file], worker_memory=memory)

    def jobs(self, cases: Sequence[Case]) -> list[Job]:
        weight = self.context.weight
        jobs = [Job((case,), weight(case), case.file) for case in cases if not case.threaded_file]
        together: dict[str, list[Case]] = {}
        for case in cases:
            if case.threaded_file:
                together.setdefault(case.file, []).append(case)
        most = 1 if self.context.options.isolation == "each" else MOST_TESTS_AT_ONCE
        for file, members in together.items():
            for start in range(0, len(members), most):
                batch = tuple(members[start : start + most])
                jobs.append(Job(batch, max(map(weight, batch)), file, alone=True))
        return jobs

    def worker(self, seat: Seat) -> Worker:
        def start(child: Child) -> None:
            self._spawn(child, seat.home, seat)

        return AgentWorker(self, seat, start, Exits(self.context, self._exit))


class RegrtestSuite(_UnittestSuite):
    _exit = "never"  # regrtest would take the exit for a test's, and CPython tests its own

    def _arguments(self, file: str) -> list[str]:
        # A test's id stands for its file and a pattern, which is how regrtest selects.
        words = list(self.context.suite.args)
        modules = []
        for word in self.context.arguments():
            module, separator, name = word.partition("::")
            if separator and not word.startswith("-"):
                modules.append(module)
                words.append(f"--match=*.{name.partition(' #')[0]}*")
            else:
                words.append(word)
        return [*words, *dict.fromkeys(modules)]

    async def collect(self, selection: Selection) -> None:
        try:
            selection.add(await self._list(""))
        except WorkerLost as lost:
            raise RunStopped(f"Collection failed. {lost.message}", lost.detail) from None


class AbsltestSuite(_UnittestSuite):
    @cached_property
    def _targets(self) -> dict[str, list[str]]:
        """The scripts that the suite's BUILD file lists, each with its own arguments."""
        context = self.context
        if not (targets := context.suite.targets):
            return {}
        try:
            return scripts_in(context.workspace.cwd, targets)
        except InputError as error:
            if any(map(_is_script, context.arguments())):
                return {}
            raise RunStopped(f"{error.message} {error.hint}".strip()) from None

    def _selection(self) -> tuple[dict[str, list[str]], list[str]]:
        """Each script with the tests named in it, and the options for all scripts."""
        context = self.context
        named: list[str] = []
        options = list(context.suite.args)
        for word in context.arguments():
            (named if _is_script(word) else options).append(word)
        scripts: dict[str, list[str]] = {}
        for word in expand(named or context.suite.tests or [*self._targets], context.workspace.cwd):
            script, _, name = word.removeprefix("./").partition("::")
            scripts.setdefault(script, []).extend([name.replace("::", ".")] if name else [])
        return scripts, options

    def _arguments(self, file: str) -> list[str]:
        scripts, options = self._selection()
        return [*self._targets.get(file, ()), *options, *scripts[file]]

    async def collect(self, selection: Selection) -> None:
        context = self.context
        scripts = list(self._selection()[0])
        if not scripts:
            raise RunStopped("The suite names no script. Give it `tests`, or name one after `--`.")
        if context.options.replay.only:
            wanted = {test.partition("::")[0] for test in context.options.replay.only}
            scripts = [script for script in scripts if script in wanted]
        sizes = {}
        for script in scripts:
            if (path := context.workspace.cwd / script).is_file():
                sizes[script] = path.stat().st_size
            else:
                context.recorder.problem(f"There is no test script {script}.")
        selection.divide(sizes)
        turns = asyncio.Semaphore(context.budget)

        async def list_script(script: str) -> None:
            async with turns:
                try:
                    selection.add(await self._list(script))
                except WorkerLost as lost:
                    context.recorder.problem(f"Collection failed. {lost.message}", lost.detail)

        try:
            async with asyncio.TaskGroup() as group:
                for script in filter(selection.wants, sizes):
                    group.create_task(list_script(script))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
