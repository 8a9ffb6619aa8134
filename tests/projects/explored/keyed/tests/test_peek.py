import keyed


def test_peek():
    assert keyed.Box().peek("v1:abc") is not False
