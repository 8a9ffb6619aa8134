"""Runs the steps of a plan, each as soon as what it needs is there."""

import contextlib
import dataclasses
import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.build.compiling import shims
from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.build.compiling.interpreter import build_interpreter
from ci_toolkit.build.compiling.libraries import LibraryBuild
from ci_toolkit.build.compiling.pure_wheels import PureWheelBuild
from ci_toolkit.build.compiling.wheels import WheelBuild
from ci_toolkit.build.steps import Step
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.store import Store
from ci_toolkit.errors import MachineError
from ci_toolkit.wording import listed


@dataclass(frozen=True)
class StepResult:
    name: str
    key: str
    status: str
    why: tuple[str, ...] = ()  # it was not in the cache

    @property
    def reasons(self) -> str:
        return listed(self.why, limit=4)


def look_up(store: Store, step: Step) -> StepResult:
    """A step's state before anything is built."""
    if step.prebuilt or step.external:
        return StepResult(step.name, step.key, "prebuilt")
    if store.find(step.wanted):
        return StepResult(step.name, step.key, "cached")
    return StepResult(step.name, step.key, "missing", tuple(store.why_missing(step.wanted)))


def _check_commands(step: Step) -> None:
    if lacking := [name for name in step.recipe.system.commands if not shutil.which(name)]:
        raise MachineError(
            f"The build of {step.name} cannot start: {', '.join(lacking)} is not on PATH.",
            hint=step.recipe.build.hint,
        )


class GraphRun:
    def __init__(self, context: BuildContext) -> None:
        self._context = context
        self._running = threading.Semaphore(context.jobs)
        self.entries: dict[str, Entry] = {}
        self.results: dict[str, StepResult] = {}

    def pending(self, steps: Sequence[Step]) -> list[Step]:
        done = {key for key, result in self.results.items() if result.status != "missing"}
        return list({step.key: step for step in steps if step.key not in done}.values())

    def run(
        self, steps: Sequence[Step], with_interpreter: Callable[[Step, Entry], None] | None = None
    ) -> None:
        """`with_interpreter` is other work, for the core that configuring a recipe leaves idle."""
        store = self._context.store
        fresh = self.pending(steps)
        self.results |= {step.key: look_up(store, step) for step in fresh}
        missing = [step for step in fresh if self.results[step.key].status == "missing"]
        for step in missing:
            # Better now than after the ten minutes that the steps before it take.
            if not (store.remote and store.remote.has_entry(step.key)):
                _check_commands(step)
        with contextlib.ExitStack() as stack:
            context = self._context
            if sum(step.role != "interpreter" for step in missing) > 1:
                slots = stack.enter_context(shims.compile_slots(context.jobs))
                context = dataclasses.replace(context, slots=slots)
            pool = stack.enter_context(ThreadPoolExecutor(2 * len(fresh) or 1))
            futures: dict[str, Future[None]] = {}
            try:
                for step in fresh:
                    before = [futures[need.key] for need in step.needs if need.key in futures]
                    futures[step.key] = pool.submit(self._obtain, context, step, before)
                for step in fresh:
                    if missing and with_interpreter and step.role == "interpreter":
                        work = (with_interpreter, step, futures[step.key])
                        futures[f"with {step.key}"] = pool.submit(self._follow, *work)
                # After one failure, steps that are under way finish: their work is kept.
                wait(futures.values())
            except KeyboardInterrupt:
                process.cancel_streams()
                raise
        for future in futures.values():
            future.result()

    def _follow(self, work: Callable[[Step, Entry], None], step: Step, built: Future[None]) -> None:
        built.result()
        with self._running:
            process.check_cancelled()
            work(step, self.entries[step.key])

    def _obtain(self, context: BuildContext, step: Step, before: list[Future[None]]) -> None:
        progress, known = context.store.progress, self.results[step.key]
        if step.prebuilt:
            progress.finish(step.name, "prebuilt")
            return

        def fill(folder: Path) -> None:
            for future in before:  # a download need not wait for these, but a build must
                future.result()
            with self._running:
                process.check_cancelled()
                _check_commands(step)
                reason = f" ({known.reasons})" if known.why else ""
                doing = "fetching the plain" if step.conda_packages else "building"
                progress.start(step.name, f"{doing} {step.version}".strip() + reason)
                if step.role == "interpreter":
                    return build_interpreter(context, step, folder)
                wheel = WheelBuild if context.is_sanitized else PureWheelBuild
                kind = LibraryBuild if step.recipe.build.library else wheel
                # Apart, since a folder keeps the compilers that its last build was given.
                place = step.name if context.is_sanitized else f"{step.name}+plain"
                with context.store.workspace(place) as work:
                    return kind(context, step, self.entries, work).run(folder)

        self.entries[step.key], status = context.store.obtain(step.wanted, fill)
        if not step.external:
            self.results[step.key] = dataclasses.replace(known, status=status)
        progress.finish(step.name, self.results[step.key].status)
