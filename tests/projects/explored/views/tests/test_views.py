from views import Page


def test_a_view_stamps_its_page():
    page = Page()
    view = Page(page)
    view.stamp()
    assert bytes(page)[0] == 1
