"""The table of each timer's mean over ranks, from which the rest of a log's analysis works.

Formats state different things: sums, means, maxima or counts of samples. The table turns them all into one rank's
mean total, both as it was and without a first call that spoils it.
"""

import dataclasses
from collections.abc import Mapping
from typing import Final

from haloperf.results import bounds, run, timer_report
from haloperf.results.bounds import Bounds

STEP: Final = "integrate_nh"
_LONG_CALL = 5  # A first call is at least this many times as long as the others' mean.
_INFLATION = 0.02  # It also adds at least this share to their sum.
_FEWEST_CALLS = 3
_PRECISE_TOTAL_S = 0.1  # A longer total has more digits than the mean call that is printed beside it.
# From these durations on, ICON truncates to these steps.
_TRUNCATION_S = {86400: 3600, 3600: 60, 60: 1}


class FirstCall(run.Record, frozen=True):
    """A call that is so long that it spoils its timer's mean. `steady` is the mean call without it."""

    timer: str
    t_min_s: float
    t_avg_s: float
    t_max_s: float
    steady: Bounds


@dataclasses.dataclass(frozen=True, eq=False)
class Timer:
    """One row of a report, with its mean total on a rank.

    `total` is a sum over processes if the report has sums but no rank count, and a count of samples if it has no
    seconds. `steady_total` is what it would be without `first_call`.
    """

    row: timer_report.Row
    total: Bounds | None
    steady_total: Bounds | None
    first_call: FirstCall | None

    @property
    def name(self) -> str:
        """Return the row's name."""
        return self.row.name

    @property
    def counts_samples(self) -> bool:
        """Tell whether the totals are counts of samples, and no seconds."""
        return self.row.total_avg_s is None and "samples_avg" in self.row.values

    @property
    def most_s(self) -> float | None:
        """Return the total of the slowest rank, in the unit of `total`."""
        excess = self.row.values.get("imb_samples")
        if self.counts_samples and self.total and excess is not None:
            return self.total.s + excess
        return self.row.total_max_s

    @property
    def steady_call_s(self) -> float | None:
        """Return the mean call, without a first one that spoils it."""
        if self.first_call:
            return self.first_call.steady.s
        if self.row.calls and self.row.total_sum_s and self.row.total_sum_s > _PRECISE_TOTAL_S:
            return self.row.total_sum_s / self.row.calls
        return self.row.t_avg_s


@dataclasses.dataclass(frozen=True)
class Table:
    """A report with the means of its timers. `ranks` counts those that the figures are over, which may not be all."""

    report: timer_report.Report
    ranks: int | None
    steps: float | None
    timers: tuple[Timer, ...]
    by_name: Mapping[str, Timer]  # The first timer of each name.

    def calls_per_rank(self, row: timer_report.Row) -> float:
        """Return how often a rank that ran a timer called it. It is 0 if the report does not count calls."""
        return _calls_per_rank(row, self.ranks) if self.report.sums_calls else row.calls or 0

    def per_step(self, name: str) -> Bounds | None:
        """Return a timer's steady time in one step, if the report has the timer and counts its steps."""
        timer = self.by_name.get(name)
        if timer and timer.steady_total and self.steps:
            return timer.steady_total / self.steps
        return None


def table_of(report: timer_report.Report) -> Table:
    """Work out the means of all timers of a report."""
    ranks = max(len(row.totals_s) for row in report.timers) or report.ranks
    rows_by_name = {row.name: row for row in reversed(report.timers)}
    timers = []
    stage = None
    for row in report.timers:
        stage = row if row.kind == "stage" else stage
        total = _mean_total(row, stage, report.wall_s, ranks)
        first_call = _first_call(row, ranks)
        steady_total = first_call.steady * ((row.calls or 0) / (ranks or 1)) if first_call else total
        timers.append(Timer(row, total, steady_total, first_call))
    step = rows_by_name.get(STEP)
    steps = _calls_per_rank(step, ranks) if step and step.calls and ranks else None
    return Table(report, ranks, steps, tuple(timers), {timer.name: timer for timer in reversed(timers)})


def _calls_per_rank(row: timer_report.Row, ranks: int | None) -> float:
    return (row.calls or 0) / (row.ranks or ranks or 1)


def _mean_total(
    row: timer_report.Row, stage: timer_report.Row | None, wall_s: float | None, ranks: int | None
) -> Bounds | None:
    if row.total_sum_s is not None:
        return bounds.exactly(row.total_sum_s / (ranks or 1))
    if row.total_avg_s is not None:
        return bounds.exactly(row.total_avg_s)
    if row.total_max_s is not None:
        return _from_petsc_shares(row, stage.total_avg_s if stage else None, wall_s)
    samples = row.values.get("samples_avg")
    return None if samples is None else bounds.exactly(samples)


def _from_petsc_shares(row: timer_report.Row, stage_s: float | None, wall_s: float | None) -> Bounds:
    """Bound the mean by the ranks' extremes, and by the percentages, which rest on the mean but are whole numbers."""
    low_s = row.total_min_s or 0
    high_s = row.total_max_s or 0
    for column, whole_s in (("percent_time", wall_s), ("stage_percent_time", stage_s)):
        percent = row.values.get(column)
        if whole_s and percent is not None:
            low_s = min(high_s, max(low_s, (percent - 0.5) / 100 * whole_s))
            high_s = max(low_s, min(high_s, (percent + 0.5) / 100 * whole_s))
    return bounds.between(low_s, (low_s + high_s) / 2, high_s)


def _first_call(row: timer_report.Row, ranks: int | None) -> FirstCall | None:
    """Take the longest call out of the total of the rank that made it. Other slow calls stay in."""
    calls = _calls_per_rank(row, ranks)
    if calls < _FEWEST_CALLS or row.t_min_s is None or not (row.t_max_s and row.t_avg_s and row.total_sum_s):
        return None
    total = _total_of_longest_caller(row, row.total_sum_s)
    lost_s = _truncation_s(row.t_max_s)
    other_calls_s = (total.low_s - row.t_max_s - lost_s, total.s - row.t_max_s - lost_s / 2, total.high_s - row.t_max_s)
    low_s, steady_s, high_s = (max(row.t_min_s, sum_s / (calls - 1)) for sum_s in other_calls_s)
    # Ranks whose totals differ also lift the mean above one rank's, so the call itself must weigh enough.
    is_long = row.t_max_s >= max(_LONG_CALL, _INFLATION * calls) * steady_s
    lifts_the_mean = row.t_avg_s >= (1 + _INFLATION) * steady_s
    if not (is_long and lifts_the_mean):
        return None
    steady = bounds.between(low_s, steady_s, high_s)
    return FirstCall(timer=row.name, t_min_s=row.t_min_s, t_avg_s=row.t_avg_s, t_max_s=row.t_max_s, steady=steady)


def _total_of_longest_caller(row: timer_report.Row, sum_s: float) -> Bounds:
    """Return the total of the rank that made the longest call. If the report lacks it, it may be any rank's."""
    by_rank = {row.total_min_rank: row.total_min_s, row.total_max_rank: row.total_max_s} | row.totals_s
    if total_s := by_rank.get(row.t_max_rank):
        return bounds.exactly(total_s)
    return bounds.between(row.total_min_s or sum_s, row.total_avg_s or sum_s, row.total_max_s or sum_s)


def _truncation_s(printed_s: float) -> float:
    """Return how much ICON may have cut off a duration when it printed it."""
    if printed_s % 1 == 0:
        for start_s, lost_s in _TRUNCATION_S.items():
            if printed_s >= start_s:
                return lost_s
    return 0
