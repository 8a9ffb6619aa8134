"""Starts the agent in the instrumented interpreter, and waits for it to get ready."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from ci_toolkit import process, shipped
from ci_toolkit.agent.messages import M, Start, Task, is_a
from ci_toolkit.environment.model import PLUGIN_BYTECODE, PRELOADED_LIBRARY
from ci_toolkit.environment.project_code import ProjectCode
from ci_toolkit.run.context import Context
from ci_toolkit.run.model import AGENT_PACKAGE, WorkerLost
from ci_toolkit.run.processes import postmortem
from ci_toolkit.run.processes.child import Child
from ci_toolkit.sanitizer.description import QUIET_VARIABLES
from ci_toolkit.sanitizer.options import CRASH_HANDLERS

_START_SECONDS = 120  # for the interpreter and the test framework, before any of the project's code
# The folder leaves sys.path at once: tests must not see it.
_BOOTSTRAP = "import sys; sys.path[0] = {folder!r}; import {package}; del sys.path[0]; " + (
    "from {package}.{module} import {function}; {function}()"
)


class Agents:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.code = ProjectCode.of(context.environment)
        self._folder = self._install()
        self._bytecode = context.environment.scratch / "bytecode"
        self._bytecode.mkdir(parents=True, exist_ok=True)
        # LD_PRELOAD cannot name a path with a space or a colon, which the cache's may hold.
        self._preloaded = context.temporary / PRELOADED_LIBRARY
        self._preloaded.symlink_to(context.environment.site_packages / PRELOADED_LIBRARY)

    def _install(self) -> Path:
        """A copy of the agent with its bytecode, made once for each release and interpreter."""
        environment = self._context.environment
        agent = shipped.PACKAGE / "agent"
        sources = sorted(agent.rglob("*.py"))
        content = hashlib.sha256(environment.record.python.encode())
        for source in sources:
            content.update(source.name.encode() + source.read_bytes())
        folder = environment.scratch / f"agent-{content.hexdigest()[:16]}"
        if folder.is_dir():
            return folder
        partial = folder.with_name(f"{folder.name}.{self._context.id}")
        for source in sources:
            copy = partial / AGENT_PACKAGE / source.relative_to(agent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        python = [*environment.launcher, str(environment.build_python)]
        compiler = [*python, "-I", "-m", "compileall"]
        process.capture(
            [*compiler, "-q", "--invalidation-mode=unchecked-hash", partial], env=QUIET_VARIABLES
        )
        try:
            partial.rename(folder)
        except OSError:  # another run was quicker
            shutil.rmtree(partial)
        return folder

    def _program(self, module: str, function: str) -> str:
        return _BOOTSTRAP.format(
            folder=str(self._folder), package=AGENT_PACKAGE, module=module, function=function
        )

    def spawn(
        self,
        child: Child,
        task: Task,
        variables: Mapping[str, str],
        *,
        raced: bool = False,
        sanitized: bool = True,
    ) -> None:
        """`raced`: its imports will repeat a race, and must not silence that for the tests."""
        context, environment = self._context, self._context.environment
        helper = [str(environment.build_python), "-c", self._program("bytecode", "serve")]
        # A crash in a test's own child is for that test to judge, by the real signal.
        unhandled = dict.fromkeys(CRASH_HANDLERS, "0")
        variables = context.variables(
            variables,
            log_path=f"{child.logs.folder}/shared",
            # From the start, so that it is not mistaken for a thread of the first test's.
            force_background_thread="1",
            **({"suppress_equal_stacks": "0"} if raced else {}),
        )
        own_preload = variables.get("LD_PRELOAD", "")
        can_preload = environment.is_sanitized and not re.search(r"[ :$]", str(self._preloaded))
        if sanitized and can_preload:
            variables["LD_PRELOAD"] = f"{self._preloaded} {own_preload}".strip()
        program = self._program("main", "main")
        python = environment.python if sanitized else environment.build_python
        child.spawn([str(python), "-u", "-c", program], variables, talks=True)
        refcounts = environment.record.libraries[0].options.get("refcounts")
        settings: Start = {
            "do": "start",
            "task": task,
            "own_preload": own_preload,
            "folder": str(child.logs.folder),
            "stacks_prefix": context.python_stacks.prefix,
            "child_options": context.sanitizer_variables(unhandled),
            "plants": [plant["call"] for plant in context.sanitizer.plants],
            "compares_threads": context.sanitizer.compares_threads,
            "host_pid": os.getpid(),
            "stacks_signal": postmortem.STACKS_SIGNAL,
            "seed": context.options.seed,
            "may_freeze": refcounts == "relaxed" or not environment.is_sanitized,
            "bytecode_folder": str(self._bytecode),
            "built_bytecode": str(environment.prefix / PLUGIN_BYTECODE),
            "bytecode_helper": helper if environment.build_python != environment.python else None,
            "native_code": {
                "libraries": self.code.libraries,
                "packages": self.code.packages,
                "folder": str(context.native_calls.folder),
            },
        }
        child.send(settings)

    async def wait_for(self, child: Child, *kinds: type[M]) -> M:
        """Follows a child's start. One that dies or hangs is closed, and raises WorkerLost."""
        context = self._context
        doing, patience = "starting", max(context.collection_timeout, _START_SECONDS)
        file = ""
        while True:
            try:
                message = await child.receive(time.monotonic() + patience)
            except TimeoutError:
                stacks = await postmortem.stacks(child, is_agent=True)
                raise WorkerLost(
                    f"The test process hung for {patience:g} s while {doing}.",
                    f"{stacks}\n\n{child.close()}".strip(),
                    file,
                ) from None
            if message is None:
                output = child.close()
                cause = postmortem.cause_of_death(child, output)
                raise WorkerLost(f"The test process {cause} while {doing}.", output, file)
            for kind in kinds:
                if is_a(message, kind):
                    return message
            if message["event"] != "collecting":
                raise child.reject(message)
            file = message["file"]
            doing, patience = f"collecting {file}".strip(), context.collection_timeout
