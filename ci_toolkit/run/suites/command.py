"""Any command. Each of the suite's `tests` is one call of it; with none, it is the one test."""

import itertools
import shlex
import time
from collections.abc import Sequence

from ci_toolkit.run.context import Context
from ci_toolkit.run.model import Case, Inventory, Job, Result, RunStopped
from ci_toolkit.run.processes import postmortem
from ci_toolkit.run.recorder import Blame
from ci_toolkit.run.selection import Selection
from ci_toolkit.run.suites.base import Listener, Seat, Suite, Worker, expand

SKIPPED_STATUS = 77  # as in Automake, Meson and CTest


def split_arguments(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words before the first option name tests. Only the command knows its options' values."""
    tests = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
    return tests, list(words[len(tests) :])


class CommandSuite(Suite):
    checks_gil = False

    def _commands(self) -> dict[str, list[str]]:
        suite, given = self.context.suite, self.context.arguments()
        command = [*suite.command, *suite.args]
        if not suite.tests:
            return {shlex.join([*command, *given]): [*command, *given]}
        named, options = split_arguments(given)
        tests = expand(named or suite.tests, self.context.workspace.cwd)
        return {test: [*command, *options, test] for test in tests}

    async def collect(self, selection: Selection) -> None:
        if not self.context.suite.command:
            raise RunStopped("A suite of the kind `command` needs a `command` in its recipe.")
        self._by_test = self._commands()
        selection.add(Inventory([Case(test, file=test) for test in self._by_test]))

    def jobs(self, cases: Sequence[Case]) -> list[Job]:
        return [Job((case,), self.context.weight(case), alone=True) for case in cases]

    def worker(self, seat: Seat) -> Worker:
        return _CommandWorker(self.context, seat, self._by_test)


class _CommandWorker(Worker):
    def __init__(self, context: Context, seat: Seat, commands: dict[str, list[str]]) -> None:
        super().__init__(context, seat, Blame())
        self._commands = commands

    async def run(self, job: Job, listener: Listener) -> None:
        context, child, (case,) = self._context, self._child, job.cases
        child.blame = Blame((case.id,), round=self._seat.round)
        variables = context.variables(self._seat.variables, log_path=f"{child.logs.folder}/shared")
        began = time.monotonic()
        child.spawn(self._commands[case.id], variables, talks=False)
        has_exited = await child.exits_within(
            self._deadline_for(began + context.timeout(case)) - began
        )
        seconds = time.monotonic() - began
        if not has_exited:
            stacks = await self._stacks(is_agent=False)
            message = self._still_running(case, seconds)
            listener.result(case, Result("timeout", seconds, message, stacks, child.close()))
            return
        await child.linger()
        output = child.close()
        message = f"The command {postmortem.cause_of_death(child, output)}."
        # Nothing is known about the command's threads, so nobody should be told that it had none.
        if child.has_crashed:
            result = Result(
                "crashed", seconds, message, "", output, True, by_report=bool(child.last_report)
            )
        elif child.status == 0:
            result = Result("passed", seconds, output=output, threaded=True)
        elif child.status == SKIPPED_STATUS:
            result = Result("skipped", seconds, message, output=output)
        else:
            result = Result("failed", seconds, message, "", output, True)
        listener.result(case, result)
