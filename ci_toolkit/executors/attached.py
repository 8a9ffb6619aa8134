"""A container that takes over this process's streams, as a child process would."""

import contextlib
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator

from ci_toolkit.errors import ExitCode, MachineError
from ci_toolkit.executors.container_host import ContainerHost
from ci_toolkit.executors.engine import Container
from ci_toolkit.executors.pool import describe_status
from ci_toolkit.executors.shards import STOP_SECONDS
from ci_toolkit.spec.model import Spec

# These pass on the exit code and the standard input of a program of the user's.
_WRAPPING_COMMANDS = ("run", "shell")


def run_attached(host: ContainerHost, spec: Spec) -> int:
    """Runs it with this process's streams, and removes the container however that ends."""
    wraps = spec.command in _WRAPPING_COMMANDS
    terminal = wraps and sys.stdin.isatty() and sys.stdout.isatty()
    reads_input = wraps or spec.command == "repro"  # which may ask a question
    container = host.start(
        spec, _terminal_variables(terminal), reads_input=reads_input, terminal=terminal
    )
    try:
        with _raw_terminal(container) if terminal else contextlib.nullcontext():
            if reads_input:
                container.feed(lambda: os.read(sys.stdin.fileno(), 65536))
            _relay_until_end(container)
        status = container.wait()
    finally:
        container.remove()
    if status is None or not (wraps or status in set(ExitCode)):
        raise MachineError(
            f"The container ended early: {describe_status(status)}.",
            hint="If nobody stopped it, give Docker more memory or lower --jobs.",
        )
    return status


def _terminal_variables(has_own_terminal: bool) -> dict[str, str]:
    """Lets the toolkit inside draw for the terminal out here, with its two streams kept apart."""
    if has_own_terminal or not (sys.stdout.isatty() and sys.stderr.isatty()):
        return {}
    size = shutil.get_terminal_size()
    return {"TTY_COMPATIBLE": "1", "COLUMNS": str(size.columns), "LINES": str(size.lines)}


def _relay_until_end(container: Container) -> None:
    ended = threading.Event()

    def relay() -> None:
        try:
            for is_stdout, data in container.output():
                stream = (sys.stdout if is_stdout else sys.stderr).buffer
                with contextlib.suppress(BrokenPipeError):  # as under `| head`
                    stream.write(data)
                    stream.flush()
        finally:
            ended.set()

    threading.Thread(target=relay, daemon=True).start()
    try:
        while not ended.wait(1):  # on Windows, Ctrl-C does not end a wait without a time-out
            pass
    except KeyboardInterrupt:
        container.send_signal("SIGTERM")
        ended.wait(STOP_SECONDS)  # it reports what ran; a second Ctrl-C cuts that short
        raise


@contextlib.contextmanager
def _raw_terminal(container: Container) -> Iterator[None]:
    """Leaves echo, editing and Ctrl-C to the container's terminal."""
    container.resize(shutil.get_terminal_size())
    if sys.platform == "win32":
        yield
    else:
        import termios
        import tty

        before = termios.tcgetattr(sys.stdin)
        signal.signal(signal.SIGWINCH, lambda *_: container.resize(shutil.get_terminal_size()))
        tty.setraw(sys.stdin, termios.TCSANOW)
        try:
            yield
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
            signal.signal(signal.SIGWINCH, signal.SIG_DFL)
