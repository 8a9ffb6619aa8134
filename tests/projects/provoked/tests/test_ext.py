import ext


def test_peek():
    assert ext.Canvas().peek(3) == 0


def test_count():
    assert ext.count_equal([0, 1, 1, 2]) == 2


def test_doubled():
    assert ext.doubled(4) == 8
