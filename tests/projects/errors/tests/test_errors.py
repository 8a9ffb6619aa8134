import in_c
import in_cython
import pytest

pytestmark = pytest.mark.parametrize("ext", [in_c, in_cython], ids=["in_c", "in_cython"])


def test_heap_overrun(ext):
    ext.heap_overrun(24)


def test_stack_overrun(ext):
    ext.stack_overrun(8)


def test_borrowed(ext):
    def make():
        return [[1.5]]

    def drop():
        items.clear()

    items = make()
    assert ext.borrowed(items, drop) == "[1.5]"


def test_double_free(ext):
    ext.double_free()


@pytest.mark.parametrize("again", range(3))
def test_overflow(ext, again):
    ext.overflow(2**31 - 1)


def test_misaligned(ext):
    assert ext.misaligned(bytes(8)) == 0


def test_nothing_wrong(ext):
    assert ext.overflow(1) == 2
