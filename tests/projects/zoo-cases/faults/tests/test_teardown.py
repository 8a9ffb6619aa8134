import pytest
import zoo
from clock import spend


@pytest.fixture(scope="module")
def never_ends():
    yield
    spend(15)
    zoo.wait_forever()


def test_hangs_in_teardown(never_ends):
    pass
