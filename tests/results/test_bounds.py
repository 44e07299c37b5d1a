"""The arithmetic of hard bounds."""

from haloperf import documents
from haloperf.results import bounds

LONG = bounds.between(4, 5, 8)
SHORT = bounds.between(1, 2, 6)


def ends(time):
    return time.low_s, time.s, time.high_s


def test_sums_and_differences_take_the_worst_case_on_either_side():
    assert ends(LONG + SHORT) == (5, 7, 14)
    assert ends(LONG - SHORT) == (-2, 3, 7)
    assert ends(bounds.total([LONG, SHORT, SHORT])) == (6, 9, 20)


def test_scaling_keeps_bounds_lopsided():
    assert ends(LONG * 2) == (8, 10, 16)
    assert ends(LONG / 2) == (2, 2.5, 4)


def test_bounds_widen_to_hold_a_rounded_value():
    assert ends(bounds.between(1, 3, 2)) == (1, 3, 3)
    assert ends(bounds.between(2, 1, 3)) == (1, 1, 3)


def test_bounds_can_be_limited():
    assert ends((LONG - SHORT).clipped(6)) == (0, 3, 6)
    assert ends(LONG.down_to_zero()) == (0, 5, 8)


def test_bounds_have_the_json_keys_of_an_interval():
    assert documents.as_builtins(LONG) == {"s": 5, "low_s": 4, "high_s": 8}
