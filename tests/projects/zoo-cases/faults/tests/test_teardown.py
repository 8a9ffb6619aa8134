import pytest
import zoo
from clock import run_away


@pytest.fixture(scope="module")
def never_ends():
    yield
    run_away()
    zoo.wait_forever()


def test_hangs_in_teardown(never_ends):
    pass
