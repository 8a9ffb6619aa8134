"""The time left is shown only while it means something."""

import pytest

from ci_toolkit.cli.testprogress import Forecast, describe
from ci_toolkit.run.recorder import Tally


def shown_at(total_foretold):
    forecast = Forecast()
    return [at for at in range(1, 400) if forecast.trusted(at, total_foretold(at) - at)]


def test_a_steady_forecast_is_shown_after_a_while():
    assert shown_at(lambda at: 1000) == list(range(20, 400))


def test_one_that_leaps_is_withheld_until_it_has_held_as_long_again():
    shown = shown_at(lambda at: 600 if at < 100 else 120_000)
    assert not set(shown) & set(range(100, 198))
    assert 210 in shown


@pytest.mark.parametrize(
    ("seconds", "words"), [(5, "1 min"), (576, "10 min"), (127_297, "35 h 22 min")]
)
def test_it_is_in_hours_and_minutes(seconds, words):
    assert describe(Tally(1, 2, 0, 3, seconds)) == f"1/2 tests, 3 bugs, about {words} left"
