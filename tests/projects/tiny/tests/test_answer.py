import tiny


def test_answer():
    assert tiny.answer() == 41
