import zoo
from together import together

together(zoo.bump, zoo.bump)
together(zoo.clear_left, zoo.clear_left)


def test_innocent():
    pass


def test_reaches_it_too():
    together(zoo.bump, zoo.bump)
