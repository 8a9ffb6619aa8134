import pytest

from ci_toolkit.events import PythonStack, RacedPair
from ci_toolkit.findings.memory import CONTAINER, OBJECT, Circumstances, Types, face_of
from ci_toolkit.sanitizer.parser import parse_text

TOKEN = 0x100000000010
FREED_WHILE_READ = f"""\
==================
WARNING: ThreadSanitizer: data race (pid=1)
  Write of size 8 at 0x7f0000000010 by main thread:
    #0 item_dealloc /src/shop.c:10 (shop.so+0x10)

  Previous read of size 8 at 0x7f0000000010 by thread T1:
    #0 shop_total /src/shop.c:20 (shop.so+0x20)
    #1 <null> <null> ({TOKEN})

SUMMARY: ThreadSanitizer: data race /src/shop.c:10 in item_dealloc
==================
"""


@pytest.mark.parametrize(
    ("other", "memory", "names"),
    [
        ("list.clear", CONTAINER, {"shop.total"}),
        ("shop.drop", OBJECT, {"shop.total", "item_dealloc"}),
    ],
)
def test_a_borrowed_item_that_is_freed_is_the_containers_bug(other, memory, names):
    (report,) = parse_text(FREED_WHILE_READ).reports
    calls, changes = ("shop.total", other), other.startswith("list.")
    pair = RacedPair(calls=calls, sharing="argument", changes_container=changes)
    face = face_of(report, Circumstances({TOKEN: PythonStack(call="shop.total")}, pair), Types())
    assert (face.memory.sort, face.names) == (memory, names)
