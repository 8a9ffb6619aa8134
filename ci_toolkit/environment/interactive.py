"""A throwaway copy of an environment, for commands that are the user's own."""

import contextlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_toolkit.build.compiling.shims import write_program
from ci_toolkit.cache.trees import link_tree
from ci_toolkit.environment.model import Environment
from ci_toolkit.sanitizer.suppressions import SuppressionFile, load_rules
from ci_toolkit.sanitizer.variables import RuntimeVariables


def _write_debugger(environment: Environment, programs: Path) -> None:
    """Makes `gdb` find the sources, which debug information names by folders that do not exist."""
    if gdb := shutil.which("gdb"):
        command = [gdb]
        for name, folder in environment.source_roots.items():
            command += ["-iex", f'set substitute-path {name} "{folder}"']
        write_program(programs / "gdb", f'exec {shlex.join(command)} "$@"')


@contextlib.contextmanager
def interactive(environment: Environment, suppressions: Sequence[Path]) -> Iterator[dict[str, str]]:
    """The variables to run in. What is installed there is gone afterwards, and spoils no entry."""
    assert environment.symbolizer, "these commands always get the instrumented interpreter"
    own = [SuppressionFile(path, str(path), shipped=False) for path in suppressions]
    rules = load_rules([*environment.suppression_files, *own]).rules
    # Beside the entries, so that the copy can be made of hard links.
    with tempfile.TemporaryDirectory(dir=environment.scratch, prefix="run-") as folder:
        prefix, sanitizer = Path(folder, "python"), environment.sanitizer
        link_tree(environment.prefix, prefix)
        _write_debugger(environment, prefix / "bin")
        # Reports go to the terminal, and the runtime's exit code stays.
        runtime = RuntimeVariables(
            sanitizer, rules, Path(folder), environment.symbolizer, judged=False
        )
        ours = runtime.with_options(sanitizer.options.defaults)
        variables = environment.variables(os.environ)
        variables.pop("DEBUGINFOD_URLS", None)  # the symbolizer would wait for that server
        yield variables | {
            "PATH": os.pathsep.join([str(prefix / "bin"), *os.get_exec_path()]),
            # The caller's come last and win: this gives no verdict that they could falsify.
            **{name: f"{text} {os.environ.get(name, '')}".strip() for name, text in ours.items()},
            "CI_TOOLKIT_PREFIX": str(prefix),
        }
