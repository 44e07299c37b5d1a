"""The scaling studies in a sweep: cases that differ in the ranks, and in what changes together with them."""

import collections
import math
from collections.abc import Sequence

from haloperf.attribution import causes, speedup
from haloperf.attribution.sweeps import cases
from haloperf.results import run, sweep
from haloperf.results.statistics import Estimate


class CasePoint(run.Record, frozen=True):
    """One case against the case of its series that has the fewest ranks.

    `ideal_s` is that baseline's step, scaled by the points per rank. `loss_s` splits the time beyond it by cause.
    """

    case: str
    ranks: int
    nodes: tuple[int, ...]
    step: Estimate
    speedup: float
    efficiency: float
    efficiency_margin: float | None
    ideal_s: float
    loss_s: dict[causes.Cause, float | None]


class Series(run.Record, frozen=True):
    """One scaling study, with the fewest ranks first. `where` names the levels of the factors that it keeps fixed."""

    kind: speedup.ScalingKind
    where: dict[str, str]
    points: tuple[CasePoint, ...]


def studies(plan: sweep.SweepPlan, tallies: Sequence[cases.Tally], noise: cases.Noise) -> tuple[Series, ...]:
    """Return each series that has at least two rank counts."""
    varying_keys = _keys_that_vary_with_ranks(plan)
    by_fixed_values = collections.defaultdict(list)
    for tally in tallies:
        if tally.measurements:
            fixed = {key: value for key, value in plan.values(tally.case).items() if key not in varying_keys}
            by_fixed_values[tuple(fixed.items())].append(tally)
    all_series = []
    for where, members in by_fixed_values.items():
        members.sort(key=lambda tally: tally.measurements[0].ranks)
        sizes = [_timed_size(tally) for tally in members]
        if sizes[0].ranks < sizes[-1].ranks:
            points = tuple(_point(members[0], tally, noise) for tally in members)
            all_series.append(Series(kind=speedup.scaling_kind(sizes), where=dict(where), points=points))
    return tuple(all_series)


def _keys_that_vary_with_ranks(plan: sweep.SweepPlan) -> set[str]:
    """Return the keys of the factor that sets the ranks. In a weak study it also sets the grid."""
    for factor in plan.factors:
        if factor.levels[0].setting.ranks:
            return set(factor.levels[0].values)
    return set()


def _timed_size(tally: cases.Tally) -> speedup.TimedSize:
    first = tally.measurements[0]
    return speedup.TimedSize(first.ranks, tally.step_s, first.points)


def _point(baseline: cases.Tally, tally: cases.Tally, noise: cases.Noise) -> CasePoint:
    point = speedup.scaling_point(_timed_size(baseline), _timed_size(tally))
    baseline_step, step = noise.step(baseline), noise.step(tally)
    margin = 0.0
    if tally is not baseline:
        # The relative errors of a quotient add in quadrature.
        margin = point.efficiency * math.hypot(baseline_step.margin_s / baseline_step.s, step.margin_s / step.s)
    loss_s: dict[causes.Cause, float | None] = {}
    for cause, cause_s in tally.causes_s.items():
        ideal_s = (baseline.causes_s[cause] or 0) * point.load
        loss_s[cause] = None if cause_s is None else cause_s - ideal_s
    return CasePoint(
        case=tally.case.id,
        ranks=point.ranks,
        nodes=tally.nodes,
        step=step,
        speedup=point.speedup,
        efficiency=point.efficiency,
        efficiency_margin=margin if math.isfinite(margin) else None,
        ideal_s=point.ideal_s,
        loss_s=loss_s,
    )
