"""Estimates with 95 % intervals, from a series of steps. docs/metrics.md gives the reasons."""

import math
from typing import Final, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from haloperf.results import run, samples

Mask: TypeAlias = NDArray[np.bool_]

# Neighbouring steps are correlated and the means of long batches much less so; 10 is the low end of
# the usual 10 to 30 (Schmeiser, "Batch size effects in the analysis of simulation output", 1982).
BATCHES: Final = 10
# Student's t at 97.5 %, for 1 to BATCHES - 1 degrees of freedom.
_STUDENT_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)
_MOST_CORRELATION = 0.8
_FENCE = 3  # Tukey's fence for "far out" values, in interquartile ranges.
_HARMLESS_SHARE = 0.01  # A step that is only this much slower than the others is never an outlier.
_FEWEST_FOR_QUARTILES = 5


class Estimate(run.Record, frozen=True):
    """A time with its 95 % interval. One step gives no interval, and then both ends are None."""

    s: float
    low_s: float | None
    high_s: float | None

    @classmethod
    def around(cls, s: float, margin_s: float) -> Self:
        """Make a symmetric interval. An infinite margin leaves it unknown."""
        if not math.isfinite(margin_s):
            return cls(s=s, low_s=None, high_s=None)
        return cls(s=s, low_s=s - margin_s, high_s=s + margin_s)

    @property
    def margin_s(self) -> float:
        """Return half the interval's width, which is infinite if the interval is unknown."""
        return math.inf if self.high_s is None else self.high_s - self.s

    def exceeds(self, least_s: float = 0.0) -> bool:
        """Tell whether the interval excludes zero, and the time's size is more than `least_s`."""
        return abs(self.s) > max(self.margin_s, least_s)

    def widened(self, *margins_s: float) -> Self:
        """Add independent uncertainties."""
        return self.around(self.s, math.hypot(self.margin_s, *margins_s))

    def scaled(self, factor: float) -> Self:
        """Multiply by a positive constant."""
        return self.around(self.s * factor, self.margin_s * factor)

    def minus(self, other: Self) -> Self:
        """Subtract an independent estimate."""
        return self.around(self.s - other.s, math.hypot(self.margin_s, other.margin_s))


class Share(run.Record, frozen=True):
    """A part of the step, with the least and the most that it may be. Those are None if nothing tells them."""

    share: float
    low: float | None
    high: float | None


def typical(step_s: samples.Times, *, vary: bool = False) -> Mask:
    """Mark the steps that are not outliers.

    Only a slow step can be one, since disturbances never speed a step up. If steps `vary` in their work, none is.
    """
    if vary or len(step_s) < _FEWEST_FOR_QUARTILES:
        return np.ones(len(step_s), dtype=np.bool_)
    low_s, median_s, high_s = np.percentile(step_s, [25, 50, 75])
    return np.asarray(step_s <= high_s + max(_FENCE * (high_s - low_s), _HARMLESS_SHARE * median_s))


def evened(values: samples.Times, weights: samples.Times | None) -> samples.Times:
    """Turn the values of weighted steps into a series with the same mean, whose steps count alike.

    Steps of one weight are a stratum whose share of the run is known, so only the scatter within each stratum is
    left. The first axis is the step.
    """
    if weights is None or not weights.any():
        return values
    series = np.empty(values.shape)
    mean = np.average(values, axis=0, weights=weights)
    for weight in np.unique(weights):
        stratum = values[weights == weight]
        series[weights == weight] = mean + (stratum - stratum.mean(axis=0, dtype=float)) * weight / weights.mean()
    return series


def estimate(values: samples.Times, kept: Mask | None = None, weights: samples.Times | None = None) -> Estimate:
    """Average the kept values, by default the typical ones. The estimate of a sum is the sum of the estimates."""
    values = evened(values, weights)[typical(values) if kept is None else kept]
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate.around(mean, math.inf)
    batches = np.array([batch.mean() for batch in np.array_split(values, min(BATCHES, len(values)))])
    standard_error = np.std(batches, ddof=1) / np.sqrt(len(batches))
    return Estimate.around(mean, float(_STUDENT_T[len(batches) - 2] * standard_error) * _inflation(batches))


def _inflation(batches: samples.Times) -> float:
    """Return how much wider an interval must be for the correlation between neighbouring batches (as in AR(1))."""
    deviations = batches - batches.mean()
    squares = deviations @ deviations
    if not squares:
        return 1.0
    # Few values underestimate their own correlation by 1/n.
    correlation = np.clip(deviations[1:] @ deviations[:-1] / squares + 1 / len(batches), 0, _MOST_CORRELATION)
    return math.sqrt((1 + correlation) / (1 - correlation))
