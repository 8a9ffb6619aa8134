"""A recipe's build folder: a fresh copy of the source, or the last one when that is safe."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ci_toolkit.build.planning.file_states import OUTSIDE_INPUT, states_of
from ci_toolkit.build.steps import Step
from ci_toolkit.build.suffixes import C_AND_HEADERS
from ci_toolkit.cache.keys import FILE_INPUT, KeyInputs, changed_inputs, digest_of
from ci_toolkit.cache.trees import remove_tree
from ci_toolkit.conventions import BUILD_FOLDER
from ci_toolkit.errors import BuildError
from ci_toolkit.recipe.known_packages import known_packages
from ci_toolkit.sources import git, local
from ci_toolkit.textfile import write_atomically

TRACE_FOLDER = "trace"  # it lasts as long as the objects that it tells of
LAST_WHEELS = "wheels"  # what those objects went into
_STATE = "state.json"
_REQUIREMENTS = "requirements.json"


def _is_code(key_input: str) -> bool:
    return key_input.startswith(FILE_INPUT) and key_input.endswith(C_AND_HEADERS)


def edited_files(before: KeyInputs, now: KeyInputs) -> list[str] | None:
    """The edited C and C++ files, or None if anything else differs.

    Only for these is every dependency known, because the compiler reads it. A generator's
    imports, a new file or another flag could all leave something stale.
    """
    changed = changed_inputs(before, now)
    for name in changed:
        if not (_is_code(name) and name in before and name in now):
            return None
    return [name.removeprefix(FILE_INPUT) for name in changed]


def further_requirements(
    inputs: KeyInputs, work: Path, ask: Callable[[], Sequence[str]]
) -> Sequence[str]:
    """What the back end says that it needs. Asking takes nearly as long as a small build does.

    The last answer holds if only the text of C and C++ files was edited. Back ends also look for
    programs such as cmake, and installing or removing one changes the time of its folder.
    """
    file = work / _REQUIREMENTS
    without_code = {name: "" if _is_code(name) else value for name, value in inputs.items()}
    programs = [(at, os.stat(at).st_mtime_ns) for at in os.get_exec_path() if os.path.isdir(at)]
    question = digest_of([without_code, programs])
    with contextlib.suppress(OSError, ValueError, KeyError):
        return list(json.loads(file.read_bytes())[question])
    answer = ask()
    write_atomically(file, json.dumps({question: answer}))
    return answer


@contextlib.contextmanager
def fresh_source(step: Step, work: Path) -> Iterator[Path]:
    """For a build that never goes on from the last. One that fails leaves it, to be looked at."""
    workdir = Workdir(step, work, {})
    workdir.start_afresh()
    yield workdir.tree
    workdir.clear()


class Workdir:
    def __init__(self, step: Step, work: Path, inputs: KeyInputs) -> None:
        assert step.source
        self._step, self._source, self._work, self.tree = step, step.source, work, work / "src"
        self._is_incremental = known_packages().backend(step.metadata.backend).incremental
        has_code = any(name.endswith(C_AND_HEADERS) for name in step.source.files)
        is_own_build = step.source.patches or step.recipe.build.script or step.recipe.build.library
        self._is_reusable = (
            (self._is_incremental or has_code) and step.source.folder and not is_own_build
        )
        # The path is compared too, since a build's folder cannot follow a cache that was moved.
        self._inputs = {**inputs, "folder": str(work)}
        last, self._newest = _last_state(work / _STATE)
        outside = (one.removeprefix(OUTSIDE_INPUT) for one in last if one.startswith(OUTSIDE_INPUT))
        now = self._with_outside(states_of(outside))
        self._edited = edited_files(last, now) if self._is_reusable else None

    def _with_outside(self, states: dict[str, str]) -> KeyInputs:
        return self._inputs | {OUTSIDE_INPUT + name: one for name, one in states.items()}

    @property
    def may_be_recompiled(self) -> bool:
        """Whether the next build could do with its compiler commands alone."""
        return bool(self._is_reusable) and not self._is_incremental

    def edits_to_recompile(self) -> list[Path]:
        """Takes them in, if the last whole build ran when they were the newest files.

        Otherwise a rule that goes by times may have slept then, and would make something now.
        """
        if not (self.may_be_recompiled and self._edited and self._newest >= set(self._edited)):
            return []
        self._take_edits()
        return [self.tree / name for name in self._edited]

    def _take_edits(self) -> None:
        assert self._source.folder
        edited = {name: self._source.files[name] for name in self._edited or ()}
        local.copy_files(self._source.folder, edited, self.tree)

    def prepare(self) -> None:
        """For a run of the back end."""
        has_rules = (self.tree / BUILD_FOLDER / "build.ninja").exists()
        if self._is_incremental and self._edited is not None and has_rules:
            self._take_edits()
            return
        self.start_afresh()
        edited = {*self._newest, *self._edited} if self._edited else set()
        times = {one: (self.tree / one).lstat().st_mtime for one in self._source.files if edited}
        latest_other = max((time for one, time in times.items() if one not in edited), default=0)
        self._newest = {one for one in edited if times[one] > latest_other}

    def start_afresh(self) -> None:
        self.clear()
        self._source.write(self.tree)
        if self._step.metadata.versioned_by_git:
            git.commit_all(self.tree, self._source.tag)

    def clear(self) -> None:
        (self._work / _STATE).unlink(missing_ok=True)
        for folder in (self.tree, self._work / TRACE_FOLDER, self._work / LAST_WHEELS):
            remove_tree(folder)

    @contextlib.contextmanager
    def kept_for_the_next(self, files_read: Callable[[], dict[str, str]]) -> Iterator[None]:
        """`files_read` is asked when the build has ended."""
        state = self._work / _STATE

        def keep() -> None:
            inputs, newest = self._with_outside(files_read()), sorted(self._newest)
            state.write_text(json.dumps({"inputs": inputs, "newest": newest}))

        # Until a build ends by itself, the folder's content is unknown.
        state.unlink(missing_ok=True)
        try:
            yield
        except BuildError:
            remove_tree(self._work / LAST_WHEELS)
            if self._is_reusable:  # a typo should not cost ninja a whole build
                keep()
            raise
        if self._is_reusable:
            keep()
        else:
            self.clear()


def _last_state(file: Path) -> tuple[KeyInputs, set[str]]:
    with contextlib.suppress(OSError, ValueError, KeyError):
        state = json.loads(file.read_bytes())
        return dict(state["inputs"]), set(state["newest"])
    return {}, set()
