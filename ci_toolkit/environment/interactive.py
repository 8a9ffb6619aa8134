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
from ci_toolkit.sanitizer.options import format_options, interactive_options
from ci_toolkit.sanitizer.suppressions import SuppressionFile, load_rules, render_rules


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
        prefix, rule_file = Path(folder, "python"), Path(folder, "suppressions.txt")
        link_tree(environment.prefix, prefix)
        _write_debugger(environment, prefix / "bin")
        rule_file.write_text(render_rules(rules), encoding="utf-8")
        ours = {**interactive_options(environment.symbolizer), "suppressions": str(rule_file)}
        variables = environment.variables(os.environ)
        variables.pop("DEBUGINFOD_URLS", None)  # the symbolizer would wait for that server
        yield variables | {
            "PATH": os.pathsep.join([str(prefix / "bin"), *os.get_exec_path()]),
            # The caller's come last and win: this gives no verdict that they could falsify.
            "TSAN_OPTIONS": f"{format_options(ours)} {os.environ.get('TSAN_OPTIONS', '')}".strip(),
            "CI_TOOLKIT_PREFIX": str(prefix),
        }
