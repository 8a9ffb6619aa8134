import pytest
import zoo
from together import together


@pytest.fixture
def races_in_setup():
    together(zoo.bump, zoo.bump)


@pytest.fixture
def races_in_teardown():
    yield
    together(zoo.clear_left, zoo.clear_left)


@pytest.fixture(scope="module")
def races_in_module_teardown():
    yield
    together(zoo.clear_right, zoo.clear_right)


def test_setup(races_in_setup):
    pass


def test_teardown(races_in_teardown):
    pass


@pytest.mark.xfail(reason="known to fail")
def test_xfail():
    together(zoo.bump, zoo.bump)
    raise AssertionError


def test_innocent_between_fixtures():
    pass


def test_module_teardown(races_in_module_teardown):
    pass
