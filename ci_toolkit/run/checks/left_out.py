"""Names the test files that plain pytest would run in the project's folder, and a run does not."""

import glob
import itertools
import os
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from ci_toolkit.agent.messages import Search
from ci_toolkit.recipe.project.test_layout import files_as_pytest_finds
from ci_toolkit.run.context import Context
from ci_toolkit.sources.local import MAX_FILES
from ci_toolkit.wording import listed

_MOST_NAMED = 20


def _matches(path: Path, patterns: Sequence[str]) -> bool:
    """As in pytest, a pattern with a slash is held against the end of the whole path."""
    whole, name = str(path), path.name
    return any(fnmatch(whole, f"*/{one}") if "/" in one else fnmatch(name, one) for one in patterns)


def _not_copied(project: Path, copy: Path, search: Search) -> set[str]:
    roots = {os.path.relpath(copy / root, copy) for root in search["roots"]}
    tops = (project / top for root in roots for top in glob.glob(root, root_dir=project))
    is_barred = partial(_matches, patterns=search["never_entered"])
    files = (file for top in tops for file in files_as_pytest_finds(top, is_barred))
    tests = (
        os.path.relpath(file, project)
        for file in itertools.islice(files, MAX_FILES)
        if file.suffix == ".py" and _matches(file, search["patterns"])
    )
    return {test for test in tests if not test.startswith("../") and not (copy / test).exists()}


def name_left_out(context: Context, search: Search) -> None:
    environment, recorder = context.environment, context.recorder
    if environment.project and environment.source == environment.project:
        missing = _not_copied(environment.project, context.workspace.cwd, search)
        if missing:
            recorder.note(
                "Plain pytest would also read these, which git ignores or a tool generated: "
                f"{listed(sorted(missing), limit=_MOST_NAMED)}."
            )
        if not search["named"] and (others := sorted(set(environment.left_out) - missing)):
            recorder.note(
                "Plain pytest would also run these, which do not look like the project's own "
                f"suite: {listed(others, limit=_MOST_NAMED)}. Name them after `--` to run them."
            )
