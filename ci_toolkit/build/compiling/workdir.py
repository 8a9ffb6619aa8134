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
_STATE = "state.json"
_REQUIREMENTS = "requirements.json"


def _is_code(key_input: str) -> bool:
    return key_input.startswith(FILE_INPUT) and key_input.endswith(C_AND_HEADERS)


def edited_files(before: KeyInputs, now: KeyInputs) -> list[str] | None:
    """The edited C and C++ files, or None if anything else differs.

    Only for these does ninja know every dependency, because the compiler tells it. A generator's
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


def _last_inputs(state: Path) -> KeyInputs:
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(state.read_bytes()))
    return {}


def _clear(work: Path) -> None:
    remove_tree(work / "src")
    remove_tree(work / TRACE_FOLDER)


@contextlib.contextmanager
def source_tree(
    step: Step, work: Path, inputs: KeyInputs, files_read: Callable[[], dict[str, str]] = dict
) -> Iterator[Path]:
    """`files_read` is asked when the build has ended."""
    source, tree, state = step.source, work / "src", work / _STATE
    assert source is not None
    is_incremental = known_packages().backend(step.metadata.backend).incremental
    reusable = is_incremental and source.folder and not (source.patches or step.recipe.build.script)
    # The path is compared too, since meson's folder cannot follow a cache that was moved.
    inputs = {**inputs, "folder": str(work)}
    last = _last_inputs(state)
    outside = (name.removeprefix(OUTSIDE_INPUT) for name in last if name.startswith(OUTSIDE_INPUT))

    def with_outside(states: dict[str, str]) -> KeyInputs:
        return inputs | {OUTSIDE_INPUT + name: one for name, one in states.items()}

    edited = edited_files(last, with_outside(states_of(outside))) if reusable else None
    # Until a build ends by itself, the folder's content is unknown.
    state.unlink(missing_ok=True)
    if source.folder and edited is not None and (tree / BUILD_FOLDER / "build.ninja").exists():
        local.copy_files(source.folder, {path: source.files[path] for path in edited}, tree)
    else:
        _clear(work)
        source.write(tree)
        if step.metadata.versioned_by_git:
            git.commit_all(tree, source.tag)

    try:
        yield tree
    except BuildError:
        if reusable:  # a typo should not cost a whole build
            state.write_text(json.dumps(with_outside(files_read())))
        raise
    if reusable:
        state.write_text(json.dumps(with_outside(files_read())))
    else:
        _clear(work)
