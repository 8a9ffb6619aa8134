import pytest

from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.findings.known_bugs import KnownBugs
from ci_toolkit.findings.memory import OBJECT, Entry, Face


@pytest.mark.parametrize(
    ("call", "shared", "left_out", "is_known"),
    [
        ("shop.audit", "shop.Till", {"the time ran out": 5}, True),
        ("shop.audit", "shop.Till", {}, False),  # it had its chance, so this is a regression
        ("shop.audit", "shop.Safe", {"the time ran out": 5}, False),
        ("shop.added_since", "shop.Till", {"the time ran out": 5}, False),
    ],
)
def test_a_pair_that_the_baseline_left_out_on_a_racy_type(call, shared, left_out, is_known):
    baseline = Baseline.model_validate(
        {
            "findings": [{"id": "0123456789ab", "touched": {OBJECT: ["shop.Till.add"]}}],
            "checked": {"concurrent": ["shop.Till.add", "shop.audit"]},
            "explored": {"pairs_left_out": left_out},
        }
    )
    face = Face(OBJECT, (Entry(call, is_call=True),) * 2, types=(shared,))
    assert KnownBugs(baseline).knows([], [face]) is is_known
