"""The scaling studies in a sweep: cases that differ in the ranks, and in what changes together with them."""

import collections
import math
from collections.abc import Sequence

from haloperf.attribution import causes
from haloperf.attribution.runs import comparison
from haloperf.attribution.sweeps import cases
from haloperf.results import run, sweep
from haloperf.results.statistics import Estimate


class CasePoint(run.Record, frozen=True):
    """Against the fewest ranks. `ideal_s` is their step, scaled by the points per rank; `loss_s` is all beyond it."""

    case: str
    ranks: int
    step: Estimate
    speedup: float
    efficiency: float
    efficiency_margin: float | None
    ideal_s: float
    loss_s: dict[causes.Cause, float | None]


class Series(run.Record, frozen=True):
    """`where` names the other factors' levels."""

    kind: comparison.ScalingKind
    where: dict[str, str]
    points: tuple[CasePoint, ...]


def studies(plan: sweep.SweepPlan, tallies: Sequence[cases.Tally], noise: cases.Noise) -> tuple[Series, ...]:
    """Return each series that has at least two rank counts."""
    keys = next((factor.levels[0].values for factor in plan.factors if factor.levels[0].setting.ranks), {})
    alike = collections.defaultdict(list)
    for tally in tallies:
        if tally.measurements:
            alike[tuple(item for item in plan.values(tally.case).items() if item[0] not in keys)].append(tally)
    found = []
    for where, members in alike.items():
        members.sort(key=lambda tally: tally.measurements[0].ranks)
        firsts = [tally.measurements[0] for tally in members]
        if firsts[0].ranks < firsts[-1].ranks:
            loads = [(m.points / m.ranks) / (firsts[0].points / firsts[0].ranks) for m in firsts]
            points = tuple(_point(members[0], tally, load, noise) for tally, load in zip(members, loads, strict=True))
            kind = comparison.scaling_kind([m.points for m in firsts], loads)
            found.append(Series(kind=kind, where=dict(where), points=points))
    return tuple(found)


def _point(base: cases.Tally, tally: cases.Tally, load: float, noise: cases.Noise) -> CasePoint:
    before, step = noise.estimate([(1, base)]), noise.estimate([(1, tally)])
    efficiency = before.s * load / step.s
    margin = 0 if tally is base else efficiency * math.hypot(before.margin_s / before.s, step.margin_s / step.s)
    return CasePoint(
        case=tally.case.id,
        ranks=tally.measurements[0].ranks,
        step=step,
        speedup=before.s / step.s,
        efficiency=efficiency,
        efficiency_margin=margin if math.isfinite(margin) else None,
        ideal_s=before.s * load,
        loss_s={c: None if s is None else s - (base.causes_s[c] or 0) * load for c, s in tally.causes_s.items()},
    )
