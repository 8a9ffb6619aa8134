import zoo
from together import together


def test_left(meet, tmp_path):
    (tmp_path / "mine").touch()
    print("printed on the left")
    meet()
    together(zoo.clear_left, zoo.clear_left)
    assert (tmp_path / "mine").exists()


def test_at_the_parents_address():
    together(zoo.set_noise, zoo.get_noise)
