import pytest
import zoo


@pytest.fixture(scope="module")
def never_ends():
    yield
    zoo.wait_forever()


def test_hangs_in_teardown(never_ends):
    pass
