"""Aligning the ranks' clocks, by timing a few meetings at which all ranks wait for each other."""

import time
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np

MEETINGS: Final = 7


class Alignment(NamedTuple):
    """How one rank's clock relates to rank 0's.

    `origin_s` is the moment at which rank 0 left the last meeting, on this rank's `perf_counter`. It is off by at
    most `error_s`.
    """

    origin_s: float
    error_s: float


def timed_meetings(meet: Callable[[], object]) -> list[float]:
    """Meet the other ranks several times, and read the clock before, between and after the meetings. Collective."""
    readings_s = [time.perf_counter()]
    for _ in range(MEETINGS):
        meet()
        readings_s.append(time.perf_counter())
    return readings_s


def align(rank: int, readings_s: Sequence[float], root_readings_s: Sequence[float]) -> Alignment:
    """Align a rank's clock with rank 0's, from what `timed_meetings` returned on both."""
    if rank == 0:
        return Alignment(origin_s=root_readings_s[-1], error_s=0.0)
    entered_s, left_s = np.array(readings_s[:-1]), np.array(readings_s[1:])
    root_entered_s, root_left_s = np.array(root_readings_s[:-1]), np.array(root_readings_s[1:])
    # Ranks leave a meeting within microseconds of each other unless one is descheduled, and the median ignores those.
    ahead_s = np.median(left_s - root_left_s)
    # No rank leaves before the other has entered, which bounds the true difference on both sides.
    least_ahead_s = (entered_s - root_left_s).max()
    most_ahead_s = (left_s - root_entered_s).min()
    error_s = max(ahead_s - least_ahead_s, most_ahead_s - ahead_s)
    return Alignment(origin_s=root_readings_s[-1] + float(ahead_s), error_s=float(error_s))
