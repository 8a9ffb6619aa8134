import pytest

from tests.run.runs import Zoo


@pytest.fixture(scope="session")
def zoo(shared_cache, tmp_path_factory):
    def make(case=None, files=None):
        return Zoo(shared_cache, tmp_path_factory.mktemp(case or "zoo"), case, files)

    return make
