"""Says why a process died, and where one that hangs is stuck."""

import asyncio
import contextlib
import math
import re
import signal
import sys
import time
from pathlib import Path

import psutil

from ci_toolkit import process
from ci_toolkit.findings.identity import UNKNOWN, functions
from ci_toolkit.run.model import AGENT_PACKAGE
from ci_toolkit.run.processes.child import Child
from ci_toolkit.sanitizer.readable import readable_name

MAX_PROCESSES = 8
_PYSTACK = (sys.executable, "-P", "-m", "pystack", "remote", "--no-color", "--native-all")
_PYSTACK_SECONDS = 60
# Asks an agent for its Python stacks, where they cannot be read from outside.
STACKS_SIGNAL = signal.SIGRTMAX - 2
_RUNNER_FRAME = re.compile(
    rf'    \(Python\) File "(<[^"]*|[^"]*/(_pytest|pluggy|importlib|{AGENT_PACKAGE})/[^"]*)"'
)
_SANITIZER_SIGNALS = {
    "SEGV": "SIGSEGV",
    "BUS": "SIGBUS",
    "FPE": "SIGFPE",
    "ILL": "SIGILL",
    "stack-overflow": "a stack overflow",
}
_TOO_DEEP = "ci-toolkit: the stack is too deep for the sanitizer"  # from native/module/overflow.c
_MOST_CALLS = "it follows 65,536 nested calls"
# What Python, C's assert and the C++ library print before they abort. Only a whole line is taken,
# since a secret that was cut in two would not be masked.
_REASON_TO_ABORT = re.compile(
    r"^(?=.{1,400}$)"
    r"(Fatal Python error: (?!Aborted$).+|.+: Assertion .+ failed\.|terminate called .+)",
    re.MULTILINE,
)


def cause_of_death(child: Child, output: str = "") -> str:
    """Completes "The process ..."."""
    # After a crash the runtime aborts, or exits with 0, so the status would mislead.
    crash = child.crash or child.last_report
    place = (
        "".join(f" in {readable_name(name)}" for name in functions(crash)[:1] if name != UNKNOWN)
        if crash
        else ""
    )
    if _TOO_DEEP in output:
        return f"crashed with a stack overflow{place}: too deep for the sanitizer ({_MOST_CALLS})"
    if crash and crash.ends_process:
        return f"was ended by {crash.tool}: {crash.kind}{place}"
    if crash:
        name = _SANITIZER_SIGNALS.get(crash.kind, crash.kind)
        meaning = f" ({signal.strsignal(signal.Signals[name])})" if name[:3] == "SIG" else ""
        return f"crashed with {name}{meaning}{place}"
    if child.runtime_fault:
        return f"crashed in the sanitizer's runtime ({child.runtime_fault.rstrip('.')})"
    status = child.status or 0
    if status >= 0:
        return f"exited with status {status}"
    if status == -signal.SIGKILL:
        if child.was_starved:
            return "was killed by the kernel (SIGKILL): out of memory"
        return "was killed with SIGKILL, which is also how running out of memory ends"
    if status == -signal.SIGABRT and (reasons := _REASON_TO_ABORT.findall(output)):
        return f"crashed with SIGABRT ({reasons[-1].rstrip('.')})"
    try:
        return f"crashed with {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    except ValueError:
        return f"was killed by signal {-status}"


def tidy_stacks(text: str) -> str:
    """pystack's output, without the frames that lead up to a test and the runtime's own thread."""
    threads = []
    for thread in re.split(r"\n+(?=Traceback for thread)", text.strip()):
        title, *frames = re.split(r"\n(?=    \((?:C|Python)\) File)", thread)
        if any("__tsan::BackgroundThread" in frame for frame in frames):
            continue
        python = [number for number, frame in enumerate(frames) if "(Python)" in frame[:12]]
        own = [number for number in python if not _RUNNER_FRAME.match(frames[number])]
        if own and own[0]:
            frames[: own[0]] = [f"    ... {own[0]} frames that lead here"]
        threads.append("\n".join([title, *frames]))
    return "\n\n".join(threads)


def is_symbolizer(one: psutil.Process) -> bool:
    try:
        return "symbolizer" in Path(one.exe()).name
    except psutil.Error:
        return False


async def _stacks_of(one: psutil.Process, end: float) -> tuple[bool, str]:
    command_line = " ".join(one.cmdline())
    shown = "the test's own" if AGENT_PACKAGE in command_line else command_line[:400]
    title = f"Process {one.pid}: {shown}"
    if "python" not in Path(one.exe()).name:
        return True, title
    command = [*_PYSTACK, str(one.pid)]
    patience = round(min(max(end - time.monotonic(), 0), _PYSTACK_SECONDS), 1)
    done = await asyncio.to_thread(process.capture, command, timeout=patience)
    if done.returncode == 0 and done.stdout.strip():
        return True, f"{title}\n{tidy_stacks(done.stdout)}"
    reason = done.stderr.strip().rpartition("\n")[2]
    return False, f"{title}\nIts native stacks could not be read: {reason}"


async def stacks(child: Child, *, is_agent: bool, within: float = math.inf) -> str:
    """The Python and native stacks of every thread, in the process and in its children."""
    parts, end = [], time.monotonic() + within / 2
    for one in child.tree()[:MAX_PROCESSES]:
        with contextlib.suppress(psutil.Error):
            if is_symbolizer(one):
                continue
            worked, text = await _stacks_of(one, end)
            parts.append(text)
            if not worked and is_agent and one.pid == child.pid:
                # Where tracing is forbidden or too slow, the agent prints its Python stacks.
                one.send_signal(STACKS_SIGNAL)
                await asyncio.sleep(min(1, within / 5))
                parts.append("Its Python stacks are at the end of its output.")
    return "\n\n".join(parts)
