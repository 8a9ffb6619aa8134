from parts import Book


def test_an_audit_gives_nothing():
    book = Book()
    book.post()
    assert book.audit() is None
