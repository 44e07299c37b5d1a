"""A timer's mean over ranks, from whatever its format states, and without a first call that spoils it."""

from typing import Final

from haloperf.results import bounds, run, timer_report
from haloperf.results.bounds import Bounds

STEP: Final = "integrate_nh"
_LONG_CALL, _INFLATION = 5, 0.02
_FEWEST_CALLS = 3
# From these durations on, ICON truncates to these steps.
_TRUNCATION_S = {86400: 3600, 3600: 60, 60: 1, 0: 0}


class FirstCall(run.Record, frozen=True):
    """A call that is so long that it spoils the mean. `steady` is the mean call without it."""

    timer: str
    t_min_s: float
    t_avg_s: float
    t_max_s: float
    steady: Bounds


def ranks_seen(timers: timer_report.Report) -> int | None:
    """Count the ranks that the figures are over."""
    return max(len(row.totals_s) for row in timers.timers) or timers.ranks


def steps(timers: timer_report.Report) -> float | None:
    """Count the model's steps."""
    row, ranks = timers.row(STEP), ranks_seen(timers)
    return row.calls / (row.ranks or ranks) if row and row.calls and ranks else None


def per_rank(row: timer_report.Row, timers: timer_report.Report, ranks: int | None) -> Bounds | None:
    """Return the mean total. It is a sum if the report only has sums, and samples if it has no seconds."""
    if row.total_sum_s is not None:
        return bounds.exactly(row.total_sum_s / (ranks or 1))
    if row.total_avg_s is not None:
        return bounds.exactly(row.total_avg_s)
    if row.total_max_s is not None:
        return _from_petsc_shares(row, timers, row.total_min_s or 0, row.total_max_s)
    samples = row.values.get("samples_avg")
    return None if samples is None else bounds.exactly(samples)


def _from_petsc_shares(row: timer_report.Row, timers: timer_report.Report, low_s: float, high_s: float) -> Bounds:
    """The percentages rest on the mean, and are rounded to whole numbers."""
    stage = timers.row(row.parent or "")
    for key, whole_s in (("percent_time", timers.wall_s), ("stage_percent_time", stage.total_avg_s if stage else None)):
        if whole_s and (percent := row.values.get(key)) is not None:
            low_s = min(high_s, max(low_s, (percent - 0.5) / 100 * whole_s))
            high_s = max(low_s, min(high_s, (percent + 0.5) / 100 * whole_s))
    return bounds.between(low_s, (low_s + high_s) / 2, high_s)


def first_call(row: timer_report.Row, ranks: int | None) -> FirstCall | None:
    """Take the longest call out of the total of the rank that made it. Other slow calls stay in."""
    calls = (row.calls or 0) / (row.ranks or ranks or 1)
    if calls < _FEWEST_CALLS or row.t_min_s is None or not (row.t_max_s and row.t_avg_s and row.total_sum_s):
        return None
    known = {row.total_min_rank: row.total_min_s, row.total_max_rank: row.total_max_s} | row.totals_s
    own_s = known.get(row.t_max_rank)
    totals_s = [own_s or s or row.total_sum_s for s in (row.total_min_s, row.total_avg_s, row.total_max_s)]
    lost_s = next(lost for start, lost in _TRUNCATION_S.items() if row.t_max_s >= start) * (row.t_max_s % 1 == 0)
    pairs = zip(totals_s, (lost_s, lost_s / 2, 0), strict=True)
    steady = bounds.between(*(max(row.t_min_s, (s - row.t_max_s - lost) / (calls - 1)) for s, lost in pairs))
    # Ranks whose totals differ also lift the mean above one rank's, so the call itself must weigh enough.
    if row.t_max_s < max(_LONG_CALL, _INFLATION * calls) * steady.s or row.t_avg_s < (1 + _INFLATION) * steady.s:
        return None
    return FirstCall(timer=row.name, t_min_s=row.t_min_s, t_avg_s=row.t_avg_s, t_max_s=row.t_max_s, steady=steady)


def steady_per_rank(row: timer_report.Row, timers: timer_report.Report, ranks: int | None) -> Bounds | None:
    """Return the mean total as it would be without a first call."""
    if spoiled := first_call(row, ranks):
        return spoiled.steady * ((row.calls or 0) / (ranks or 1))
    return per_rank(row, timers, ranks)


def steady_call_s(row: timer_report.Row, ranks: int | None) -> float | None:
    """Return the mean call, without a first one that spoils it."""
    if spoiled := first_call(row, ranks):
        return spoiled.steady.s
    # The total has more digits than a short mean.
    return (
        row.total_sum_s / row.calls if row.calls and (row.total_sum_s or 0) > 0.1 and row.total_sum_s else row.t_avg_s
    )


def per_step(timers: timer_report.Report, name: str) -> Bounds | None:
    """Return a timer's steady time in one step."""
    row, count = timers.row(name), steps(timers)
    mean = row and steady_per_rank(row, timers, ranks_seen(timers))
    return (mean * (1 / count)) if isinstance(mean, Bounds) and count else None
