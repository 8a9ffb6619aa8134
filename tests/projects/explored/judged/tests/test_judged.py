import judged
import shelves


def test_each_in_one_thread():
    assert not judged.standard().knows("apple")
    assert judged.Table().put(judged.Key()) == judged.Table().toss(judged.Coin()) == 1
    assert judged.Pen().stroke() == judged.Quill().scratch() == 1
    assert judged.Canvas() and judged.Easel()
    assert list(shelves.Shelf())[:2] == list(shelves.Crate())
