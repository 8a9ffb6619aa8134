import zoo
from together import together


def test_right(meet, tmp_path):
    (tmp_path / "mine").touch()
    print("printed on the right")
    meet()
    together(zoo.clear_right, zoo.clear_right)
    assert (tmp_path / "mine").exists()
