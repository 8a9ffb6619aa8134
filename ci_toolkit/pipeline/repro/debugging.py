"""`repro --debug`: runs what shows a finding under gdb, in one plain process of pytest."""

import json
import os
import posixpath
import re
import shutil
import signal
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from ci_toolkit import process
from ci_toolkit.build.system import install_command
from ci_toolkit.environment.interactive import interactive
from ci_toolkit.environment.model import Environment
from ci_toolkit.environment.workspace import Workspace, stage
from ci_toolkit.errors import ExitCode, InputError, MachineError, ToolkitError
from ci_toolkit.findings.model import SCHEDULER, Finding
from ci_toolkit.pipeline.building import prepare
from ci_toolkit.pipeline.repro.restoring import Restored
from ci_toolkit.progress import Progress
from ci_toolkit.report.formats.entries import find_entry
from ci_toolkit.run.inputs import read_inputs
from ci_toolkit.sanitizer.description import sanitizer_named
from ci_toolkit.sanitizer.options import format_options
from ci_toolkit.spec.model import Spec

# One process for each attempt, since a race hides the later ones on its memory.
_ATTEMPT = """\
import os, sys, pytest
sys.path[0] = os.getcwd()
status = pytest.main({attempts!r}[int(sys.argv[1])])
if status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
    open({marker!r}, "w").close()
"""
_NOT_ELSEWHERE = {"pytest-xdist": "-n0", "pytest-timeout": "--timeout=0"}


class Debugging:
    """Of the first wanted finding that gdb can stop on, and those wanted of the same bug."""

    def __init__(self, restored: Restored) -> None:
        document = restored.original
        by_id = {one.id: one for one in document.findings if one.tool != SCHEDULER}
        wanted = [by_id[one.id] for one in restored.subjects if one.id in by_id]
        if not wanted:
            raise InputError(
                "--debug stops on a report of the sanitizer, and none was asked for.",
                hint="Run a failed test, or an interleaving's reproducer, with `pytest --pdb`.",
            )
        first = wanted[0]
        self._findings = [one for one in wanted if one.bug == first.bug]
        self._subject = next(one for one in restored.subjects if one.id == first.id)
        self._reproducer = find_entry(document, first.id).reproducer_text if first.calls else ""
        if not self._reproducer and (first.calls or document.suite_kind != "pytest"):
            raise InputError(
                f"--debug needs a pytest test or a reproducer, and {first.id} has neither.",
                hint="`ci-toolkit run -- gdb --args python ...` debugs any program.",
            )
        if not shutil.which("gdb"):
            raise MachineError("--debug needs gdb.", hint=f"Run: {install_command(['gdb'])}")

    @property
    def foreign_code(self) -> list[str]:
        """What the user has to agree to."""
        reproducer = f"the reproducer of {self._subject.id}, which `ci-toolkit show` prints"
        return [reproducer] * bool(self._reproducer)

    def run(self, spec: Spec, progress: Progress) -> ExitCode:
        with (
            prepare(spec, progress) as environment,
            stage(environment) as workspace,
            interactive(environment, ()) as variables,
            TemporaryDirectory(prefix="ci-toolkit-") as temporary,
        ):
            folder = Path(temporary)
            self._write_files(folder, self._attempts(spec, environment, workspace, folder), spec)
            variables |= {**environment.suite.env, **read_inputs(spec).passed}
            variables |= _own_variables(variables, spec, workspace, folder)
            # Its own Python must not see the variables that are meant for ours.
            gdb = ["gdb", "-q", "-eiex", "set python ignore-environment on"]
            command: process.Command = [
                *environment.launcher,
                *gdb,
                "-x",
                folder / "in_gdb.py",
                environment.python,
            ]
            child = process.start(command, env=variables, cwd=workspace.cwd, stdin=None)
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the debugger's
            signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number))
            child.wait()
            if (folder / "stopped").exists():
                return ExitCode.FAILED
            if not (folder / "ran").exists():
                raise ToolkitError(f"No test behind {self._subject.id} ran to its end under gdb.")
        progress.note(f"{self._subject.id} did not show under gdb, which follows no child process.")
        return ExitCode.CLEAN

    def _attempts(
        self, spec: Spec, environment: Environment, workspace: Workspace, folder: Path
    ) -> list[list[str]]:
        """pytest's arguments for each."""
        packages = environment.record.packages
        options = ["-q", "-s", *(flag for name, flag in _NOT_ELSEWHERE.items() if name in packages)]
        if self._reproducer:
            file = folder / "test_reproducer.py"
            file.write_text(self._reproducer, encoding="utf-8")
            pairs = re.findall(r"^def (race_\w+)\(", self._reproducer, re.MULTILINE)
            selections = [["-k", f"[{pair}]"] for pair in pairs] or [[]]
            return [[*options, str(file), *selection] for selection in selections]
        options += [f"--parallel-threads={spec.threads}"] * (spec.threads > 1)
        subject, roots = self._subject, (workspace.cwd, environment.site_packages)
        turns = [*([test] for test in subject.tests), subject.history]
        selections = [[_node(test, roots) for test in tests] for tests in turns if tests]
        whole = [*environment.suite.args, *(spec.args or environment.suite.tests)]
        return [[*options, *selection] for selection in selections or [whole]]

    def _write_files(self, folder: Path, attempts: list[list[str]], spec: Spec) -> None:
        sanitizer = sanitizer_named(spec.sanitizer)
        settings = {
            "attempts": list(range(len(attempts))) * spec.tries,
            "on_report": sanitizer.parts[0].on_report,
            "holds_locks": sanitizer.compares_threads,
            "functions": list(map(_symbols, self._findings)),
            "files": [name for one in self._findings for name in _compiled_files(one)],
        }
        texts = {
            "settings.json": json.dumps(settings),
            "attempt.py": _ATTEMPT.format(attempts=attempts, marker=str(folder / "ran")),
            "in_gdb.py": (files(__package__) / "in_gdb.py.in").read_text("utf-8"),
        }
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")


def _own_variables(
    variables: dict[str, str], spec: Spec, workspace: Workspace, folder: Path
) -> dict[str, str]:
    log = format_options({"log_path": str(folder / "log"), "exitcode": "0"})
    paths = (*map(str, workspace.python_path), variables.get("PYTHONPATH"))
    return {
        **{name: f"{variables[name]} {log}" for name in sanitizer_named(spec.sanitizer).variables},
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONHASHSEED": str(spec.seed),
        "CI_TOOLKIT_DEBUG_FOLDER": str(folder),
        "SHELL": "/bin/sh",  # through which gdb starts a program
    }


def _node(test: str, roots: Sequence[Path]) -> str:
    """Only a file of the project or its environment, since a report can name anything."""
    name, separator, rest = test.partition("::")
    for root in roots:
        path = Path(os.path.normpath(root / name))
        if path.is_relative_to(root) and os.path.isfile(path):
            return f"{path}{separator}{rest}"
    raise InputError(f"The test {test} is not in this project.")


def _symbols(finding: Finding) -> list[str]:
    """Of each access, the function as the sanitizer prints it."""
    frames = (stack.own_frame for stack in finding.accesses)
    return [frame.function for frame in frames if frame and frame.function]


def _compiled_files(finding: Finding) -> list[str]:
    frames = (stack.own_frame for stack in finding.accesses)
    own = (frame for frame in frames if frame and frame.origin == "code")
    return [posixpath.basename(one.generated.rpartition(":")[0] or one.file) for one in own]
