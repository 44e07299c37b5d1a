"""Times with hard bounds, as timer reports give them. A 95 % interval is a `statistics.Estimate` instead."""

import math
from collections.abc import Iterable
from typing import Final

from haloperf.results import run
from haloperf.results.statistics import Estimate


class Bounds(run.Record, frozen=True):
    """A time that is sure to lie from `low_s` to `high_s`. `s` is the central value between the two.

    The arithmetic takes the worst case on either side, so the bounds of a sum or a difference only ever widen.
    """

    s: float
    low_s: float
    high_s: float

    @property
    def is_exact(self) -> bool:
        """Tell whether the bounds leave only one value."""
        return self.low_s == self.high_s

    def __add__(self, other: "Bounds") -> "Bounds":
        return total([self, other])

    def __sub__(self, other: "Bounds") -> "Bounds":
        return between(self.low_s - other.high_s, self.s - other.s, self.high_s - other.low_s)

    def __mul__(self, factor: float) -> "Bounds":
        """Multiply by a number that is not negative."""
        return between(self.low_s * factor, self.s * factor, self.high_s * factor)

    def __truediv__(self, divisor: float) -> "Bounds":
        """Divide by a positive number."""
        return self * (1 / divisor)

    def clipped(self, most_s: float = math.inf) -> "Bounds":
        """Keep the time and its bounds between 0 and a limit."""
        low_s, s, high_s = (max(0.0, min(time_s, most_s)) for time_s in (self.low_s, self.s, self.high_s))
        return between(low_s, s, high_s)

    def down_to_zero(self) -> "Bounds":
        """Lower the lower bound to 0, for a time that may be hidden altogether."""
        return between(0.0, self.s, self.high_s)


def between(low_s: float, s: float, high_s: float) -> Bounds:
    """Make bounds around `s`. They widen to hold it, since a report's rounding may put it outside them."""
    return Bounds(s=s, low_s=min(low_s, s), high_s=max(high_s, s))


def exactly(s: float) -> Bounds:
    """Make the bounds of a time that is known."""
    return between(s, s, s)


def total(times: Iterable[Bounds]) -> Bounds:
    """Add times up."""
    parts = list(times)
    return between(sum(part.low_s for part in parts), sum(part.s for part in parts), sum(part.high_s for part in parts))


def low(time: Bounds | Estimate) -> float:
    """Return the lower end of bounds or of an interval, or the time itself if its interval is unknown."""
    return time.s if time.low_s is None else time.low_s


def high(time: Bounds | Estimate) -> float:
    """Return the upper end of bounds or of an interval, or the time itself if its interval is unknown."""
    return time.s if time.high_s is None else time.high_s


ZERO: Final = exactly(0.0)
