import pytest

from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.findings.known_bugs import KnownBugs
from ci_toolkit.findings.memory import OBJECT, Entry, Face, Memory


@pytest.mark.parametrize("stored", [OBJECT, f"{OBJECT} shop.Till"], ids=["released", "now"])
@pytest.mark.parametrize(
    ("call", "shared", "left_out", "is_known"),
    [
        ("shop.audit", "shop.Till", {"the time ran out": 5}, True),
        ("shop.audit", "shop.Till", {}, False),  # it had its chance, so this is a regression
        ("shop.audit", "shop.Safe", {"the time ran out": 5}, False),
        ("shop.added_since", "shop.Till", {"the time ran out": 5}, False),
    ],
)
def test_a_pair_that_the_baseline_left_out_on_a_racy_type(call, shared, left_out, is_known, stored):
    baseline = Baseline.model_validate(
        {
            "findings": [{"id": "0123456789ab", "touched": {stored: ["shop.Till.add"]}}],
            "checked": {"concurrent": ["shop.Till.add", "shop.audit"]},
            "explored": {"pairs_left_out": left_out},
        }
    )
    face = Face(Memory(OBJECT, shared), (Entry(call, is_call=True),) * 2)
    assert KnownBugs(baseline).knows([], [face]) is is_known


@pytest.mark.parametrize(("kind", "is_known"), [("shop.Till", True), ("shop.Coin", False)])
def test_a_known_call_excuses_no_race_on_another_type(kind, is_known):
    known = {"id": "0123456789ab", "touched": {f"{OBJECT} shop.Till": ["shop.Till.add"]}}
    baseline = {"findings": [known], "checked": {"concurrent": ["shop.Till.add"]}}
    face = Face(Memory(OBJECT, kind), (Entry("shop.Till.add", is_call=True),) * 2)
    assert KnownBugs(Baseline.model_validate(baseline)).knows([], [face]) is is_known
