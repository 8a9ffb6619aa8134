import pytest
from ci_toolkit.agent.explore.values import Value
from ci_toolkit.explore.search import uses_raw_buffer
from ci_toolkit.explore.source import Pair
from ci_toolkit.explore.survey import call_of

from ci_toolkit.explore.lab import Answer


@pytest.mark.parametrize(
    ("operation", "is_raw"),
    [
        ("shop._memoryviewslice.__setitem__", True),
        ("shop._memoryviewslice.nbytes", False),  # fills a cache of the view's own
        ("shop.Shelf.__setitem__", False),
    ],
)
def test_writing_through_cythons_view_is_the_callers_race(operation, is_raw):
    pair = Pair("object", call_of(operation), call_of(operation), (Value("view"),))
    assert uses_raw_buffer(pair, Answer({})) is is_raw
