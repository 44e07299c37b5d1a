"""Speed-up, ideal time and efficiency. Every comparison of rank counts takes them from here."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

ScalingKind: TypeAlias = Literal["strong", "weak", "mixed"]

# Grids come in fixed sizes, so the load in a weak study is only about the same.
_SAME_LOAD = 0.1


class TimedSize(NamedTuple):
    """A step's time on some ranks. `problem_size` may be in any unit; where it is unknown, all count alike."""

    ranks: int
    step_s: float
    problem_size: float = 1.0


class ScalingPoint(NamedTuple):
    """One step against a baseline.

    `load` is a rank's part of the problem, as a multiple of the baseline's. `ideal_s` is the baseline's step times
    that load, and `efficiency` is the ideal time over the real one.
    """

    ranks: int
    step_s: float
    load: float
    ideal_s: float
    speedup: float
    efficiency: float


def scaling_point(baseline: TimedSize, timed: TimedSize) -> ScalingPoint:
    """Hold a step against the baseline's."""
    load = _load(baseline, timed)
    ideal_s = baseline.step_s * load
    return ScalingPoint(
        ranks=timed.ranks,
        step_s=timed.step_s,
        load=load,
        ideal_s=ideal_s,
        speedup=baseline.step_s / timed.step_s,
        efficiency=ideal_s / timed.step_s,
    )


def scaling_kind(series: Sequence[TimedSize]) -> ScalingKind:
    """Name a series strong if the problem stays the same, and weak if each rank's part of it does."""
    if len({timed.problem_size for timed in series}) == 1:
        return "strong"
    if all(math.isclose(_load(series[0], timed), 1, rel_tol=_SAME_LOAD) for timed in series):
        return "weak"
    return "mixed"


def _load(baseline: TimedSize, timed: TimedSize) -> float:
    return (timed.problem_size / timed.ranks) / (baseline.problem_size / baseline.ranks)
