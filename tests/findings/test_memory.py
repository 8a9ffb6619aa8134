import pytest

from ci_toolkit.events import NativeCalls, PythonStack, RacedPair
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


def in_a_tree(holder, reached=(), other="shop_drop /src/shop.c:10 (shop.so+0x10)"):
    """The memory of a race that two methods of one `Tree` make on an object of that type."""
    text = FREED_WHILE_READ.replace("item_dealloc /src/shop.c:10 (shop.so+0x10)", other)
    location = f"Location is inside a Python object of type '{holder}'"
    text = text.replace("Write", f"{location}\nWrite")
    calls = NativeCalls(
        concurrent=("shop.Tree.total",), not_concurrent=("shop.Node.__repr__",), reached=reached
    )
    pair = RacedPair(calls=("shop.Tree.total",) * 2, sharing="object", shared=("shop.Tree",))
    seen = Circumstances({TOKEN: PythonStack(call="shop.Tree.total", type="shop.Tree")}, pair)
    return face_of(parse_text(text).reports[0], seen, Types([calls], [pair])).memory.key


@pytest.mark.parametrize(
    ("holder", "reached", "kind"),
    [
        ("_shop.Node", (), "shop.Tree"),
        ("_shop.Node", ("shop.Node.__repr__",), "shop.Tree"),
        ("_shop.Node", ("shop.Node.weight",), "shop.Node"),
        ("shop.Coin", ("shop.Coin",), "shop.Coin"),
        ("list", ("shop.Tree.list",), "shop.Tree"),
    ],
)
def test_an_object_that_callers_never_meet_is_part_of_the_one_they_called(holder, reached, kind):
    assert in_a_tree(holder, reached) == f"{OBJECT} {kind}"


@pytest.mark.parametrize(
    ("function", "memory"), [("PyList_New", f"{OBJECT} shop.Tree"), ("list_clear", CONTAINER)]
)
def test_a_new_list_in_freed_memory_is_no_container_that_changed(function, memory):
    assert in_a_tree("list", other=f"{function} Objects/listobject.c:9 (python3.13+0x1)") == memory


@pytest.mark.parametrize(("reached", "kind"), [((), "shop.Tree"), (("shop.Keys",), "shop.Keys")])
def test_a_view_of_the_shared_object_stands_for_it_unless_callers_construct_it(reached, kind):
    both = FREED_WHILE_READ.replace("+0x10)\n", f"+0x10)\n    #1 <null> <null> ({TOKEN})\n")
    pair = RacedPair(calls=("shop.Keys.find",) * 2, sharing="object", shared=("shop.Tree",))
    seen = Circumstances({TOKEN: PythonStack(call="shop.Keys.find", type="shop.Keys")}, pair)
    types = Types([NativeCalls(concurrent=("shop.Keys.find",), reached=reached)], [pair])
    assert face_of(parse_text(both).reports[0], seen, types).memory.name == kind
