import pytest

from tests.sanitizer.runtimes import Runtimes


@pytest.fixture(scope="session")
def runtimes(tmp_path_factory):
    return Runtimes(tmp_path_factory.mktemp("programs"))
