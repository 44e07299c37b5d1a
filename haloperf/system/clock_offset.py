"""The difference between two ranks' clocks, from barriers that both timed."""

from collections.abc import Sequence
from typing import Final

import numpy as np

BARRIERS: Final = 7


def offset_s(own_s: Sequence[float], first_s: Sequence[float]) -> tuple[float, float]:
    """Return how far a clock is ahead of rank 0's, and the most that this can be off.

    Each has a reading before, between and after the barriers. Ranks leave one within microseconds of each other
    unless one is descheduled, and the median ignores those. No rank leaves before another has entered, which bounds
    the true difference on both sides.
    """
    own, first = np.array(own_s), np.array(first_s)
    offset = np.median(own[1:] - first[1:])
    low, high = (own[:-1] - first[1:]).max(), (own[1:] - first[:-1]).min()
    return float(offset), float(max(offset - low, high - offset))
