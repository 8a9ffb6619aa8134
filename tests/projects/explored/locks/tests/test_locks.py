import locks


def test_seats():
    hall = locks.Hall()
    hall.add_seat()
    assert hall.seats() == 1


def test_coupon():
    hall = locks.Hall()
    hall.issue()
    assert hall.redeem() == 0


def test_doors():
    locks.enter()
    locks.leave()
    locks.sweep()
