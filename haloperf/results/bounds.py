"""Arithmetic on times with bounds."""

from collections.abc import Iterable
from typing import Final

from haloperf.results.statistics import Estimate


def between(low_s: float, s: float, high_s: float) -> Estimate:
    """Make a range that holds `s`, which rounding in the report may put outside its bounds."""
    return Estimate(s=s, low_s=min(low_s, s), high_s=max(high_s, s))


def exactly(s: float) -> Estimate:
    """Make a range without width."""
    return between(s, s, s)


def low(value: Estimate) -> float:
    """Return the lower bound."""
    return value.s if value.low_s is None else value.low_s


def high(value: Estimate) -> float:
    """Return the upper bound."""
    return value.s if value.high_s is None else value.high_s


def total(values: Iterable[Estimate]) -> Estimate:
    """Add ranges."""
    parts = list(values)
    return between(sum(map(low, parts)), sum(part.s for part in parts), sum(map(high, parts)))


def minus(value: Estimate, other: Estimate) -> Estimate:
    """Subtract a range."""
    return between(low(value) - high(other), value.s - other.s, high(value) - low(other))


def times(value: Estimate, factor: float) -> Estimate:
    """Multiply by a positive number."""
    return between(low(value) * factor, value.s * factor, high(value) * factor)


def clipped(value: Estimate, most_s: float = float("inf")) -> Estimate:
    """Keep a range between 0 and a limit."""
    return between(*(max(0.0, min(s, most_s)) for s in (low(value), value.s, high(value))))


ZERO: Final = exactly(0.0)
