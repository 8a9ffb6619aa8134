import shutil
from itertools import count

import pytest

from tests.conftest import PROJECTS, Toolkit
from tests.repositories import write_files
from tests.run.runs import Run


class Project:
    def __init__(self, cache, source, folder):
        self.folder, self._numbers = folder, count(1)
        self.path = shutil.copytree(source, folder / source.name)
        self.toolkit = Toolkit(cache, self.path)

    def write(self, files):
        write_files(self.path, files)
        return self

    def corrected(self, *names):
        return self.write(
            {one: f"#define CORRECTED\n{(self.path / one).read_text()}" for one in names}
        )

    def test(self, *args, env=None):
        out = self.folder / f"out-{next(self._numbers)}"
        done = self.toolkit("test", "--out", out, *args, env=env)
        return Run(done.code, done.output, out, self.folder)


@pytest.fixture(scope="session")
def copy_of(shared_cache, tmp_path_factory):
    """Takes a folder of tests/projects/explored, or any path."""
    return lambda name: Project(
        shared_cache, PROJECTS / "explored" / name, tmp_path_factory.mktemp("explored")
    )
