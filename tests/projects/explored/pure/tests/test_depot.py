import depot


def test_labels():
    assert [depot.label("nut"), depot.label("bolt"), depot.label("pin")] == ["NUT", "BOLT", "PIN"]


def test_tariff():
    assert depot.Tariff([("nut", 3)]).price("nut") == 3


def test_stock():
    stock = depot.Stock()
    stock.deliver()
    assert stock.count() == 1


def test_docks():
    depot.Dock().swap(depot.Dock())


def test_notepad():
    pad = depot.Notepad()
    pad.write("nuts")
    assert pad.text == "nuts"


def test_what_differs_anyway():
    assert depot.Ledger().stamp()
    assert depot.serial() < depot.serial()


def test_a_callback():
    memo = depot.Memo(lambda key: key)
    assert (memo.get(1).value, memo.statistics()) == (1, (1, 1))


def test_a_callback_that_counts():
    class Counter:
        count = 0

        def step(self, key):
            self.count += 1
            return self.count

    assert depot.Entry(None, depot.Memo(Counter().step).get(2)).value.value == 1


def test_handles():
    assert depot.open_handles() == depot.open_handles()
