import itertools
import shutil
import textwrap

import pytest

from tests.conftest import PROJECTS, Toolkit
from tests.repositories import write_files
from tests.run.runs import Run, with_still_clock


class Trap:
    """A copy of tests/projects/traps with other files laid over it. None removes one."""

    def __init__(self, cache, folder):
        self.folder, self.project = folder, folder / "project"
        self.toolkit = Toolkit(cache, self.project)
        self._numbers = itertools.count(1)
        self._clock = {}
        shutil.copytree(PROJECTS / "traps", self.project)

    def lay(self, files):
        for name in (name for name, text in files.items() if text is None):
            (self.project / name).unlink()
        texts = {name: textwrap.dedent(text) for name, text in files.items() if text is not None}
        write_files(self.project, texts)
        return self

    def stop_clock(self):
        self._clock = with_still_clock(self.toolkit, self.folder)
        return self

    def test(self, *args, env=None, expect=None):
        out = self.folder / f"out-{next(self._numbers)}"
        done = self.toolkit(
            "test", "--out", out, *args, env=self._clock | (env or {}), expect=expect
        )
        return Run(done.code, done.output, out, self.folder)


@pytest.fixture(scope="session")
def trap(shared_cache, tmp_path_factory):
    return lambda files: Trap(shared_cache, tmp_path_factory.mktemp("trap")).lay(files)
